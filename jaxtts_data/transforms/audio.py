"""Steps on the whole of a record's `audio`, which may be int16 or float32."""

from dataclasses import dataclass
from typing import Any

import grain
import numpy as np

from jaxtts_data.base.audio import PCM_SCALE, Array, resample, to_float
from jaxtts_data.features import levels
from jaxtts_data.plan.hashing import Random


@dataclass(frozen=True)
class Resample(grain.transforms.Map):
    """Resamples `audio` with soxr, unless it is at `sample_rate` already."""

    sample_rate: int

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        if record["sample_rate"] == self.sample_rate:
            return record
        audio = resample(record["audio"], record["sample_rate"], self.sample_rate)
        return {**record, "audio": audio, "sample_rate": self.sample_rate}


@dataclass(frozen=True)
class Clip(grain.transforms.Map):
    """Limits `audio` to [-1, 1], which resampling and the float32 codec can exceed."""

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        return {**record, "audio": clipped(record["audio"])}


def clipped(audio: Array, row: int = 0) -> Array:
    """It takes a row, and ignores it, so that it can be given to `Spans.map`."""
    return audio if audio.dtype == np.int16 else np.clip(audio, -1, 1)


@dataclass(frozen=True)
class TrimSilence(grain.transforms.Map):
    """Cuts 10 ms from each end, and then the frames that are `trim_db` below the loudest."""

    trim_db: float = 45.0
    frame_length: int = 1024
    hop_length: int = 256

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        audio = record["audio"]
        return {**record, "audio": audio[self.kept(audio, record["sample_rate"])]}

    def kept(self, audio: Array, sample_rate: int) -> slice:
        return levels.sounding(
            audio,
            sample_rate=sample_rate,
            trim_db=self.trim_db,
            frame_length=self.frame_length,
            hop_length=self.hop_length,
        )


@dataclass(frozen=True)
class NormalizePeak(grain.transforms.Map):
    """Scales `audio` so that its largest magnitude is `peak`. Silence stays as it is."""

    peak: float = 0.95

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        return {**record, "audio": scaled(record["audio"], self.gain(record["audio"]))}

    def gain(self, audio: Array) -> float:
        return levels.peak_gain(audio, self.peak)


@dataclass(frozen=True)
class NormalizeRMS(grain.transforms.Map):
    """Scales `audio` so that its RMS is `db_level` dB of full scale. Silence stays as it is."""

    db_level: float = -27.0

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        return {**record, "audio": scaled(record["audio"], self.gain(record["audio"]))}

    def gain(self, audio: Array) -> float:
        return levels.rms_gain(audio, self.db_level)


def scaled(audio: Array, gain: float) -> Array:
    """Float32 samples, multiplied by a gain."""
    factor = np.float32(gain) * (PCM_SCALE if audio.dtype == np.int16 else np.float32(1))
    return np.asarray(np.multiply(audio, factor, dtype=np.float32))


@dataclass(frozen=True)
class AddNoise(grain.transforms.RandomMap):
    """Adds Gaussian noise to `audio`. The default deviation is one step of 16-bit audio."""

    deviation: float = 1 / 32768

    def random_map(
        self, record: dict[str, Any], rng: Random | np.random.Generator
    ) -> dict[str, Any]:
        noise = rng.standard_normal(len(record["audio"]), np.float32)
        return {**record, "audio": to_float(record["audio"]) + np.float32(self.deviation) * noise}
