"""Which bucket each step has, and which records fill its rows, at the same cost for any step.

A `Schedule` interleaves the buckets. A bucket's `Deck` interleaves its weight groups in the same
way, and a group's `Passes` go through its records, in a new order each time.
"""

import bisect
import functools
import itertools
import math
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.plan.randomness import at, derive, permute, permute_each, permute_span
from jaxtts_data.plan.weights import Groups

# Raise this with any change that gives users other batches from the same arguments.
PLAN_VERSION = 1
FILLER = -1

# If a batch takes this many records from one group, they are worked out ahead, many at a time.
_MANY_ROWS = 4
# NumPy works out this many draws in the time that Python takes for thirty.
_RUN = 512
_MOST_OPENINGS = 1024
_openings: dict[tuple["Passes", int], Array] = {}


class Schedule:
    """Maps a step to its records.

    Args:
        decks: One for each bucket. They have weight groups in an endless schedule only.
    """

    def __init__(self, decks: Sequence["Deck"], epochs: int | None, seed: int) -> None:
        self.decks, self.epochs, self.seed = decks, epochs, seed
        self._deck_keys = [at(derive(seed, "records"), bucket) for bucket in range(len(decks))]
        if epochs is None:
            common = math.lcm(*(deck.rows for deck in decks))
            self.rates = [deck.mass * (common // deck.rows) for deck in self.decks]
        else:
            self.rates = [-(-epochs * len(deck.members) // deck.rows) for deck in self.decks]
        self.steps = sys.maxsize if epochs is None else sum(self.rates)
        self._bounds = [0, *itertools.accumulate(self.rates)]
        self._key = derive(seed, "buckets")

    def locate(self, step: int) -> tuple[int, int]:
        """Returns the step's bucket, and how many batches of that bucket came before."""
        return interleave(self._key, self._bounds, step)

    def step_of(self, bucket: int, batch: int) -> int:
        """The step at which a bucket's batch comes, both counted from 0. It undoes `locate`."""

        def batches_so_far(step: int) -> int:
            return counts_before(self._key, self._bounds, step + 1)[bucket]

        return bisect.bisect_right(range(self.steps), batch, key=batches_so_far)

    def rows_before(self, step: int) -> int:
        counts = counts_before(self._key, self._bounds, step)
        return sum(count * deck.rows for count, deck in zip(counts, self.decks, strict=True))

    def records(self, bucket: int, batch: int, rows: Iterable[int]) -> list[int]:
        """The records in some rows of a bucket's batch, with `FILLER` past the last epoch."""
        deck = self.decks[bucket]
        first = batch * deck.rows
        end = math.inf if self.epochs is None else self.epochs * len(deck.members)
        numbers = [first + row for row in rows]
        real = iter(self.dealt(bucket, [n for n in numbers if n < end]))
        return [next(real) if number < end else FILLER for number in numbers]

    def dealt(self, bucket: int, numbers: Sequence[int]) -> list[int]:
        """The members that a bucket's deck deals at these turns, counted across all passes."""
        return self.decks[bucket].records(self._deck_keys[bucket], numbers)


class Deck:
    """A bucket's records, to be dealt from its weight groups. It does not depend on the seed.

    Args:
        rows: How many records a batch holds.
        members: The bucket's records, by group and then by position.
        starts: Where each group starts in `members`, and then their number.
        bounds: The running total of the groups' masses, from 0.
        windows: The most rows that each group can get in one batch.

    Attributes:
        mass: Its share of all rows, in the units of `Groups.record_mass`.
    """

    def __init__(
        self, rows: int, members: Array, starts: Array, bounds: Array, windows: Array
    ) -> None:
        self.rows, self.members, self.mass = rows, members, int(bounds[-1])
        self._aligned, self._slack = len(windows) == 1, _slack(len(windows))
        # Memory views give Python ints, quickly, without holding an object for each.
        self._starts, self._bounds, self._windows = starts.data, bounds.data, windows.data

    @property
    def can_repeat(self) -> bool:
        """Whether a group has too few records to keep a batch free of repeats."""
        sizes, windows = np.diff(self._starts), np.asarray(self._windows)
        return any(
            sizes[windows == window].min() < _smallest_without_repeats(window, self._aligned)
            for window in np.unique(windows).tolist()
        )

    def records(self, key: int, numbers: Sequence[int]) -> list[int]:
        """The records at these places of a key's sequence."""
        # In a large deck each look-up waits for memory. NumPy overlaps those waits.
        records: list[int] = self.members.take(self._places(key, numbers)).tolist()
        return records

    def _places(self, key: int, numbers: Sequence[int]) -> list[int]:
        deal_key, order_key = at(key, 0), at(key, 1)
        if self._aligned:
            draw, ahead = self._passes(order_key, 0).draw, len(numbers) >= _MANY_ROWS
            return [draw(number, ahead=ahead) for number in numbers]
        places = []
        for number in numbers:
            group, number = interleave(deal_key, self._bounds, number)
            passes = self._passes(order_key, group)
            drawn = passes.draw(number, ahead=passes.window > self._slack + _MANY_ROWS)
            places.append(self._starts[group] + drawn)
        return places

    def _passes(self, key: int, group: int) -> "Passes":
        size = self._starts[group + 1] - self._starts[group]
        return Passes(at(key, group), size, self._windows[group], self._aligned)


def deck_arrays(members: Array, groups: Groups | None, rows: int) -> dict[str, Array]:
    """The arrays that `Deck` takes, for a bucket with the records at these ascending positions."""
    if groups is None:
        sizes = masses = np.array([len(members)])
    else:
        group_of = groups.of_record[members]
        members = members[np.argsort(group_of, kind="stable")]
        sizes = np.bincount(group_of, minlength=len(groups.record_mass))
        masses = (sizes * groups.record_mass)[sizes > 0]
        sizes = sizes[sizes > 0]
    fair_rows = np.ceil(rows * (masses / int(masses.sum()))).astype(np.int64)
    return {
        "members": members.astype(np.int32),
        "starts": np.cumulative_sum(sizes, include_initial=True),
        "bounds": np.cumulative_sum(masses, include_initial=True),
        "windows": np.minimum(rows, fair_rows + _slack(len(sizes))),
    }


def _slack(groups: int) -> int:
    """How many rows of a batch a group can get beyond its share: see `interleave`."""
    return 2 * (groups - 1).bit_length()


class Passes(NamedTuple):
    """Pass after pass over `range(size)`, each in an order of its own.

    A batch that spans two passes could draw an element at the end of one and again at the start of
    the next. So each pass's opening is reordered to put such elements after that batch.

    Attributes:
        window: The most draws that one batch takes.
        aligned: Whether every batch takes exactly `window` draws, so that their bounds are known.
    """

    key: int
    size: int
    window: int = 1
    aligned: bool = True

    @property
    def can_repeat(self) -> bool:
        """Whether there are too few elements to keep a batch free of repeats."""
        return self.size < _smallest_without_repeats(self.window, self.aligned)

    def draw(self, number: int, *, ahead: bool = False) -> int:
        """With `ahead`, the draws around this one are worked out too, and kept for a while."""
        pass_, offset = divmod(number, self.size)
        if offset < 2 * self.window and offset < sum(self._seam(pass_)):
            return int(self._opening(pass_)[offset])
        if ahead:
            return _run(self.key, self.size, number // _RUN)[number % _RUN]
        return permute(at(self.key, pass_), self.size, offset)

    def _seam(self, pass_: int) -> tuple[int, int]:
        """How many draws before and after the start of a pass can share a batch."""
        if pass_ == 0 or self.can_repeat:
            return 0, 0
        if not self.aligned:
            return self.window - 1, self.window - 1
        before = pass_ * self.size % self.window
        return before, -before % self.window

    def _opening(self, pass_: int) -> Array:
        """The first draws of a pass, in their new order.

        If a pass is shorter than two batches, its end overlaps its own opening, so each opening
        depends on the one before. That chain goes back to a pass that starts a batch, which is
        at most `window` passes earlier.
        """
        first = pass_
        while (opening := _openings.get((self, first))) is None and self._overlaps(first):
            first -= 1
        if opening is None:
            opening = self._reorder(first, np.zeros(0, np.int64))
        for later in range(first + 1, pass_ + 1):
            opening = self._reorder(later, opening)
        if len(_openings) >= _MOST_OPENINGS:
            _openings.clear()
        _openings[self, pass_] = opening
        return opening

    def _overlaps(self, pass_: int) -> bool:
        """Whether the end of the pass before this one reaches into that pass's own opening."""
        before = self._seam(pass_)[0]
        return before > 0 and self.size - before < sum(self._seam(pass_ - 1))

    def _reorder(self, pass_: int, last_opening: Array) -> Array:
        """A pass's opening, with elements that were just drawn moved past the shared batch."""
        before, after = self._seam(pass_)
        start = self.size - before
        drawn = permute_span(at(self.key, pass_ - 1), self.size, start, self.size)
        drawn[: max(0, len(last_opening) - start)] = last_opening[start:]
        opening = permute_span(at(self.key, pass_), self.size, 0, before + after)
        early = np.isin(opening, drawn, invert=True, kind="sort")
        early &= np.cumsum(early) <= after
        return np.concatenate([opening[early], opening[~early]])


@functools.lru_cache(maxsize=256)
def _run(key: int, size: int, number: int) -> list[int]:
    """`_RUN` draws in a row. If there are few elements, they span many passes."""
    first, offset = divmod(number * _RUN, size)
    later, offsets = np.divmod(np.arange(offset, offset + _RUN, dtype=np.uint64), size)
    draws: list[int] = permute_each(at(key, later + first % 2**64), size, offsets).tolist()
    return draws


def _smallest_without_repeats(window: int, aligned: bool) -> int:
    return window if aligned else 3 * (window - 1)


def interleave(key: int, bounds: Sequence[int], position: int) -> tuple[int, int]:
    """Returns the stream at one position of the merge, and how often it came before.

    Stream `s` has the mass `bounds[s + 1] - bounds[s]`, a positive integer. The streams are halved
    again and again. If one half has three times the other's mass, the positions are cut into cells
    of four. The lighter half takes one in each cell, which a hash picks, and the heavier the rest.

    So a call costs O(log streams) at any position; a stream is never further from its exact share
    than the number of halvings; and the first `total mass` positions hold each stream exactly
    `mass` times.
    """
    low, high = 0, len(bounds) - 1
    while high - low > 1:
        middle, on_left, on_right, goes_left = _halve(key, bounds, low, high, position)
        low, high, position = (low, middle, on_left) if goes_left else (middle, high, on_right)
    return low, position


def counts_before(key: int, bounds: Sequence[int], position: int) -> list[int]:
    """How often each stream comes before a position of the merge."""

    def count(low: int, high: int, position: int) -> list[int]:
        if high - low == 1:
            return [position]
        middle, on_left, on_right, _ = _halve(key, bounds, low, high, position)
        return count(low, middle, on_left) + count(middle, high, on_right)

    return count(0, len(bounds) - 1, position)


def _halve(
    key: int, bounds: Sequence[int], low: int, high: int, position: int
) -> tuple[int, int, int, bool]:
    """The middle stream, how many earlier positions each half took, and if the left takes this."""
    middle = (low + high) // 2
    left, right = bounds[middle] - bounds[low], bounds[high] - bounds[middle]
    total, light = left + right, min(left, right)
    cell = ((position + 1) * light - 1) // total
    start, end = cell * total // light, (cell + 1) * total // light
    turn = start + at(key, cell * (len(bounds) - 1) + middle) % (end - start)
    taken = cell + (position > turn)
    if left <= right:
        return middle, taken, position - taken, position == turn
    return middle, position - taken, taken, position != turn
