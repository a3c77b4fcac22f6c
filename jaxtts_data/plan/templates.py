"""The plan of a packed stream: rows of places that are fitted once, and filled anew in each pass.

A pass makes as many **draws** as there are records. They are numbered from the longest record to
the shortest, and every eight neighbours form a **stratum**, which is as wide as its longest. The
strata are fitted into rows, the **templates**. A pass uses each template eight times, and each use
takes one draw from each of its strata. `PackedOrder` says which.

Without weights, draw number n is the nth longest record. With weights, the records lie end to end
on a line, each as long as its mass, and the draws are evenly spaced points on that line.
"""

import bisect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.plan.buckets import Lengths
from jaxtts_data.plan.randomness import GOLDEN, at, derive, golden_below
from jaxtts_data.plan.schedule import Schedule

SEGMENTS = "segments"
"""Among a bucket's widths, the most examples that a packed row holds."""

# Larger strata mix better, and smaller ones pad less in a small corpus. The largest size is taken
# that pads within `_TOLERANCE` of the best. Above `_SMALL` records that is always the first.
_STRATUM_SIZES = (8, 4, 2)
_TOLERANCE = 0.02
_SMALL = 50_000
# Lengths are rounded up, if need be, so that there are no more distinct ones than this.
_MOST_LENGTHS = 4096
# How many passes' swaps are kept, and how many draws are tried for each swap.
_MOST_CACHED = 64
_MOST_TRIED = 64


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


def _spacing(mass_ends: Array) -> int:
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
        step = _spacing(mass_ends)
        first = np.searchsorted(mass_ends, first * step, "right")
        last = np.searchsorted(mass_ends, (last + 1) * step - 1, "right")
    return {
        axis: np.maximum(np.maximum.reduceat(lengths, first), lengths[last]).astype(np.int64)
        for axis, lengths in ordered.items()
    }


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


def _fit_shuffled(widths: Array, width: int, most: int) -> Array:
    """`_fit`, with equal widths in a hashed order, so that no row gets all the longest texts."""
    order = np.argsort(at(0, np.arange(len(widths), dtype=np.uint64)))
    template_of = np.empty(len(widths), np.int64)
    template_of[order] = _fit(widths[order].astype(np.uint16), width, most)
    return template_of


