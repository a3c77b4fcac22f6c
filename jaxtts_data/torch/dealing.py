"""Which steps make an epoch, and which of their rows each rank gets. It reads no record.

A *step* is one of `Batches`. A *turn* is one batch of the torch loader: a step, and any short
tails that were merged into it.
"""

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import counted
from jaxtts_data.plan.interleave import counts_before
from jaxtts_data.stream.batches import Batches
from jaxtts_data.stream.hosts import HostRows
from jaxtts_data.stream.stream import Stream


@dataclass(frozen=True)
class Place:
    """How far a run has come. It means the same for any number of ranks.

    Attributes:
        step: The first step that has not been consumed.
        merged: Later steps that have been, as part of an earlier turn.
    """

    epoch: int
    step: int
    merged: tuple[int, ...] = ()


@dataclass(frozen=True)
class Turn:
    """Some steps of an epoch that make one batch, and the place that follows them."""

    steps: tuple[int, ...]
    after: Place


class Dealer:
    """Cuts a stream into epochs, and deals their rows to one of `world_size` ranks.

    Attributes:
        records: How many records are eligible.
    """

    def __init__(self, batches: Batches, rank: int, world_size: int, static: bool) -> None:
        self.batches, self.rank, self.world_size, self.static = batches, rank, world_size, static
        self._latest = (0, batches.stream)
        schedule = batches.stream.plan.schedule
        self.records = sum(len(deck.members) for deck in schedule.decks)
        self._endless = schedule.epochs is None
        if self._endless and not batches.stream.plan.train:
            raise OptionError(
                "An epoch of an endless stream does not hold each record once, as evaluation "
                "needs. Pass epochs=1 to Batches."
            )
        if self._endless:
            pairs = zip(schedule.rates, schedule.decks, strict=True)
            dealt = sum(rate * deck.rows for rate, deck in pairs)
            self._length = -(-self.records * sum(schedule.rates) // dealt)
        else:
            self._length = len(batches)
        if self.records < world_size:
            raise OptionError(
                f"{counted(self.records, 'eligible record')} cannot be dealt to {world_size} "
                "ranks. Add records, or load them on one rank with rank=0 and world_size=1."
            )
        rows = [bucket["rows"] for bucket in batches.buckets]
        HostRows(world_size).checked(rows if static else [n for n in rows if n < world_size])

    def steps(self, epoch: int) -> range:
        """An epoch's steps of `stream(epoch)`."""
        first = epoch * self._length if self._endless else 0
        return range(first, first + self._length)

    def stream(self, epoch: int) -> Stream:
        """`batches`, or for a later epoch of a finite training stream, it reshuffled."""
        plan = self.batches.stream.plan
        if epoch == 0 or self._endless or not plan.train:
            return self.batches.stream
        latest = self._latest
        if latest[0] != epoch:
            self._latest = latest = (epoch, self.batches.stream.rerun(epoch))
        return latest[1]

    def start(self, epoch: int) -> Place:
        return Place(epoch, self.steps(epoch).start)

    def finished(self, place: Place) -> bool:
        return place.step == self.steps(place.epoch).stop

    def count(self) -> int:
        """The turns of a whole epoch. Merges go by buckets' sizes, so every epoch has as many."""
        return self._length - sum(len(steps) - 1 for steps in self._merges(self.start(0)))

    def turns(self, place: Place) -> Iterator[Turn]:
        """The rest of an epoch."""
        merges = {steps[0]: steps for steps in self._merges(place)}
        step, taken = place.step, set(place.merged)
        while step < self.steps(place.epoch).stop:
            steps = merges.get(step, (step,))
            taken.update(steps)
            while step in taken:
                taken.remove(step)
                step += 1
            yield Turn(steps, Place(place.epoch, step, tuple(sorted(taken))))

    def share(self, turn: Turn) -> list[tuple[int, list[int]]]:
        """This rank's rows of each of a turn's steps. A row past a step's real ones is filler."""
        stream = self.stream(turn.after.epoch)
        sizes = [_real_rows(stream, step) for step in turn.steps]
        each, extra = divmod(sum(sizes), self.world_size)
        low, high = (rank * each + min(rank, extra) for rank in (self.rank, self.rank + 1))
        starts = itertools.accumulate(sizes, initial=0)
        share = [
            (step, list(range(max(low - start, 0), min(high - start, size))))
            for step, size, start in zip(turn.steps, sizes, starts, strict=False)
        ]
        bucket = stream.plan.schedule.locate(turn.steps[0])[0]
        least = stream.plan.rows(bucket) // self.world_size if self.static else 1
        share[0][1].extend([sizes[0]] * (least - (high - low)))
        return [(step, rows) for step, rows in share if rows]

    def _merges(self, place: Place) -> set[tuple[int, ...]]:
        """Joins each tail that is shorter than the ranks to other steps that are still to come.

        It prefers the tail's own bucket and then the next wider, so that a batch grows by a row
        at most and gets no wider.
        """
        if self._endless or self.static or self.world_size == 1:
            return set()
        stream = self.stream(place.epoch)
        endings = [
            [step for step in steps if step >= place.step and step not in place.merged]
            for steps in _endings(stream)
        ]
        groups = {step: {step} for steps in endings for step in steps}
        for bucket, own in enumerate(endings):
            nearest = itertools.chain(*endings[bucket:], *reversed(endings[:bucket]))
            for host in nearest if own else ():
                group = groups[own[0]]
                if sum(_real_rows(stream, step) for step in group) >= self.world_size:
                    break
                group = group | groups[host]
                groups.update(dict.fromkeys(group, group))
        return {tuple(sorted(group)) for group in groups.values() if len(group) > 1}


def _real_rows(stream: Stream, step: int) -> int:
    """How many of a step's rows are not filler. They come first."""
    plan = stream.plan
    bucket, number = plan.schedule.locate(step)
    if plan.schedule.epochs is None:
        return plan.rows(bucket)
    total = plan.schedule.epochs * len(plan.schedule.decks[bucket].members)
    return min(
        plan.rows(bucket), total * plan.spec.examples_per_record - number * plan.rows(bucket)
    )


def _endings(stream: Stream) -> list[list[int]]:
    """Each bucket's last step in a finite stream, and then its last but one."""
    schedule = stream.plan.schedule

    def step_of(bucket: int, count: int) -> int:
        def so_far(step: int) -> int:
            return counts_before(schedule._key, schedule._bounds, step + 1)[bucket]

        return bisect.bisect_left(range(len(stream)), count, key=so_far)

    return [
        [step_of(bucket, count) for count in (total, total - 1) if count]
        for bucket, total in enumerate(schedule.rates)
    ]
