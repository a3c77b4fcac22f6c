"""Arrays with so many frames a second, such as codes and pitch, to crop along with their audio."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import some_of
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.recipes.arrays import padded_shape
from jaxtts_data.spec.contract import Rule
from jaxtts_data.spec.field import Field
from jaxtts_data.spec.spans import Spans

# Extractors pad or drop a few frames at the ends. A larger difference means a wrong frame rate.
_SLACK_FRAMES, _SLACK_SECONDS = 2, 0.1


class FrameArrays:
    """Some of a corpus's arrays, whose last axis is time.

    Args:
        rates: Each array's frames a second, or None for the rate that it was computed at.

    Attributes:
        hops: The samples in a frame of each array. That need not be a whole number.
        step: The fewest samples that are a whole number of frames of every array.
    """

    def __init__(
        self, corpus: Corpus, rates: Mapping[str, float | None], sample_rate: int, segment: int
    ) -> None:
        if missing := [name for name in rates if name not in corpus.arrays]:
            raise OptionError(
                f"The corpus has no array {missing[0]!r}. It has {some_of(corpus.arrays)}."
            )
        self._corpus, self._sample_rate, self._segment = corpus, sample_rate, segment
        self._rates = {name: rate or _computed_rate(corpus, name) for name, rate in rates.items()}
        self.hops = {
            name: Fraction(sample_rate / rate).limit_denominator(1000)
            for name, rate in self._rates.items()
        }
        self.step = math.lcm(*(hop.numerator for hop in self.hops.values()))
        if segment % self.step:
            hops = ", ".join(f"{float(hop):g} for {name!r}" for name, hop in self.hops.items())
            raise OptionError(
                f"segment={segment} is not a whole number of frames, whose samples are {hops}. "
                f"Use a multiple of {self.step}. If that looks wrong, give the frame rate without "
                "rounding, as in 22050 / 256."
            )

    def describe(self, samples: Array) -> tuple[dict[str, Field], list[Rule]]:
        """The arrays' fields, and the records to exclude, given each record's samples."""
        fields, rules = {}, []
        for name, hop in self.hops.items():
            stored, rate, frames = (
                self._corpus.arrays[name],
                self._rates[name],
                self._corpus.lengths(name),
            )
            shape, odd = padded_shape(self._corpus, name, -1, int(self._segment / hop))
            smaller = stored if stored.itemsize < 4 else None
            fields[name] = Field(shape, wide_dtype(stored), compact_dtype=smaller)
            off = np.abs(frames - samples / float(hop)) > _SLACK_FRAMES + _SLACK_SECONDS * rate
            why = f"whose {name!r} does not have {rate:g} frames a second on its last axis"
            fix = "Check the frame rate, and that time is the last axis."
            rules += [odd, Rule(f"{name}_length", off, why, fix)]
        if self.hops:
            lengths = {name: self._corpus.lengths(name) for name in self.hops}
            short = self.covered(samples, lengths) < self._segment
            why = f"shorter than segment={self._segment}"
            rules.append(Rule("too_short", short, why, "Lower segment."))
        return fields, rules

    def covered(self, samples: Array, frames: Mapping[str, Array]) -> Array:
        """How many of each record's samples have frames in every array."""
        for name, hop in self.hops.items():
            samples = np.minimum(samples, frames[name] * hop.numerator // hop.denominator)
        return samples

    def crop(self, name: str, whole: Spans, starts: Array) -> Spans:
        """An array's frames for the segments that start at these samples."""
        hop = self.hops[name]
        return whole.crop(starts // hop.numerator * hop.denominator, int(self._segment / hop))


def wide_dtype(stored: np.dtype[Any]) -> str:
    """The dtype that an array has in an ordinary batch."""
    return {"b": "bool", "f": "float32"}.get(stored.kind, "int32")


def _computed_rate(corpus: Corpus, name: str) -> float:
    rates: set[Any] = {how.get("frame_rate") for how in corpus.view.how_made(name)}
    if None in rates:
        raise OptionError(
            f"The corpus does not say how many frames a second {name!r} has. "
            f"Give that, as in arrays={{{name!r}: 75}}."
        )
    if len(rates) > 1:
        raise OptionError(
            f"{name!r} has {min(rates):g} frames a second in one corpus and {max(rates):g} in "
            "another. Compute it at one rate."
        )
    return float(rates.pop())