def _fit(lengths: Array, width: int, most: int) -> Array:
    """Gives each length the number of its row. A row gets `most` of them at most.

    Each row starts with the longest length that is left. While there is much room, it takes lengths
    from all over the distribution, and then the pair that best fills the last gap. What is left
    therefore stays varied to the end, and all rows hold about equally many. Best fit in decreasing
    order pads as little, but its last rows hold five times as many, all of them short. A row that
    has been found is repeated until one of its lengths runs out, so the work grows with the number
    of distinct lengths, and not with that of the records.

    Args:
        lengths: From 1 to `width`, and a few thousand at most. Equal ones are taken in order.
    """
    left = np.bincount(lengths)
    fractions = (turn * (GOLDEN >> 32) % 2**32 for turn in itertools.count(1))
    taken, rows, rows_so_far = [], [], 0
    while left.any():
        row = _take_row(left, width, most, fractions)
        distinct, counts = np.unique(row, return_counts=True)
        copies = 1 + int((left[distinct] // counts).min())
        left[distinct] -= (copies - 1) * counts
        taken.append(np.tile(np.array(row, lengths.dtype), copies))
        rows.append(np.arange(rows_so_far, rows_so_far + copies).repeat(len(row)))
        rows_so_far += copies
    row_of = np.empty(len(lengths), np.int64)
    by_length = np.argsort(np.concatenate(taken), kind="stable")
    row_of[np.argsort(lengths, kind="stable")] = np.concatenate(rows)[by_length]
    return row_of


def _take_row(left: Array, gap: int, most: int, fractions: Iterator[int]) -> list[int]:
    """One row's lengths. They are subtracted from `left`, which counts each length."""
    row: list[int] = []
    while len(row) < most and len(fitting := np.flatnonzero(left[: gap + 1])):
        running = np.cumsum(left[fitting])
        total, places = int(running[-1]), most - len(row)
        median = int(fitting[np.searchsorted(running, total // 2)])
        if not row or places == 1:
            chosen = [int(fitting[-1])]
        elif places > 2 and 2 * gap > 5 * median:
            chosen = [int(fitting[np.searchsorted(running, total * next(fractions) >> 32)])]
        else:
            chosen = _best_pair(left, fitting, gap)
        for length in chosen:
            left[length] -= 1
        row += chosen
        gap -= sum(chosen)
    return row


def _best_pair(left: Array, fitting: Array, gap: int) -> list[int]:
    """The one or two lengths that come nearest to the gap. Of equals, the most plentiful."""
    partner = np.searchsorted(fitting, gap - fitting, "right") - 1
    partner -= (partner == np.arange(len(fitting))) & (left[fitting] < 2)
    second = np.where(partner >= 0, fitting[partner], 0)
    plenty = np.minimum(left[fitting], left[np.where(second, second, fitting)])
    sums = fitting + second
    best = int(np.argmax(np.where(sums == sums.max(), plenty, 0)))
    return [int(length) for length in (fitting[best], second[best]) if length]


class PackedOrder:
    """Maps a batch to its records, at the same cost for any batch.

    Args:
        schedule: It has one deck, whose members are the rows of a pass and not records.
        leads: Templates that make one pass each before the others begin. Those passes have the
            numbers below 0, and the deck's lead gives their rows.
    """

    def __init__(
        self, templates: Templates, schedule: Schedule, leads: Sequence[Templates] = ()
    ) -> None:
        self._templates, self._schedule, self._leads = templates, schedule, leads
        self._rows_a_pass, self._rows_a_batch = templates.rows, schedule.decks[0].rows
        self._lead_rows = [0, *itertools.accumulate(lead.rows for lead in leads)]
        self._lead_draws = [0, *itertools.accumulate(len(lead.members) for lead in leads)]
        self._key = derive(schedule.seed, "packing")
        self._cached_swaps: dict[int, dict[int, int]] = {}

    def rows(self, batch: int, rows: Sequence[int]) -> tuple[Array, list[int], list[int]]:
        """How many examples each row holds, and each one's record and number in the stream."""
        epochs = self._schedule.epochs
        counts: list[Array] = [np.zeros(0, np.int64)]
        records, numbers = [], []
        in_stream = (batch * self._rows_a_batch + row for row in rows)
        for pass_, some in itertools.groupby(in_stream, self._pass_of):
            if epochs is not None and pass_ >= epochs:
                counts.append(np.zeros(len(list(some)), np.int64))
                continue
            sizes, draws = self._draws(pass_, list(some))
            counts.append(sizes)
            first = self._first_draw(pass_)
            numbers += [first + draw for draw in draws.tolist()]
            records += self._records(pass_, self._swapped(pass_, draws)).tolist()
        return np.concatenate(counts), records, numbers

    def numbers_before(self, step: int) -> int:
        """An example's number from which on no earlier step has used any."""
        (rows,) = self._schedule.dealt_before(step)
        return self._first_draw(self._pass_of(rows - 1) + 1) if rows else 0

    def turns_before(self, step: int, records: int) -> Array:
        """How often each of all the `records` has come."""
        (rows,) = self._schedule.dealt_before(step)
        pass_ = self._pass_of(rows)
        most = max(made.rows for made in (self._templates, *self._leads))
        then, now = (self._schedule.turns_in([n], most) for n in (self._first_row(pass_), rows))
        draws = _draws_of(self._made(pass_), np.flatnonzero(now - then))[1]
        reached = [self._records(pass_, self._swapped(pass_, draws))]
        reached += [lead.members for lead in self._leads[: len(self._leads) + pass_]]
        turns = np.bincount(np.concatenate(reached), minlength=records)
        turns[self._templates.members] += self._turns_in(max(0, pass_))
        return turns

    def _turns_in(self, passes: int) -> Array | int:
        """How often each of the templates' members comes in the first passes."""
        if (mass_ends := self._templates.mass_ends) is None:
            return passes
        # Up to a record's end, a pass has a point in every whole spacing, and one more if its shift
        # is less than the rest.
        step = _spacing(mass_ends)
        whole, rest = np.divmod(np.minimum(mass_ends, step * len(mass_ends)), step)
        below = golden_below(at(self._key, 0), passes, _in_64_bits(rest, step))
        return np.asarray(np.diff(whole * passes + below, prepend=0))

    def _pass_of(self, row: int) -> int:
        if row >= self._lead_rows[-1]:
            return (row - self._lead_rows[-1]) // self._rows_a_pass
        return bisect.bisect(self._lead_rows, row) - len(self._lead_rows)

    def _first_row(self, pass_: int) -> int:
        return self._lead_rows[min(pass_, 0) - 1] + max(pass_, 0) * self._rows_a_pass

    def _first_draw(self, pass_: int) -> int:
        return self._lead_draws[min(pass_, 0) - 1] + max(pass_, 0) * len(self._templates.members)

    def _made(self, pass_: int) -> Templates:
        return self._templates if pass_ >= 0 else self._leads[pass_]

    def _draws(self, pass_: int, rows: Sequence[int]) -> tuple[Array, Array]:
        """How many draws each of these rows of the stream makes, and the draws."""
        return _draws_of(self._made(pass_), np.array(self._schedule.dealt(0, rows), np.int64))

    def _records(self, pass_: int, draws: Array) -> Array:
        """In each pass every stratum is rotated by a hashed amount, and then every pool is."""
        made, key = self._made(pass_), at(self._key, pass_ + 1)

        def rotated(draws: Array, start: Array, stop: Array, salt: int) -> Array:
            by = (at(key, (2 * start + salt).astype(np.uint64)) >> 2).astype(np.int64)
            return np.asarray(start + (draws - start + by) % (stop - start))

        start = draws - draws % made.uses
        draws = rotated(draws, start, np.minimum(start + made.uses, len(made.members)), 0)
        draws = rotated(draws, *_pool(made, draws), 1)
        if made.mass_ends is None:
            return np.asarray(made.members[draws])
        # The points shift from pass to pass, so evenly that every record gets its exact share.
        step = _spacing(made.mass_ends)
        shift = (at(self._key, 0) + pass_ * GOLDEN) % 2**64 * step >> 64
        places = np.searchsorted(made.mass_ends, draws * step + shift, "right")
        return np.asarray(made.members[places])

    def _swapped(self, pass_: int, draws: Array) -> Array:
        if (swaps := self._cached_swaps.get(pass_)) is None:
            if len(self._cached_swaps) >= _MOST_CACHED:
                self._cached_swaps.clear()
            swaps = self._cached_swaps[pass_] = self._find_swaps(pass_)
        if not swaps:
            return draws
        return np.array([swaps.get(draw, draw) for draw in draws.tolist()], np.int64)

    def _find_swaps(self, pass_: int) -> dict[int, int]:
        """Draws that change places, so that a batch across two passes holds no record twice.

        The draws in the last batch of a pass never do, so no pass depends on the one before.
        """
        start, stop, batch = self._first_row(pass_), self._first_row(pass_ + 1), self._rows_a_batch
        if not start % batch or stop - start < 2 * batch:
            return {}
        earlier = itertools.groupby(range(start - start % batch, start), self._pass_of)
        just_drawn = np.concatenate(
            [self._records(n, self._draws(n, list(rows))[1]) for n, rows in earlier]
        )
        opening = self._draws(pass_, range(start, start + -start % batch))[1]
        closing = self._draws(pass_, range(stop - stop % batch, stop))[1]
        fixed = {*opening.tolist(), *closing.tolist()}
        clashing = opening[np.isin(self._records(pass_, opening), just_drawn)]
        swaps: dict[int, int] = {}
        pools = _pool(self._made(pass_), clashing)
        for draw, first, end in zip(clashing.tolist(), *pools, strict=True):
            near = first + (draw - first + np.arange(min(_MOST_TRIED, end - first))) % (end - first)
            free = near[np.isin(self._records(pass_, near), just_drawn, invert=True)].tolist()
            if (other := next((n for n in free if n not in fixed), None)) is not None:
                swaps |= {draw: other, other: draw}
                fixed.add(other)
        return swaps


def _draws_of(made: Templates, rows: Array) -> tuple[Array, Array]:
    """`PackedOrder._draws`, for rows that are numbered by template, and then by use."""
    template, use = np.divmod(rows, made.uses)
    sizes = made.starts[template + 1] - made.starts[template]
    row = np.arange(len(sizes)).repeat(sizes)
    place = np.arange(len(row)) - (np.cumsum(sizes) - sizes)[row]
    draws = made.strata[made.starts[template][row] + place] * np.int64(made.uses) + use[row]
    real = draws < len(made.members)
    return np.bincount(row[real], minlength=len(sizes)), draws[real]


def _pool(made: Templates, draws: Array) -> tuple[Array, Array]:
    """Where the pool of each draw starts and ends."""
    after = np.searchsorted(made.pools, draws, "right")
    return made.pools[after - 1], made.pools[after]


def _in_64_bits(parts: Array, whole: int) -> Array:
    """`parts / whole * 2**64`, rounded up, by long division. `whole` is 2**60 at most."""
    bits, rest = np.zeros(len(parts), np.uint64), parts.astype(np.uint64)
    for _ in range(16):
        digit, rest = np.divmod(rest << 4, whole)
        bits = bits << 4 | digit
    return np.asarray(bits + (rest > 0))
