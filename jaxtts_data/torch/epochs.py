"""Which steps make an epoch, and which of their rows each rank gets. It reads no record.

Each step of `Batches` is usually one batch of the torch loader. But a bucket's last step, its
*tail*, may have fewer real rows than there are ranks. It is then merged with another step, so that
no rank is left without a row. A `StepGroup` holds the steps that make one batch.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.base.options import whole
from jaxtts_data.base.wording import counted
from jaxtts_data.batches.batches import Batches
from jaxtts_data.batches.stream import HostRows, Stream
from jaxtts_data.loaders.checkpoint import make_state, resume_step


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
        self._latest = (0, batches.stream)
        plan, schedule = batches.stream.plan, batches.stream.plan.schedule
        self.records = sum(len(plan.members(bucket)) for bucket in range(len(plan.buckets)))
        a_pass = sum(len(deck.members) for deck in schedule.decks)  # Records, or packed rows.
        self._endless = schedule.epochs is None
        if self._endless and not batches.stream.plan.train:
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
        """The batches of an epoch. Merging depends on buckets' sizes alone, so it never varies."""
        return self._length - sum(len(steps) - 1 for steps in self._merges(self.start(0)))

    def groups(self, place: Place) -> Iterator[StepGroup]:
        """The rest of an epoch."""
        merges = {steps[0]: steps for steps in self._merges(place)}
        step, taken = place.step, set(place.merged)
        while step < self.steps(place.epoch).stop:
            steps = merges.get(step, (step,))
            taken.update(steps)
            while step in taken:
                taken.remove(step)
                step += 1
            yield StepGroup(steps, Place(place.epoch, step, tuple(sorted(taken))))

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


class Progress(torch.utils.data.Sampler[StepGroup]):
    """Yields the groups of steps from `place` on. Only the loader's iterator moves `place`.

    Attributes:
        moves_on: Whether the next iteration starts the next epoch, instead of at `place`.
    """

    def __init__(self, dealer: Dealer) -> None:
        self._dealer, self._length = dealer, dealer.count()
        self.place = dealer.start(0)
        self.moves_on = self._restored = False

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[StepGroup]:
        return self._dealer.groups(self.place)

    @property
    def epoch(self) -> int:
        return self.place.epoch + self._dealer.finished(self.place)

    def begin(self) -> None:
        """Notes that an iteration starts."""
        if self.moves_on:
            self.place = self._dealer.start(self.place.epoch + 1)
        self.moves_on = False

    def reach(self, place: Place) -> None:
        """Notes that everything before a place was consumed."""
        self.place, self.moves_on, self._restored = place, True, False

    def set_epoch(self, epoch: int) -> None:
        """See `Loader.set_epoch`. Scripts written for `DistributedSampler` call it here."""
        epoch = whole("epoch", epoch, 0)
        # A resumed script sets the epoch that it was in, which must not start that epoch again.
        if not (self._restored and epoch == self.place.epoch):
            self.place, self._restored = self._dealer.start(epoch), False
        self.moves_on = False

    def state_dict(self) -> dict[str, Any]:
        state = make_state(self._dealer.batches, self.place.step)
        return state | {"epoch": self.place.epoch, "merged": list(self.place.merged)}

    def load_state_dict(self, state: Mapping[str, Any], allow_changes: bool) -> None:
        try:
            # `resume_step` checks the stream and the step. The epoch is checked below.
            shared = {**state, "epoch": 0, "merged": ()} if isinstance(state, Mapping) else state
            step = resume_step(self._dealer.batches, shared, allow_changes=allow_changes)
        except OptionError as error:
            error.add_note("With the torch loader, pass allow_changes=True to load_state_dict.")
            raise
        epoch, merged = state.get("epoch"), state.get("merged")
        if not isinstance(epoch, int) or epoch < 0 or not isinstance(merged, list | tuple):
            raise InputError("This state has no epoch. Pass what a torch loader's state_dict gave.")
        steps = self._dealer.steps(epoch)
        if allow_changes and state.get("fingerprint") != self._dealer.batches.fingerprint:
            step, merged = min(max(step, steps.start), steps.stop), ()
        if not steps.start <= step <= steps.stop or any(
            n not in steps or n <= step for n in merged
        ):
            raise InputError(f"The loader's state is damaged: its steps are not in epoch {epoch}.")
        self.place, self._restored = Place(epoch, step, tuple(merged)), True
        self.moves_on = self._dealer.finished(self.place)
