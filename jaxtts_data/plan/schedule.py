"""Which bucket each step has, and which records fill its rows."""

import bisect
import itertools
import math
import sys
from collections.abc import Iterable, Sequence

from jaxtts_data.plan.deck import Deck
from jaxtts_data.plan.hashing import at, derive
from jaxtts_data.plan.interleave import counts_before, interleave

# Raise this with any change that gives users other batches from the same arguments.
PLAN_VERSION = 1

FILLER = -1


class Schedule:
    """Maps a step to its records, at the same cost for any step.

    Args:
        decks: One for each bucket. They have weight groups in an endless schedule only.
    """

    def __init__(self, decks: Sequence[Deck], epochs: int | None, seed: int) -> None:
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
