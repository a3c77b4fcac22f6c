"""The plan of a packed stream: rows of places that are fitted once, and filled anew in each pass.

A pass makes as many **draws** as there are records. They are numbered from the longest record to
the shortest, and every eight neighbours form a **stratum**, which is as wide as its longest. The
strata are fitted into rows, the **templates**. A pass uses each template eight times, and each use
takes one draw from each of its strata. `packed_order` says which.

Without weights, draw number n is the nth longest record. With weights, the records lie end to end
on a line, each as long as its mass, and the draws are evenly spaced points on that line.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.plan.bin_packing import fit
from jaxtts_data.plan.buckets import Lengths
from jaxtts_data.plan.hashing import at

SEGMENTS = "segments"
"""Among a bucket's widths, the most examples that a packed row holds."""

# Larger strata mix better, and smaller ones pad less in a small corpus. The largest size is taken
# that pads within `_TOLERANCE` of the best. Above `_SMALL` records that is always the first.
_STRATUM_SIZES = (8, 4, 2)
_TOLERANCE = 0.02
_SMALL = 50_000
# Lengths are rounded up, if need be, so that there are no more distinct ones than this.
_MOST_LENGTHS = 4096


@dataclass(frozen=True, eq=False)
class Templates:
    """The rows of a packed stream, before records are put in them. They are the same for any seed.

    Attributes:
        members: The records' positions, from the longest to the shortest.
        mass_ends: With weights, where each of `members` ends on the line of masses.
        uses: How many draws a stratum has. The last one may have fewer.
        strata: The strata of the first template, then those of the second, and so on.
        starts: Where each template starts in `strata`, and then their number.
        pools: The first draw of each run of equally wide strata, and then the number of draws.
            The draws of such a pool can take one another's places.
        longest: The most that any one record needs on each axis.
    """

    members: Array
    mass_ends: Array | None
    uses: int
    strata: Array
    starts: Array
    pools: Array
    longest: dict[str, int]

    @property
    def rows(self) -> int:
        """The rows of a pass. A last stratum that is short, and alone, makes no empty rows."""
        alone = self.starts[-1] - self.starts[-2] == 1
        return (len(self.starts) - 1) * self.uses - (-len(self.members) % self.uses if alone else 0)


def make_templates(
    positions: Array, lengths: Lengths, caps: Mapping[str, int], masses: Array | None
) -> tuple[Templates, dict[str, int]]:
    """Returns the templates, and the most that any of them needs on each axis and of `SEGMENTS`.

    Args:
        positions, lengths, masses: Those of the records. Each fits the caps by itself.
        caps: The width of the main axis, and of any others that are not free to grow.
    """
    main, *others = lengths
    rounded, unit = _rounded(lengths[main])
    keys = [_rounded(lengths[axis])[0] for axis in others[:1]]
    order = np.lexsort([_MOST_LENGTHS - key for key in (*keys, rounded)])
    ordered = {main: rounded[order]} | {axis: lengths[axis][order] for axis in others}
    mass_ends = None if masses is None else np.cumsum(masses[order])
    caps = {**caps, main: caps[main] // unit}
    # Rounding up must not make a record too long for a row of its own.
    ordered[main] = np.minimum(ordered[main], min(caps[main], _MOST_LENGTHS))

    tries = []
    for uses in _STRATUM_SIZES if len(order) < _SMALL else _STRATUM_SIZES[:1]:
        widths = _stratum_widths(ordered, mass_ends, uses)
        template_of = _fit_shuffled(widths[main], caps[main], len(order))
        tries.append(((int(template_of.max()) + 1) * uses, uses, widths, template_of))
    fewest = min(rows for rows, *_ in tries)
    _, uses, widths, template_of = next(t for t in tries if t[0] <= fewest * (1 + _TOLERANCE))

    # The caps come second, so that those which a plan meets by itself do not change it.
    segments = int(np.bincount(template_of).max())
    if segments > caps.get(SEGMENTS, segments):
        segments = caps[SEGMENTS]
        template_of = _fit_shuffled(widths[main], caps[main], segments)
    template_of = _within_caps(template_of, widths, caps)
    # The template of the last stratum goes last: see `Templates.rows`.
    template_of[template_of == template_of[-1]] = template_of.max() + 1
    strata, starts = _by_template(template_of)
    changes = np.any([np.diff(width) != 0 for width in widths.values()], axis=0)
    pools = np.concatenate([[0], (np.flatnonzero(changes) + 1) * uses, [len(order)]])
    needed = {
        axis: int(np.add.reduceat(widths[axis][strata], starts[:-1]).max()) for axis in others
    }
    members = positions[order].astype(np.int32)
    longest = {axis: int(values.max()) for axis, values in lengths.items()}
    templates = Templates(members, mass_ends, uses, strata.astype(np.int32), starts, pools, longest)
    return templates, needed | {SEGMENTS: segments}


def spacing(mass_ends: Array) -> int:
    """The distance between two draws on the line of masses."""
    return int(mass_ends[-1]) // len(mass_ends)


def _rounded(lengths: Array) -> tuple[Array, int]:
    """Lengths from 1 to `_MOST_LENGTHS`, and their unit. NumPy sorts 16 bits in linear time."""
    unit = max(1, -(-int(lengths.max()) // _MOST_LENGTHS))
    return np.maximum(1, -(-lengths // unit)).astype(np.uint16), unit


def _stratum_widths(ordered: Lengths, mass_ends: Array | None, uses: int) -> dict[str, Array]:
    """On each axis, the length of the longest record that each stratum can draw."""
    count = len(next(iter(ordered.values())))
    first = np.arange(0, count, uses)
    last = np.minimum(first + uses, count) - 1
    if mass_ends is not None:
        step = spacing(mass_ends)
        first = np.searchsorted(mass_ends, first * step, "right")
        last = np.searchsorted(mass_ends, (last + 1) * step - 1, "right")
    return {
        axis: np.maximum(np.maximum.reduceat(lengths, first), lengths[last]).astype(np.int64)
        for axis, lengths in ordered.items()
    }


def _fit_shuffled(widths: Array, width: int, most: int) -> Array:
    """`fit`, with equal widths in a hashed order, so that no row gets all the longest texts."""
    order = np.argsort(at(0, np.arange(len(widths), dtype=np.uint64)))
    template_of = np.empty(len(widths), np.int64)
    template_of[order] = fit(widths[order].astype(np.uint16), width, most)
    return template_of


def _by_template(template_of: Array) -> tuple[Array, Array]:
    """`Templates.strata` and `Templates.starts`."""
    sizes = np.bincount(template_of)
    starts = np.cumulative_sum(sizes[sizes > 0], include_initial=True)
    return np.argsort(template_of, kind="stable"), starts


def _within_caps(template_of: Array, widths: Lengths, caps: Mapping[str, int]) -> Array:
    """Moves the strata that overflow a row on another axis to new rows, with fewer in each."""
    main, *others = widths
    while capped := [axis for axis in others if axis in caps]:
        strata, starts = _by_template(template_of)
        over = np.zeros(len(strata), bool)
        for axis in capped:
            running = np.cumulative_sum(widths[axis][strata], include_initial=True)
            over |= running[1:] - running[starts[:-1]].repeat(np.diff(starts)) > caps[axis]
        if not over.any():
            break
        lost = np.add.reduceat(over, starts[:-1], dtype=np.int64)
        kept = int((np.diff(starts) - lost)[lost > 0].mean())
        moved = strata[over]
        refitted = _fit_shuffled(widths[main][moved], caps[main], kept)
        template_of[moved] = template_of.max() + 1 + refitted
    return template_of
