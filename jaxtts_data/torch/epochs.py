"""Which steps make an epoch, and which of their rows each rank gets. It reads no record.

Each step of `Batches` is usually one batch of the torch loader. But a bucket's last step, its
*tail*, may have fewer real rows than there are ranks. It is then merged with another step, so that
no rank is left without a row. A `StepGroup` holds the steps that make one batch.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import counted
from jaxtts_data.batches.batches import Batches, stream_of
from jaxtts_data.batches.hosts import HostRows
from jaxtts_data.batches.stream import Stream


@dataclass(frozen=True)
class Place:
    """How far a run has come. It means the same for any number of ranks.

    Attributes:
        step: The first step that has not been consumed.
        merged: Later steps that have been consumed already, because they joined an earlier batch.
    """

    epoch: int
    step: int
    merged: tuple[int, ...] = ()


@dataclass(frozen=True)
class StepGroup:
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
        self._latest = (0, stream_of(batches))
        plan, schedule = stream_of(batches).plan, stream_of(batches).plan.schedule
        self.records = sum(len(plan.members(bucket)) for bucket in range(len(plan.buckets)))
        a_pass = sum(len(deck.members) for deck in schedule.decks)  # Records, or packed rows.
        self._endless = schedule.epochs is None
        if self._endless and not stream_of(batches).plan.train:
            raise OptionError(
                "An epoch of an endless stream does not hold each record once, as evaluation "
                "needs. Pass epochs=1 to Batches."
            )
        if self._endless:
            # An epoch is the size of a pass divided by a batch's mean rows, rounded up.
            pairs = zip(schedule.rates, schedule.decks, strict=True)
            dealt = sum(rate * deck.rows for rate, deck in pairs)
            self._length = -(-a_pass * sum(schedule.rates) // dealt)
        else:
            self._length = len(batches)
        if a_pass < world_size:
            raise OptionError(
                f"{counted(a_pass, 'packed row' if plan.templates else 'eligible record')} cannot "
                f"be dealt to {world_size} ranks. "
                "Add records, or load them on one rank with rank=0 and world_size=1."
            )
        rows = [bucket["rows"] for bucket in batches.buckets]
        HostRows(world_size).checked(rows if static else [n for n in rows if n < world_size])

    def steps(self, epoch: int) -> range:
        """An epoch's steps of `stream(epoch)`."""
        first = epoch * self._length if self._endless else 0
        return range(first, first + self._length)

    def stream(self, epoch: int) -> Stream:
        """The stream of an epoch. A finite training stream is reshuffled after epoch 0."""
        plan = stream_of(self.batches).plan
        if epoch == 0 or self._endless or not plan.train:
            return stream_of(self.batches)
        latest = self._latest
        if latest[0] != epoch:
            self._latest = latest = (epoch, stream_of(self.batches).rerun(epoch))
        return latest[1]

    def start(self, epoch: int) -> Place:
        return Place(epoch, self.steps(epoch).start)

    def finished(self, place: Place) -> bool:
        return place.step == self.steps(place.epoch).stop

    def count(self) -> int:
        """The batches of an epoch. Merging depends on buckets' sizes alone, so it never varies."""
        return self._length - sum(len(steps) - 1 for steps in self._merges(self.start(0)))

    def groups(self, place: Place) -> Sequence[StepGroup]:
        """The rest of an epoch."""
        return _Groups(place, self.steps(place.epoch).stop, self._merges(place))

    def share(self, group: StepGroup) -> list[tuple[int, list[int]]]:
        """This rank's rows of each step of a group. A row past a step's real ones is filler."""
        stream = self.stream(group.after.epoch)
        sizes = [_real_rows(stream, step) for step in group.steps]
        each, extra = divmod(sum(sizes), self.world_size)
        low, high = (rank * each + min(rank, extra) for rank in (self.rank, self.rank + 1))
        starts = itertools.accumulate(sizes, initial=0)
        share = [
            (step, list(range(max(low - start, 0), min(high - start, size))))
            for step, size, start in zip(group.steps, sizes, starts, strict=False)
        ]
        bucket = stream.plan.schedule.locate(group.steps[0])[0]
        least = stream.plan.rows(bucket) // self.world_size if self.static else 1
        # Filler is asked for by the number of the first row that is not real.
        _, first_rows = share[0]
        first_rows.extend([sizes[0]] * (least - (high - low)))
        return [(step, rows) for step, rows in share if rows]

    def __reduce__(self) -> tuple[Any, ...]:
        # A reshuffled stream does not survive pickling, so a worker makes its own.
        return Dealer, (self.batches, self.rank, self.world_size, self.static)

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
            for other in nearest if own else ():
                group = groups[own[0]]
                if sum(_real_rows(stream, step) for step in group) >= self.world_size:
                    break
                group = group | groups[other]
                groups.update(dict.fromkeys(group, group))
        return {tuple(sorted(group)) for group in groups.values() if len(group) > 1}


class _Groups(Sequence[StepGroup]):
    """Each step from `place` to `stop` starts a group, unless it has joined an earlier one."""

    def __init__(self, place: Place, stop: int, merges: set[tuple[int, ...]]) -> None:
        self._place, self._stop = place, stop
        self._merges = {steps[0]: steps for steps in merges}
        self._joined = sorted({*place.merged, *(step for steps in merges for step in steps[1:])})

    def __len__(self) -> int:
        return self._stop - self._place.step - len(self._joined)

    def __getitem__(self, number: int) -> StepGroup:  # type: ignore[override]
        if not 0 <= number < len(self):
            raise IndexError(number)
        first, following = self._first_step(number), self._first_step(number + 1)
        begun = [steps for start, steps in self._merges.items() if start <= first]
        ahead = [step for step in itertools.chain(self._place.merged, *begun) if step > following]
        after = Place(self._place.epoch, following, tuple(sorted(ahead)))
        return StepGroup(self._merges.get(first, (first,)), after)

    def _first_step(self, number: int) -> int:
        step = self._place.step + number
        for joined in self._joined:
            if joined <= step:
                step += 1
        return step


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
    return [
        [schedule.step_of(bucket, batch) for batch in (count - 1, count - 2) if batch >= 0]
        for bucket, count in enumerate(schedule.rates)
    ]
