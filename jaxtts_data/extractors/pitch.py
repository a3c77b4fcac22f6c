"""The fundamental frequency of speech, by the SwiftF0 model."""

import importlib.metadata
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array, resample
from jaxtts_data.base.errors import OptionError, import_extra
from jaxtts_data.base.options import check_types, positive
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.extractors.contract import Extraction, Failure, Record
from jaxtts_data.extractors.times import count_frames

_MODEL_RATE = 16000
_LOWEST_HZ, _HIGHEST_HZ = 47, 2093
_VOICED_CONFIDENCE = 0.5
# The model finds less voice in quiet audio, so every clip is brought to one level. Audio that
# peaks below -60 dB is silence, and stays as it is.
_PEAK, _SILENT_PEAK = 0.7, 1e-3


@dataclass(frozen=True, kw_only=True)
class Pitch:
    """Writes `pitch`: float32 Hz for each frame, and 0 where it is unvoiced.

    Attributes:
        frame_rate: Frames a second. Frame i is the pitch at i / frame_rate seconds.
        fmin: The lowest pitch to look for, in Hz.
        fmax: The highest pitch to look for, in Hz.
        interpolate: Whether to fill unvoiced frames from their voiced neighbours, and leave no 0.
        frames_of: A stored array, such as code, whose number of frames to match exactly.
        name: The name of the array to write.
    """

    frame_rate: float = 75.0
    fmin: float = 50.0
    fmax: float = 1100.0
    interpolate: bool = False
    frames_of: str | None = None
    name: str = "pitch"

    def __post_init__(self) -> None:
        check_types(self)
        positive("frame_rate", self.frame_rate)
        if self.fmin < _LOWEST_HZ or self.fmax > _HIGHEST_HZ or self.fmax < 1.1 * self.fmin:
            raise OptionError(
                f"fmin and fmax must be from {_LOWEST_HZ} to {_HIGHEST_HZ} Hz, with fmax at least "
                f"a tenth above fmin, but are {self.fmin:g} and {self.fmax:g}."
            )

    def extraction(self, corpus: Corpus) -> Extraction:
        _swift_f0()
        return Extraction(
            reads=["audio", self.frames_of] if self.frames_of else ["audio"],
            arrays=[self.name],
            load=lambda device: _swift_f0().SwiftF0(threads=1, spin=False),
            extract=lambda model, records: [self._pitch(model, record) for record in records],
            frame_rate=self.frame_rate,
            cpu_only=True,
            model=f"swift-f0 {importlib.metadata.version('swift-f0')}",
        )

    def _pitch(self, model: Any, record: Record) -> Record | Failure:
        frames = count_frames(record, self.frame_rate, self.frames_of)
        if isinstance(frames, Failure):
            return frames
        audio = resample(record["audio"], record["sample_rate"], _MODEL_RATE)
        pitch = np.zeros(frames)
        if (peak := np.abs(audio).max(initial=0)) > _SILENT_PEAK:
            found = model.detect(audio * (_PEAK / peak), _MODEL_RATE, self.fmin, self.fmax)
            pitch = self._at(np.arange(frames) / self.frame_rate, found)
        if self.interpolate:
            voiced = np.flatnonzero(pitch)
            if not len(voiced):
                return Failure("unvoiced", "The audio has no voiced frame to interpolate from.")
            pitch = np.interp(np.arange(frames), voiced, pitch[voiced])
        return {self.name: pitch.astype(np.float32)}

    def _at(self, times: Array, found: Any) -> Array:
        """The model's pitch at other times. What it guesses for unvoiced frames plays no part."""
        sure = found.confidence >= _VOICED_CONFIDENCE
        if not sure.any():
            return np.zeros(len(times))
        hertz = np.exp(np.interp(times, found.timestamps[sure], np.log(found.pitch_hz[sure])))
        voiced = np.interp(times, found.timestamps, found.confidence) >= _VOICED_CONFIDENCE
        return np.where(voiced, hertz.clip(self.fmin, self.fmax), 0)


def _swift_f0() -> ModuleType:
    return import_extra("swift_f0", extra="pitch", purpose="Computing pitch")
