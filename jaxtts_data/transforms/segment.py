"""Cutting a fixed length from a record's `audio`."""

from dataclasses import dataclass
from typing import Any

import grain
import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import whole
from jaxtts_data.plan.hashing import Random


@dataclass(frozen=True)
class Crop(grain.transforms.RandomMap):
    """Keeps `length` samples from a random place in `audio`. A shorter clip is kept whole."""

    length: int

    def random_map(
        self, record: dict[str, Any], rng: Random | np.random.Generator
    ) -> dict[str, Any]:
        audio = record["audio"]
        start = self.draw(len(audio), rng)
        return {**record, "audio": audio[start : start + self.length]}

    def draw(self, samples: Any, rng: Any) -> Any:
        """The start, for a clip of so many samples or for each of a batch's."""
        return rng.integers(0, np.maximum(0, samples - self.length), endpoint=True)


@dataclass(frozen=True)
class Segment(grain.transforms.RandomMap):
    """WaveGrad's crop: exactly `seq_len` samples, from any start, not only a multiple of the hop.

    Before the crop, the clip is padded with zeros to `seq_len + pad_short`, and then by `PadToHop`.
    """

    seq_len: int = 6144
    hop_len: int = 256
    pad_short: int = 0

    def __post_init__(self) -> None:
        whole("pad_short", self.pad_short, 0)
        if whole("seq_len", self.seq_len) % whole("hop_len", self.hop_len):
            raise OptionError(
                f"seq_len={self.seq_len} is not a multiple of the hop, {self.hop_len}. "
                f"Use seq_len={past_hop(self.seq_len, self.hop_len)}."
            )

    def random_map(
        self, record: dict[str, Any], rng: Random | np.random.Generator
    ) -> dict[str, Any]:
        audio = record["audio"]
        start = self.draw(len(audio), rng)
        return {**record, "audio": _extended(audio[start : start + self.seq_len], self.seq_len)}

    def draw(self, samples: Any, rng: Any) -> Any:
        """The start, for a clip of so many samples or for each of a batch's."""
        padded = past_hop(np.maximum(samples, self.seq_len + self.pad_short), self.hop_len)
        return rng.integers(0, padded - self.seq_len, endpoint=True)


@dataclass(frozen=True)
class PadToHop(grain.transforms.Map):
    """Adds zeros up to the next multiple of the hop. An exact multiple gains a whole hop."""

    hop_len: int = 256

    def map(self, record: dict[str, Any]) -> dict[str, Any]:
        audio = record["audio"]
        return {**record, "audio": _extended(audio, past_hop(len(audio), self.hop_len))}


def past_hop(samples: Any, hop: int) -> Any:
    return (samples // hop + 1) * hop


def _extended(audio: Array, length: int) -> Array:
    if len(audio) == length:
        return audio
    return np.concatenate([audio, np.zeros(length - len(audio), audio.dtype)])
