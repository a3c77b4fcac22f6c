"""XTTS's conditioning slice."""

from dataclasses import dataclass
from typing import Any

import grain
import numpy as np

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.options import whole
from jaxtts_data.plan.hashing import Random


@dataclass(frozen=True)
class SlicePrompt(grain.transforms.RandomMap):
    """Adds `conditioning`, a view of part of the audio, and `cond_idxs`, its start and end.

    The start is random, and so is the length, between the two limits. If the clip is shorter than
    that length, half of it is taken. With `train=False`, the length is midway between the
    limits and the start is 0. The slice is of `reference_audio`, if the record has it.
    """

    min_conditioning_length: int = 66150
    max_conditioning_length: int = 132300
    train: bool = True

    def __post_init__(self) -> None:
        least = whole("min_conditioning_length", self.min_conditioning_length)
        most = whole("max_conditioning_length", self.max_conditioning_length)
        if least > most:
            raise OptionError(
                f"min_conditioning_length={least} is more than max_conditioning_length={most}. "
                "Change one of them."
            )

    def random_map(
        self, record: dict[str, Any], rng: Random | np.random.Generator
    ) -> dict[str, Any]:
        audio = record.get("reference_audio", record["audio"])
        start, length = map(int, self.draw(len(audio), rng))
        return {
            **record,
            "conditioning": audio[start : start + length],
            "cond_idxs": np.array([start, start + length], np.int32),
        }

    def draw(self, samples: Any, rng: Any) -> tuple[Any, Any]:
        """The start and the length, for a clip of so many samples or for each of a batch's."""
        least, most = self.min_conditioning_length, self.max_conditioning_length
        length = rng.integers(least, most, endpoint=True) if self.train else (least + most) // 2
        length = np.where(samples < length, samples // 2, length)
        start = rng.integers(0, samples - length, endpoint=True) if self.train else 0 * length
        return start, length
