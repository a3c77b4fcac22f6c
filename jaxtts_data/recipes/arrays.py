"""What the index tells a recipe about a stored array."""

import math
import shlex
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow.compute as pc

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import log, some_of
from jaxtts_data.corpus.corpus import Corpus, corpus_of
from jaxtts_data.spec import Field, Rule, Size, Spans


def require(corpus: Corpus, names: tuple[str, ...], recipe: str, source_format: str) -> None:
    if missing := [name for name in names if name not in corpus.arrays]:
        path = str(corpus.view.parts[0].folder.location)
        command = shlex.join(["jaxtts-data", "compute", path, "--for", recipe.lower()])
        computing = f"\nOr compute them from its audio: {command}" * ("audio" in corpus.arrays)
        raise OptionError(
            f"{recipe} needs the arrays {some_of(missing)}, but the corpus has only "
            f"{some_of(corpus.arrays)}. Convert its source with --format {source_format}."
            f"{computing}"
        )


def warn_of_mixed_models(corpus: Corpus, name: str) -> None:
    """Two models' codes or vectors do not mix. It is no error, as one model can have two names."""
    made = corpus.view.how_made(name)
    if len(models := sorted({how["model"] for how in made if how.get("model")})) > 1:
        log.warning(
            f"The joined corpora have {name!r} from different models: {some_of(models)}. Unless "
            "those have the same weights, compute it with one of them, and --overwrite."
        )


def statistic(corpus: Corpus, name: str, which: str) -> Array:
    """A one-dimensional array's "sum" or "nonzero" count, or 0 where it has none."""
    if f"{name}.{which}" not in corpus.columns:
        return np.zeros(len(corpus))
    return np.asarray(corpus.column(f"{name}.{which}").fill_null(0))


def varying_axis(corpus: Corpus, name: str) -> int | None:
    """The one axis along which an array's size differs between records, if any does."""
    whole = corpus_of(corpus.view.whole())
    rank = _usual(_ranks(whole, name)[whole.view.has(name)])
    usual = whole.view.has(name) & (_ranks(whole, name) == rank)
    axes = [axis for axis in range(rank) if np.ptp(whole.lengths(name, axis=axis)[usual])]
    if len(axes) > 1:
        raise OptionError(
            f"The array {name!r} varies along the axes {axes}, and one alone can be padded. "
            f"Choose it, as in arrays={{{name!r}: -1}}: records that differ elsewhere are left out."
        )
    return axes[0] if axes else None


def padded_shape(
    corpus: Corpus, name: str, axis: int | None, width: Size, rank: int | None = None
) -> tuple[tuple[Size, ...], Rule]:
    """A `Field`'s shape, with `width` at `axis`, and the records whose array does not have it.

    The other sizes are the most common ones of the whole corpus, so that its views agree.
    """
    whole = corpus_of(corpus.view.whole())
    has = whole.view.has(name)
    rank = _usual(_ranks(whole, name)[has]) if rank is None else rank
    if axis is not None and not -rank <= axis < rank:
        raise OptionError(f"The array {name!r} has {rank} axes, so it has no axis {axis}.")
    shape: list[Size] = []
    odd = _ranks(corpus, name) != rank
    for place in range(rank):
        if axis is not None and place == axis % rank:
            shape.append(width)
        else:
            shape.append(size := _usual(whole.lengths(name, axis=place)[has]))
            odd |= corpus.lengths(name, axis=place) != size
    sizes = ", ".join(str(size) if isinstance(size, int) else "n" for size in shape)
    return tuple(shape), Rule(f"{name}_shape", odd, f"whose {name!r} is not of shape ({sizes})")


def _ranks(corpus: Corpus, name: str) -> Array:
    return np.asarray(pc.list_value_length(corpus.column(f"{name}.shape")).fill_null(0))


def _usual(values: Array) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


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
