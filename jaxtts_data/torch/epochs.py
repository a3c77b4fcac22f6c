"""Which steps make an epoch, and which of their rows each rank gets. It reads no record.

Each step of `Batches` is usually one batch of the torch loader. But a bucket's last step, its
*tail*, may have fewer real rows than there are ranks. It is then merged with another step, so that
no rank is left without a row. A `StepGroup` holds the steps that make one batch.
"""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.wording import counted
from jaxtts_data.batches.batches import Batches, stream_of
from jaxtts_data.batches.hosts import HostRows
from jaxtts_data.batches.stage import Stage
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


class _Epochs(NamedTuple):
    """Epochs of one length that follow one another in a stream, from the step `start` on."""

    first: int
    start: int
    length: int


class Dealer:
    """Cuts a stream into epochs, and deals their rows to one of `world_size` ranks.

    An epoch is a **run** of a finite stream, or a part of the one run that has an endless stage.

    Attributes:
        records: How many records are eligible, in the last stage.
    """

    def __init__(self, batches: Batches, rank: int, world_size: int, static: bool) -> None:
        self.batches, self.rank, self.world_size, self.static = batches, rank, world_size, static
        stream = stream_of(batches)
        for stage in stream.stages:
            _check(stage, world_size)
        rows = [bucket["rows"] for bucket in batches.buckets]
        HostRows(world_size).checked(rows if static else [n for n in rows if n < world_size])
        plan = stream.stages[-1].plan
        self.records = sum(len(plan.members(bucket)) for bucket in range(len(plan.buckets)))
        self._latest, self._counts = (0, stream.rerun(0)), dict[int, int]()
        self._parts, self._long_run = list[_Epochs](), range(0)
        if endless := [stage for stage in stream.stages if stage.endless]:
            run = stream.rerun(endless[0].epoch)
            self._parts = _cut(run)
            stop = sys.maxsize if run.endless else self._parts[-1].first + 1
            self._long_run = range(endless[0].epoch, stop)

    def run(self, epoch: int) -> int:
        """The run that an epoch is, or is a part of. It has the number of its first epoch."""
        return self._long_run.start if epoch in self._long_run else epoch

    def stream(self, epoch: int) -> Stream:
        """The stream of an epoch's run. A finite training stream is reshuffled after epoch 0."""
        latest, run = self._latest, self.run(epoch)
        if latest[0] != run:
            self._latest = latest = (run, stream_of(self.batches).rerun(run))
        return latest[1]

    def steps(self, epoch: int) -> range:
        """An epoch's steps of `stream(epoch)`."""
        if epoch not in self._long_run:
            return range(len(self.stream(epoch)))
        first, start, length = [part for part in self._parts if part.first <= epoch][-1]
        start += (epoch - first) * length
        return range(start, start + length)

    def start(self, epoch: int) -> Place:
        return Place(epoch, self.steps(epoch).start)

    def finished(self, place: Place) -> bool:
        return place.step == self.steps(place.epoch).stop

    def count(self, epoch: int) -> int:
        """The batches of an epoch. Only a change of stage makes them vary."""
        if epoch not in self._counts:
            self._counts[epoch] = len(self.groups(self.start(epoch)))
        return self._counts[epoch]

    def group(self, epoch: int, number: int) -> StepGroup:
        """An epoch's batch. In an endless stream, the numbers go on past the epoch's end."""
        groups = self.groups(self.start(epoch))
        if number < len(groups):
            return groups[number]
        if not self.stream(epoch).endless:
            raise IndexError(f"There is no step {number} in an epoch of {len(groups):,} steps.")
        step = self.steps(epoch).stop + number - len(groups)
        return StepGroup((step,), Place(epoch, step + 1))

    def runs_before(self, epoch: int) -> Iterator[tuple[Stream, int, int]]:
        """The runs before an epoch's own, as `consumed` takes them."""
        stream, own = stream_of(self.batches), self.run(epoch)
        changed = sorted({stage.epoch for stage in stream.stages if stage.epoch < own})
        for run, following in itertools.pairwise([*changed, own]):
            # The runs between two changes hold the same records.
            same = self._long_run.stop if run in self._long_run else run + 1
            for number, times in ((run, 1), (same, following - same)):
                if times:
                    yield (whole := stream.rerun(number)), len(whole), times

    def groups(self, place: Place) -> Sequence[StepGroup]:
        """The rest of an epoch."""
        return _Groups(place, self.steps(place.epoch).stop, self._merges(place))

    def stage(self, group: StepGroup) -> Stage:
        """A group's steps are all of one stage."""
        return self.stream(group.after.epoch).stage_at(group.steps[0])

    def share(self, group: StepGroup) -> list[tuple[int, list[int]]]:
        """This rank's rows of each step of a group. A row past a step's real ones is filler."""
        stage = self.stage(group)
        sizes = [_real_rows(stage, step) for step in group.steps]
        each, extra = divmod(sum(sizes), self.world_size)
        low, high = (rank * each + min(rank, extra) for rank in (self.rank, self.rank + 1))
        starts = itertools.accumulate(sizes, initial=0)
        share = [
            (step, list(range(max(low - start, 0), min(high - start, size))))
            for step, size, start in zip(group.steps, sizes, starts, strict=False)
        ]
        bucket = stage.schedule.locate(group.steps[0] - stage.start)[0]
        least = stage.plan.rows(bucket) // self.world_size if self.static else 1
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
        if self.static or self.world_size == 1:
            return set()
        stream, stop = self.stream(place.epoch), self.steps(place.epoch).stop
        groups: dict[int, set[int]] = {}
        for stage, steps in stream.spans:
            ahead = range(max(place.step, steps.start), min(stop, steps.stop))
            endings = [
                [step for step in last if step in ahead and step not in place.merged]
                for last in _endings(stage)
            ]
            groups |= {step: {step} for last in endings for step in last}
            for bucket, own in enumerate(endings):
                nearest = itertools.chain(*endings[bucket:], *reversed(endings[:bucket]))
                for other in nearest if own else ():
                    group = groups[own[0]]
                    if sum(_real_rows(stage, step) for step in group) >= self.world_size:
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


