"""Which bucket each step has, and which records fill its rows."""

import bisect
import itertools
import math
import sys
from collections.abc import Iterable, Sequence

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.plan.hashing import at, derive
from jaxtts_data.plan.interleave import counts_before, interleave
from jaxtts_data.plan.passes import Passes, smallest_without_repeats
from jaxtts_data.plan.weights import Groups

# Raise this with any change that gives users other batches from the same arguments.
PLAN_VERSION = 1

FILLER = -1

# If a batch takes this many records from one group, they are worked out ahead, many at a time.
_MANY_ROWS = 4


class Deck:
    """One bucket's endless sequence of records, dealt from its weight groups.

    Attributes:
        members: The bucket's records, by group and then by position.
        mass: Its share of all rows, in the units of `Groups.record_mass`.
    """

    def __init__(self, members: Array, groups: Groups | None, rows: int, key: int) -> None:
        if groups is None:
            sizes = masses = np.array([len(members)])
        else:
            members = members[np.argsort(groups.of_record[members], kind="stable")]
            sizes = np.bincount(groups.of_record[members], minlength=len(groups.record_mass))
            masses = (sizes * groups.record_mass)[sizes > 0]
            sizes = sizes[sizes > 0]
        self.members = members.astype(np.int32)
        self.rows = rows
        self.mass = int(masses.sum())
        self._aligned = len(sizes) == 1
        # The most rows that a group can get in one batch: see `interleave`.
        self._slack = slack = 2 * (len(sizes) - 1).bit_length()
        windows = np.minimum(rows, np.ceil(rows * (masses / self.mass)).astype(np.int64) + slack)
        self.can_repeat = any(
            sizes[windows == window].min() < smallest_without_repeats(window, self._aligned)
            for window in np.unique(windows).tolist()
        )
        # Memory views give Python ints, quickly, without holding an object for each.
        self._members = self.members.data
        self._windows = windows.data
        self._starts = np.cumulative_sum(sizes, include_initial=True).data
        self._bounds = np.cumulative_sum(masses, include_initial=True).data
        self._deal_key, self._order_key = at(key, 0), at(key, 1)

    def records(self, numbers: Sequence[int]) -> list[int]:
        """The records at these places of the sequence."""
        if self._aligned:
            draw, ahead = self._passes(0).draw, len(numbers) >= _MANY_ROWS
            return [self._members[draw(number, ahead=ahead)] for number in numbers]
        records = []
        for number in numbers:
            group, number = interleave(self._deal_key, self._bounds, number)
            passes = self._passes(group)
            drawn = passes.draw(number, ahead=passes.window > self._slack + _MANY_ROWS)
            records.append(self._members[self._starts[group] + drawn])
        return records

    def _passes(self, group: int) -> Passes:
        size = self._starts[group + 1] - self._starts[group]
        return Passes(at(self._order_key, group), size, self._windows[group], self._aligned)


class Schedule:
    """Maps a step to its records, at the same cost for any step.

    Args:
        bucket_of: Each record's bucket, or -1 if it is excluded. No bucket is empty.
        rows: How many records a batch of each bucket holds.
        groups: Sampling weights, for an endless schedule only.
    """

    def __init__(
        self,
        bucket_of: Array,
        rows: Sequence[int],
        groups: Groups | None,
        epochs: int | None,
        seed: int,
    ) -> None:
        key = derive(seed, "records")
        self.decks = [
            Deck(np.flatnonzero(bucket_of == bucket), groups, count, at(key, bucket))
            for bucket, count in enumerate(rows)
        ]
        self.epochs = epochs
        if epochs is None:
            common = math.lcm(*rows)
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
        real = iter(deck.records([number for number in numbers if number < end]))
        return [next(real) if number < end else FILLER for number in numbers]
