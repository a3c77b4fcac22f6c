"""Applying a user's function to the records that a recipe reads, within what was planned."""

import copy
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from jaxtts_data.base.audio import Array, to_float, to_pcm16
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.wording import some_of
from jaxtts_data.corpus.corpus import Corpus, corpus_of, view_of
from jaxtts_data.corpus.provenance import DURATIONS, frame_rate
from jaxtts_data.corpus.view import View
from jaxtts_data.plan.randomness import Random, at, derive
from jaxtts_data.spec import Example, Recipe, Row, Spec


@runtime_checkable
class _Map(Protocol):
    def map(self, record: Example, /) -> Example: ...


@runtime_checkable
class _RandomMap(Protocol):
    def random_map(self, record: Example, rng: np.random.Generator, /) -> Example: ...


Function: TypeAlias = Callable[[Example, np.random.Generator], Example]
Step: TypeAlias = Function | _Map | _RandomMap


def steps(transform: Step | Sequence[Step] | None) -> tuple[Step, ...]:
    """The steps of a transform, each checked."""
    if transform is None:
        return ()
    listed: list[Any] = list(transform) if isinstance(transform, list | tuple) else [transform]
    for step in listed:
        is_of_grain = isinstance(step, _RandomMap | _Map)
        if isinstance(step, type) or not (is_of_grain or callable(step)):
            raise OptionError(
                "transform must be a function (record, rng) that returns the record, an instance "
                f"such as transforms.AddNoise(), or a list of these. It has {step!r}."
            )
        if not is_of_grain:
            _check_arguments(step)
        if not _has_fingerprint(step):
            raise OptionError(
                f"The transform {step!r} has no name and options to go into the fingerprint. "
                "Define a function at the top of a file, and give it options with "
                "functools.partial. Or use a dataclass, or set its `fingerprint` to any string."
            )
    return tuple(listed)


def _check_arguments(function: Callable[..., Any]) -> None:
    try:
        inspect.signature(function).bind("record", "rng")
    except (TypeError, ValueError) as error:
        raise OptionError(
            f"The transform {function!r} cannot be called with (record, rng): {error}. Let it take "
            "those two first, and give any others by name with functools.partial."
        ) from None


def _has_fingerprint(step: Step) -> bool:
    if hasattr(step, "fingerprint"):
        return True
    if isinstance(step, functools.partial):
        return _has_fingerprint(step.func)
    if hasattr(step, "__qualname__"):
        return "<" not in step.__qualname__  # As in "<lambda>" and "outer.<locals>.inner".
    return dataclasses.is_dataclass(step)


@dataclass(frozen=True)
class Limits:
    """What a transform may change. The rest was planned from the index, before it ran.

    Attributes:
        arrays: Those that the recipe reads. They keep their shapes, but for `max_stretch`.
        made: The keys that it must set for the batch, each with its key in the example.
    """

    arrays: Sequence[str]
    made: Mapping[str, str]
    max_stretch: float | None

    def checked(self, before: Example, after: Example) -> Example:
        """The changed record, with each array in the dtype that the recipe expects."""
        for key in (*before, *self.made):
            if key not in after:
                raise InputError(f"The transform returned a record without {key!r}.")
        for key in before.keys() - {*self.arrays, *self.made}:
            if after[key] is not before[key] and not np.array_equal(after[key], before[key]):
                raise InputError(
                    f"The transform changed {key!r}, which recipes take from the corpus's index. "
                    "Change it there with jd.edit, or put the new value under another key and add "
                    "a Field for that."
                )
        arrays = {name: np.asarray(after[name]) for name in self.arrays}
        return after | {name: self._array(name, before[name], new) for name, new in arrays.items()}

    def _array(self, name: str, old: Array, new: Array) -> Array:
        if name == "audio":
            return self._audio(old, new)
        if new.shape != old.shape:
            raise InputError(
                f"The transform changed the shape of {name!r} from {old.shape} to {new.shape}. "
                "Only audio may change its length."
            )
        cast = new.astype(old.dtype, copy=False)
        if old.dtype.kind != "f" and not np.array_equal(cast, new):
            raise InputError(f"The transform gave {name!r} values that {old.dtype} cannot hold.")
        return cast

    def _audio(self, old: Array, new: Array) -> Array:
        if new.ndim != 1 or not new.size or new.dtype.kind != "f" or not np.isfinite(new).all():
            raise InputError(
                "The transform must leave 'audio' as finite floats of shape (samples,), with one "
                f"at least. It made {new.dtype} of shape {new.shape}, or a NaN or an infinity."
            )
        change = f"The transform made {len(new):,} samples of {len(old):,}"
        if self.max_stretch is None and len(new) != len(old):
            raise InputError(
                f"{change}, but batches are planned from the stored lengths. Pass max_stretch: "
                "1 if audio only gets shorter, or such as 1.1 if it can get 10% longer."
            )
        if len(new) > math.ceil(len(old) * (self.max_stretch or 1)):
            raise InputError(f"{change}, which is beyond max_stretch={self.max_stretch}. Raise it.")
        # A recipe that expects 16-bit audio may send it on as that, in a compact batch.
        return to_pcm16(new) if old.dtype == np.int16 else to_float(new)