def _check(stage: Stage, world_size: int) -> None:
    if stage.endless and not stage.plan.train:
        raise OptionError(
            "An epoch of an endless stream does not hold each record once, as evaluation "
            "needs. Pass epochs=1 to Batches."
        )
    if (rows := _a_pass(stage)) < world_size:
        raise OptionError(
            f"{counted(rows, 'packed row' if stage.plan.templates else 'eligible record')} cannot "
            f"be dealt to {world_size} ranks. "
            "Add records, or load them on one rank with rank=0 and world_size=1."
        )


def _a_pass(stage: Stage) -> int:
    """Its records, or its packed rows."""
    return sum(len(deck.members) for deck in stage.schedule.decks)


def _cut(run: Stream) -> list[_Epochs]:
    """The epochs of a run that has an endless stage.

    In such a stage, an epoch is the size of a pass divided by a batch's mean rows, rounded up. The
    one under way at a change keeps the share of it that was `left`. A finite stage ends none early.
    """
    parts, epoch, start, left = [], run.stages[0].epoch, 0, Fraction(1)
    for stage, steps in run.spans:
        rates, decks = stage.schedule.rates, stage.schedule.decks
        length, stop = max(1, stage.schedule.steps), stage.stop
        if stage.endless:
            dealt = sum(rate * deck.rows for rate, deck in zip(rates, decks, strict=True))
            length = -(-_a_pass(stage) * sum(rates) // dealt)
            stop = stage.start + math.ceil(left * length)
        if stage.endless and stop <= steps.stop:
            parts += [_Epochs(epoch, start, stop - start), _Epochs(epoch + 1, stop, length)]
            whole = (steps.stop - stop) // length
            epoch, start = epoch + 1 + whole, stop + whole * length
            stop = start + length
        left = Fraction(stop - steps.stop, length)
    return parts if run.endless else [*parts, _Epochs(epoch, start, len(run) - start)]


def _real_rows(stage: Stage, step: int) -> int:
    """How many of a step's rows are not filler. They come first."""
    return stage.schedule.real_rows(step - stage.start) * stage.plan.spec.examples_per_record


def _endings(stage: Stage) -> list[list[int]]:
    """Each bucket's last step in a finite stage, and then its last but one."""
    step_of = stage.schedule.step_of
    return [
        [stage.start + step_of(bucket, batch) for batch in (count - 1, count - 2) if batch >= 0]
        for bucket, count in enumerate([] if stage.endless else stage.schedule.rates)
    ]
