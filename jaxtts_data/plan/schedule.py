"""Which bucket each step has, and which records fill its rows, at the same cost for any step.

A `Schedule` interleaves the buckets. A bucket's `Deck` interleaves its weight groups in the same
way, and a group's `Passes` go through its records, in a new order each time. After a change of
stage, a group first deals the records that it owes: see `owed`.
"""

import bisect
import copy
import functools
import itertools
import math
import operator
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.plan.merge import Merge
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
_Sizes = TypeVar("_Sizes", int, Array)
_openings: dict[tuple["Passes", int], Array] = {}


class Schedule:
    """Maps a step to its records.

    Args:
        decks: One for each bucket. They have weight groups in an endless schedule only.
        epochs: How many whole passes each deck makes, after its lead if it has one.

    Attributes:
        rates: How often each bucket comes. If there is an end, these are its numbers of batches.
    """

    def __init__(self, decks: Sequence["Deck"], epochs: int | None, seed: int) -> None:
        self.decks, self.epochs, self.seed = decks, epochs, seed
        self._deck_keys = [at(derive(seed, "records"), bucket) for bucket in range(len(decks))]
        self._key = derive(seed, "buckets")
        rows, points = np.array([deck.rows for deck in decks]), [np.zeros(len(decks), np.int64)]
        for dealt in map(np.array, zip(*(deck.points for deck in decks), strict=True)):
            # The batches that reach past a point come last, since they hold repeats.
            points += [np.maximum(points[-1], dealt // rows), -(-dealt // rows)]
        if epochs is None:
            common = math.lcm(*(deck.rows for deck in decks))
            self.rates = rates = [deck.mass * (common // deck.rows) for deck in decks]
        else:
            self.rates = [-(-deck.length(epochs) // deck.rows) for deck in decks]
            rates = [*map(operator.sub, self.rates, points[-1].tolist())]
        self.steps = sys.maxsize if epochs is None else sum(self.rates)
        self._merge = Merge(points[1:], [0, *itertools.accumulate(rates)])

    def locate(self, step: int) -> tuple[int, int]:
        """Returns the step's bucket, and how many batches of that bucket came before."""
        return self._merge.locate(self._key, step)

    def step_of(self, bucket: int, batch: int) -> int:
        """The step at which a bucket's batch comes, both counted from 0. It undoes `locate`."""
        return bisect.bisect_right(
            range(self.steps), batch, key=lambda step: self._batches_before(step + 1)[bucket]
        )

    def rows_before(self, step: int) -> int:
        """Filler included."""
        counts = self._batches_before(step)
        return sum(count * deck.rows for count, deck in zip(counts, self.decks, strict=True))

    def dealt_before(self, step: int) -> list[int]:
        """How many rows each deck has dealt, without filler."""
        counts = enumerate(self._batches_before(step))
        return [int(min(count * self.decks[n].rows, self._end(n))) for n, count in counts]

    def real_rows(self, step: int) -> int:
        """How many of a step's rows are not filler. They come first."""
        bucket, batch = self.locate(step)
        rows = self.decks[bucket].rows
        return int(min(rows, self._end(bucket) - batch * rows))

    def turns_before(self, step: int, records: int) -> Array:
        """How often each of all the `records` has come. It takes as long for any step."""
        return self.turns_in(self.dealt_before(step), records)

    def turns_in(self, dealt: Sequence[int], records: int) -> Array:
        """The same, once each deck has dealt so many rows."""
        turns = np.zeros(records, np.int64)
        for deck, key, rows in zip(self.decks, self._deck_keys, dealt, strict=True):
            deck.add_turns(key, rows, turns)
        return turns

    def records(self, bucket: int, batch: int, rows: Iterable[int]) -> list[int]:
        """The records in some rows of a bucket's batch, with `FILLER` past the last epoch."""
        first, end = batch * self.decks[bucket].rows, self._end(bucket)
        numbers = [first + row for row in rows]
        real = iter(self.dealt(bucket, [n for n in numbers if n < end]))
        return [next(real) if number < end else FILLER for number in numbers]

    def dealt(self, bucket: int, numbers: Sequence[int]) -> list[int]:
        """The records that a bucket's deck deals at these turns, counted across all passes."""
        return self.decks[bucket].records(self._deck_keys[bucket], numbers)

    def _end(self, bucket: int) -> float:
        return math.inf if self.epochs is None else self.decks[bucket].length(self.epochs)

    def _batches_before(self, step: int) -> list[int]:
        return self._merge.counts_before(self._key, step)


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
        aligned: Whether it has one group, which then takes all of every batch.
        points: How many rows it has dealt at each point of `with_lead`.
    """

    def __init__(
        self, rows: int, members: Array, starts: Array, bounds: Array, windows: Array
    ) -> None:
        self.rows, self.members, self.mass = rows, members, int(bounds[-1])
        self.aligned, self._slack = len(windows) == 1, _slack(len(windows))
        # Memory views give Python ints, quickly, without holding an object for each.
        self.starts, self._bounds, self.windows = starts.data, bounds.data, windows.data
        self._merge, self.points = Merge((), self._bounds), list[int]()
        self._lead = self._lead_starts = np.zeros(0, np.int64).data

    def with_lead(self, lead: Array, starts: Array, points: Array) -> "Deck":
        """A deck whose groups first deal a **lead**, and only then make their whole passes.

        Args:
            lead: The records of the first group's, then those of the second's, and so on.
            starts: Where each group's starts in `lead`, and then the length of that.
            points: How many rows each group has dealt at the first point that all decks reach
                together, then at the second, and so on.
        """
        deck, table = copy.copy(self), points.reshape(-1, len(self.windows))
        vars(deck).update(_lead=lead.data, _lead_starts=starts.data)
        vars(deck).update(_merge=Merge(table, self._bounds), points=table.sum(axis=1).tolist())
        return deck

    def length(self, passes: int) -> int:
        """The rows of the lead and of so many passes."""
        return len(self._lead) + passes * len(self.members)

    @property
    def can_repeat(self) -> bool:
        """Whether a group has too few records to keep a batch free of repeats."""
        return bool(self.too_few.any())

    @property
    def too_few(self) -> Array:
        """True for each such group."""
        least = _smallest_without_repeats(np.asarray(self.windows), self.aligned)
        return np.asarray(np.diff(self.starts) < least)

    def records(self, key: int, numbers: Sequence[int]) -> list[int]:
        """The records at these places of a key's sequence."""
        deal_key, order_key = at(key, 0), at(key, 1)
        # A record of the lead stands among the places as a number below 0.
        if self.aligned:
            draw, ahead = self._passes(order_key, 0).draw, len(numbers) >= _MANY_ROWS
            lead, led = self._lead, len(self._lead)
            places = [~lead[n] if n < led else draw(n - led, ahead=ahead) for n in numbers]
        else:
            places = [self._place(order_key, *self._merge.locate(deal_key, n)) for n in numbers]
        # In a large deck each look-up waits for memory. NumPy overlaps those waits.
        records: list[int] = self.members.take(places, mode="clip").tolist()
        if not self._lead:
            return records
        return [~place if place < 0 else own for place, own in zip(places, records, strict=True)]

    def add_turns(self, key: int, dealt: int, turns: Array) -> None:
        """Adds to each record's `turns` how often it comes in a key's first `dealt` rows."""
        starts, order_key = np.asarray(self.starts), at(key, 1)
        sizes, drawn = np.diff(starts), np.array(self._merge.counts_before(at(key, 0), dealt))
        if self._lead:
            led = np.minimum(drawn, np.diff(self._lead_starts))
            places = np.asarray(self._lead_starts)[:-1].repeat(led) + _counting_to(led)
            np.add.at(turns, np.asarray(self._lead)[places], 1)
            drawn -= led
        whole, part = np.divmod(drawn, sizes)
        by_place = whole.repeat(sizes)
        # Where a pass is still in its opening, the order is not that of its permutation.
        opening = (part > 0) & (part < 2 * np.asarray(self.windows)) & ~self.too_few
        for group in np.flatnonzero(opening).tolist():
            draw, end = self._passes(order_key, group).draw, int(drawn[group])
            by_place[starts[group] + [*map(draw, range(end - int(part[group]), end))]] += 1
        part[opening] = 0
        for size in np.unique(sizes[part > 0]).tolist():
            groups = np.flatnonzero((sizes == size) & (part > 0))
            keys = at(at(order_key, groups.astype(np.uint64)), whole[groups].astype(np.uint64))
            counts = part[groups]
            first = permute_each(keys.repeat(counts), size, _counting_to(counts).astype(np.uint64))
            by_place[starts[groups].repeat(counts) + first.astype(np.int64)] += 1
        turns[self.members] += by_place

    def _place(self, key: int, group: int, number: int) -> int:
        """One turn of a deck with several groups."""
        if number < len(lead := self._lead_of(group)):
            return ~lead[number]
        number -= len(lead)
        passes = self._passes(key, group, led=number < 2 * self.windows[group])
        ahead = passes.window > self._slack + _MANY_ROWS
        return self.starts[group] + passes.draw(number, ahead=ahead)

    def _lead_of(self, group: int) -> memoryview:
        starts = self._lead_starts
        return self._lead[starts[group] : starts[group + 1]] if starts else self._lead

    def _passes(self, key: int, group: int, *, led: bool = True) -> "Passes":
        """`led` may be False where the lead changes nothing, which saves looking at it."""
        start, stop, window = self.starts[group], self.starts[group + 1], self.windows[group]
        led_by: tuple[int, ...] = ()
        if led and (lead := self._lead_of(group)):
            last = lead[len(lead) - seam(len(lead), window, self.aligned)[0] :]
            led_by = tuple(self.members[start:stop].searchsorted(np.asarray(last)).tolist())
        return Passes(at(key, group), stop - start, window, self.aligned, led_by)


def _counting_to(counts: Array) -> Array:
    """[0, 1, 0, 1, 2] for [2, 3]."""
    return np.asarray(np.arange(counts.sum()) - (np.cumsum(counts) - counts).repeat(counts))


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
    """How many rows of a batch a group can get beyond its share: see `merge`."""
    return 2 * (groups - 1).bit_length()


class Passes(NamedTuple):
    """Pass after pass over `range(size)`, each in an order of its own.

    A batch that spans two passes could draw an element at the end of one and again at the start of
    the next. So each pass's opening is reordered to put such elements after that batch.

    Attributes:
        window: The most draws that one batch takes.
        aligned: Whether every batch takes exactly `window` draws, so that their bounds are known.
        led_by: The draws before the first pass that can share a batch with it.
    """

    key: int
    size: int
    window: int = 1
    aligned: bool = True
    led_by: tuple[int, ...] = ()

    @property
    def can_repeat(self) -> bool:
        """Whether there are too few elements to keep a batch free of repeats."""
        return self.size < _smallest_without_repeats(self.window, self.aligned)

    def draw(self, number: int, *, ahead: bool = False) -> int:
        """With `ahead`, the draws around this one are worked out too, and kept for a while."""
        if self.size == self.window and self.led_by and self.aligned:
            number %= self.size  # Only one order keeps all batches whole if each spans two passes.
        pass_, offset = divmod(number, self.size)
        if offset < 2 * self.window and offset < sum(self._seam(pass_)):
            return int(self._opening(pass_)[offset])
        if ahead:
            return _run(self.key, self.size, number // _RUN)[number % _RUN]
        return permute(at(self.key, pass_), self.size, offset)

    def _seam(self, pass_: int) -> tuple[int, int]:
        """How many draws before and after the start of a pass can share a batch."""
        if self.can_repeat:
            return 0, 0
        return seam(len(self.led_by) + pass_ * self.size, self.window, self.aligned)

    def _opening(self, pass_: int) -> Array:
        """The first draws of a pass, in their new order.

        If a pass is shorter than two batches, its end overlaps its own opening, so each opening
        depends on the one before. That chain goes back at most `window` passes.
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
        return pass_ > 0 and before > 0 and self.size - before < sum(self._seam(pass_ - 1))

    def _reorder(self, pass_: int, last_opening: Array) -> Array:
        """A pass's opening, with elements that were just drawn moved past the shared batch."""
        before, after = self._seam(pass_)
        start, drawn = self.size - before, np.array(self.led_by)
        if pass_:
            drawn = permute_span(at(self.key, pass_ - 1), self.size, start, self.size)
            drawn[: max(0, len(last_opening) - start)] = last_opening[start:]
        opening = permute_span(at(self.key, pass_), self.size, 0, before + after)
        return put_off(opening, drawn, after)


def seam(draws: int, window: int, aligned: bool) -> tuple[int, int]:
    """After so many draws, how many of the last and of the next can share a batch."""
    if aligned:
        return draws % window, -draws % window
    return min(draws, window - 1), window - 1 if draws else 0


def put_off(opening: Array, drawn: Array, shared: int) -> Array:
    """`opening` in a new order, in which the first `shared` are not among those just `drawn`."""
    early = np.isin(opening, drawn, invert=True, kind="sort")
    early &= np.cumsum(early) <= shared
    return np.concatenate([opening[early], opening[~early]])


@functools.lru_cache(maxsize=256)
def _run(key: int, size: int, number: int) -> list[int]:
    """`_RUN` draws in a row. If there are few elements, they span many passes."""
    first, offset = divmod(number * _RUN, size)
    later, offsets = np.divmod(np.arange(offset, offset + _RUN, dtype=np.uint64), size)
    draws: list[int] = permute_each(at(key, later + first % 2**64), size, offsets).tolist()
    return draws


def _smallest_without_repeats(window: _Sizes, aligned: bool) -> _Sizes:
    return window if aligned else 3 * (window - 1)