def applied(
    spec: Spec, transform: Sequence[Step], limits: Limits, purpose: str, others_too: bool
) -> Spec:
    """A spec whose records go through the steps, after resampling and before its own `prepare`.

    Args:
        purpose: A name for the steps' draws.
        others_too: Whether the other records that a row reads go through them as well.
    """
    prepare, functions = spec.prepared, [_as_function(step) for step in transform]

    def changed(record: Example, seed: int) -> Example:
        rng = np.random.Generator(np.random.PCG64(seed))
        result = record | {name: _own_copy(name, record[name]) for name in spec.arrays}
        for function in functions:
            result = _run(function, result, rng)
        return limits.checked(record, result)

    def example(record: Example, row: Row) -> Example:
        # Drawing from a copy leaves the recipe's own stream where it was.
        seed = at(derive(0, purpose), copy.copy(row.random).bits())
        own = changed(record, seed)
        made = {source: own[key] for key, source in limits.made.items()}
        reading = _Row(row, lambda other: prepare(changed(other, seed) if others_too else other))
        return spec.example(prepare(own), reading) | made

    if any(field.audio for field in spec.compact_fields.values()):
        # The ordinary batch is made of the steps' own floats, so the compact one must hold those.
        wide = {key: replace(f, compact_dtype=None) for key, f in spec.compact_fields.items()}
        spec = replace(spec, compact_fields=wide, pcm=False)
    return replace(spec, example=example, prepare=None, cache_bytes=0)


def _own_copy(name: str, array: Array) -> Array:
    """An array that a step may write to. Audio is float32."""
    return to_float(array) if name == "audio" and array.dtype == np.int16 else array.copy()


def _as_function(step: Step) -> Function:
    if isinstance(step, _RandomMap):
        return step.random_map
    return (lambda record, rng: step.map(record)) if isinstance(step, _Map) else step


def _run(function: Function, record: Example, rng: np.random.Generator) -> Example:
    try:
        result = function(record, rng)
    except KeyError as error:
        raise InputError(
            f"The transform looked for {error}. Its record has the corpus's columns and only "
            f"those arrays that the recipe reads: {some_of(record, 30)}."
        ) from error
    if not isinstance(result, dict):
        raise InputError(f"The transform must return the record, not {result!r:.80}.")
    return result


class _Row:
    """A `Row` whose other records go through a function."""

    def __init__(self, row: Row, change: Callable[[Example], Example]) -> None:
        self._row, self._change = row, change
        self.position: int = row.position
        self.random: Random = row.random
        self.widths: Mapping[str, int] = row.widths

    def read(self, position: int, corpus: Corpus | None = None) -> Example:
        return self._change(self._row.read(position, corpus))

    def try_read(self, position: int, corpus: Corpus | None = None) -> Example | None:
        record = self._row.try_read(position, corpus)
        return None if record is None else self._change(record)

    def pick(self, stream: str, size: int) -> int:
        return self._row.pick(stream, size)


def with_room(recipe: Recipe, corpus: Corpus, spec: Spec, max_stretch: float) -> Spec:
    """The spec with the axes, and the exclusions too, that the recipe gives to stretched audio."""
    if "audio" not in spec.arrays:
        raise OptionError(f"max_stretch is for audio, which {type(recipe).__name__} does not read.")
    for name in spec.arrays:
        if name == DURATIONS or any(
            frame_rate(name, how) for how in view_of(corpus).how_made(name)
        ):
            raise OptionError(
                f"max_stretch changes the audio's length, and {name!r} would no longer match it. "
                "Store the stretched audio as records of their own, and compute that for them."
            )
    longest = recipe.spec(corpus_of(_Stretched(view_of(corpus), max_stretch)))
    axes = {
        name: replace(longest.axes[name], typical=a.lengths if a.typical is None else a.typical)
        for name, a in spec.axes.items()
    }
    exclude = [
        replace(late, mask=rule.mask | late.mask, why=f"{late.why} once stretched")
        if (late.mask & ~rule.mask).any()
        else rule
        for rule, late in zip(spec.exclude, longest.exclude, strict=True)
    ]
    return replace(spec, axes=axes, exclude=exclude)


class _Stretched(View):
    """The same records, whose audio is said to be as long as a transform may make it."""

    def __init__(self, view: View, stretch: float) -> None:
        super().__init__(view.parts)
        self._lengths, self._stretch = view.lengths, stretch

    def lengths(self, array: str = "audio", *, axis: int = -1, sample_rate: int = 0) -> Array:
        lengths = self._lengths(array, axis=axis, sample_rate=sample_rate)
        return np.ceil(lengths * self._stretch).astype(np.int64) if array == "audio" else lengths
