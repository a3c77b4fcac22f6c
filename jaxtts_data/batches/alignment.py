"""`align`: widths at which all that a model attends over is a multiple of a kernel's block.

Some sizes follow from a width, as a mel's frames do from the samples. The width is chosen to suit
them, so a mel that is made on the device is aligned too.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import OptionError
from jaxtts_data.batches.packed_axes import free_axes_read, packed_fields, widest
from jaxtts_data.plan.buckets import described, round_up
from jaxtts_data.plan.templates import SEGMENTS
from jaxtts_data.spec import Spec, Widths

KERNEL_BLOCK = 128
"""The least block of splash attention, and the width of a TPU's tiles."""

# A hop is read off the frames in this many samples.
_LONG = 2**44
_MOST_WIDENINGS = 256


class Grid(NamedTuple):
    """The widths that are `short` of a multiple of `period`."""

    period: int
    short: int = 0

    def round_up(self, lengths: Array | int) -> Array:
        return round_up(np.asarray(lengths) + self.short, self.period) - self.short


def grid(spec: Spec, name: str, align: int, packed: bool = False) -> Grid:
    """The aligned widths of an axis. In packed rows, a field's frames have a width of their own.

    The recipe's multiple holds too, unless it would keep the frames from being aligned.
    """
    axis = spec.axes[name]
    hops = [(count, hop) for count in _frame_counts(spec, name, packed) if (hop := _hop(count))]
    if not hops:
        return Grid(math.lcm(axis.multiple, align))
    period = math.lcm(align, *((align * hop).numerator for _, hop in hops))
    if all(axis.multiple % hop == 0 for _, hop in hops):
        period = math.lcm(period, axis.multiple)
    for short in (*range(0, period, align), *range(period)):
        widths = (times * period - short for times in (2, 3))
        if not any(count(width) % align for width in widths for count, _ in hops):
            return Grid(period, short)
    return Grid(period)  # `check_aligned` names what is left.


def _frame_counts(spec: Spec, name: str, packed: bool = False) -> list[Callable[[int], int]]:
    """The sizes that are functions of this axis alone: the model's frames, and those of fields."""
    others, own = widest(spec), spec.axes[name].frames

    def at_width(size: Callable[[Widths], int]) -> Callable[[int], int]:
        return lambda width: int(size(others | {name: width}))

    sizes = [] if packed else [f for f in _functions(spec) if free_axes_read(spec, f) == [name]]
    return [*([own] if own else []), *map(at_width, sizes)]


def _functions(spec: Spec) -> list[Callable[[Widths], int]]:
    return [size for field in spec.fields.values() for size in field.shape if callable(size)]


def _hop(count: Callable[[int], int]) -> Fraction:
    """How much wider an axis is for one more frame. It is 0 if the frames have a limit."""
    more = count(2 * _LONG) - count(_LONG)
    return Fraction(_LONG, more).limit_denominator(1000) if more > 0 else Fraction(0)


def aligned_lengths(spec: Spec, lengths: Mapping[str, Array], align: int) -> dict[str, Array]:
    """For each record, the narrowest aligned widths that hold it."""
    grids = {name: grid(spec, name, align) for name, a in spec.axes.items() if a.width is None}
    widths = {n: grids[n].round_up(each) if n in grids else each for n, each in lengths.items()}
    # A size that follows from several axes, as CapSpeech's text does, may need a wider first one.
    if joint := [size for size in _functions(spec) if len(free_axes_read(spec, size)) > 1]:
        main = next(iter(grids))
        distinct, inverse = np.unique(np.stack([*widths.values()], 1), axis=0, return_inverse=True)
        wider = []
        for row in distinct.tolist():
            own = dict(zip(widths, row, strict=True))
            tried = (own[main] + more * grids[main].period for more in range(_MOST_WIDENINGS))
            fitting = (w for w in tried if not any(f(own | {main: w}) % align for f in joint))
            wider.append(next(fitting, own[main]))
        widths[main] = np.array(wider)[inverse.ravel()]
    return widths


def is_aligned_width(spec: Spec, name: str, width: int) -> bool:
    """Whether some `align` gives this width, so that the buckets of such a stream can be reused."""
    frames = math.gcd(*(count(width) for count in _frame_counts(spec, name)))
    aligns = (align for align in range(2, frames + 1) if frames % align == 0)
    return any(grid(spec, name, align).round_up(width) == width for align in aligns)


def packed_width(spec: Spec, name: str, needed: int, align: int) -> int:
    """The narrowest aligned width of a packed row that is at least `needed`."""
    own = name in spec.axes and spec.axes[name].frames
    return int((grid(spec, name, align, packed=True) if own else Grid(align)).round_up(needed))


def unaligned(spec: Spec, widths: Widths, align: int) -> dict[str, int]:
    """By name, a bucket's sizes that a model may attend over, and that `align` does not divide."""
    packed = packed_fields(spec) if SEGMENTS in widths and SEGMENTS not in spec.axes else {}
    sizes = {f"frames of {n}": a.frames(widths[n]) for n, a in spec.axes.items() if a.frames}
    for key, field in spec.fields.items():
        size = None if field.audio or not field.shape else field.shape[field.axis]
        if isinstance(size, str):
            sizes[size] = widths[size]
        elif callable(size):
            sizes[key] = widths[packed[key]] if key in packed else int(size(widths))
    return {name: size for name, size in sizes.items() if size % align}


def check_aligned(spec: Spec, buckets: Sequence[Widths], align: int, given: bool) -> None:
    for widths in buckets:
        if not (odd := unaligned(spec, widths, align)):
            continue
        if fixed := [name for name in odd if name in spec.axes and spec.axes[name].width]:
            better = int(round_up(np.array(odd[fixed[0]]), align))
            fix = f"The recipe fixes {fixed[0]!r}: set its option to {better}"
        elif given:
            fix = "Change the bucket, or leave buckets out"
        else:
            fix = "No width suits all of the recipe's Fields: change their shapes, or drop align"
        raise OptionError(
            f"align={align} does not divide {described(odd)}, in the bucket {described(widths)}. "
            f"{fix}."
        )
