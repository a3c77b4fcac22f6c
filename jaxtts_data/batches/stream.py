"""`Stream`: from a step's number to its slots, and from slots to a batch.

`Batches` is its public face. The loaders, the torch adapter and the preview use this class.
"""

import bisect
import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.workers import available_cores
from jaxtts_data.batches.fingerprint import source_name, stream_parts
from jaxtts_data.batches.hosts import HostRows
from jaxtts_data.batches.maker import Batch
from jaxtts_data.batches.planner import Options
from jaxtts_data.batches.slots import Slots
from jaxtts_data.batches.stage import Stage, place_name

_MOST_THREADS = 8

Shape = dict[str, jax.ShapeDtypeStruct]


class Stream:
    """It is immutable, and threads can share it. It pickles as its options, and plans again.

    A large corpus's plan is then found in the cache: see `bucket_choice`.

    Attributes:
        stages: In order. A plain stream has one. Those of later epochs are reached by `rerun`.
        spans: Each stage that gives the stream's own steps, with those steps.
        host: Which rows of each step this process loads.
    """

    def __init__(self, stages: Sequence[Stage], host: HostRows) -> None:
        self.stages = tuple(stages)
        self.host = host.checked([size["rows"] for s in stages for size in s.plan.sizes()])
        own = [stage for stage in stages if stage.epoch == stages[0].epoch]
        self._starts = [stage.start for stage in own]
        steps = map(range, self._starts, [*self._starts[1:], own[-1].stop])
        self.spans = list(zip(own, steps, strict=True))

    def __len__(self) -> int:
        return self.spans[-1][1].stop

    @property
    def endless(self) -> bool:
        return self.spans[-1][0].endless

    def stage_at(self, number: int) -> Stage:
        return self.stages[bisect.bisect(self._starts, self._from_start(number)) - 1]

    def step(self, number: int, rows: Sequence[int] | None = None) -> Slots:
        """What a step holds, without reading anything: this host's rows, or any given ones."""
        return self.stage_at(number).slots(self._from_start(number), self.host, rows)

    def batch(self, number: int, rows: Sequence[int] | None = None) -> Batch:
        stage = self.stage_at(number)
        return stage.maker.make(stage.slots(self._from_start(number), self.host, rows))

    def shapes(self) -> list[tuple[dict[str, int], Shape]]:
        """Each bucket's sizes and this host's arrays, but for those that an earlier stage has."""
        found: list[tuple[dict[str, int], Shape]] = []
        for stage in self.stages:
            earlier = [shape for _, shape in found]
            for bucket, sizes in enumerate(stage.plan.sizes()):
                rows, leaves = len(self.host.rows(sizes["rows"])), stage.maker.leaves(bucket)
                shape = {k: jax.ShapeDtypeStruct((rows, *row), t) for k, (row, t) in leaves.items()}
                found += [(sizes, shape)] * (shape not in earlier)
        return found

    def for_host(self, host: HostRows) -> "Stream":
        """The same stream, loading only some of the rows that this one loads."""
        return Stream(self.stages, self.host.then(host))

    def then(self, later: Stage, step: int, epoch: int) -> "Stream":
        """This stream up to a step of an epoch, and from there on the plan of `later`."""
        # Where a stream is endless, its steps count on from one epoch to the next.
        epoch = min([epoch, *(stage.epoch for stage in self.stages if stage.endless)])
        if (epoch, step) < ((last := self.stages[-1]).epoch, last.start):
            raise OptionError(
                f"A stage from {place_name(epoch, step)} would do away with the one from "
                f"{last.place}. Give stages in order: at= counts from the start of the run, or "
                "of the torch loader's epoch=, and not from the last change."
            )
        begun = Stream(self.begun(epoch, step), self.host)
        run = begun.rerun(epoch)
        if step > len(run):
            raise OptionError(
                f"at={step} is past the end of these batches, which have {len(run):,} steps. Pass "
                f"at={len(run)} to go on where they end. For a later epoch of the torch loader, "
                "pass epoch= too, and count at= within it."
            )
        return Stream([*begun.stages, later.after(run.stages[-1], step)], self.host)

    def begun(self, epoch: int, step: int) -> list[Stage]:
        """The first stage, and the others that start before a step of an epoch."""
        first, *others = self.stages
        return [first, *(stage for stage in others if (stage.epoch, stage.start) < (epoch, step))]

    def rerun(self, epoch: int) -> "Stream":
        """An epoch of a finite stream, for this process. After 0 it has a new order and draws."""
        last = [stage for stage in self.stages if stage.epoch <= epoch][-1]
        stages = [last if last.epoch == epoch else last.rerun(epoch)]
        while past := stages[0].past:
            stages.insert(0, past.earlier)
        return Stream(stages, self.host)

    @cached_property
    def fingerprint_parts(self) -> dict[str, str]:
        return stream_parts(self.stages)

    @property
    def fingerprint(self) -> str:
        return digest(self.fingerprint_parts)[:32]

    @cached_property
    def source_name(self) -> str:
        """Grain's own loaders ask for it whenever they save a state."""
        return source_name(self.stages)

    @property
    def useful_threads(self) -> int:
        """Threads help only while copies release the GIL, which those of small arrays do not."""
        copies = any("audio" in s.plan.spec.arrays or s.maker.has_large_arrays for s in self.stages)
        return min(_MOST_THREADS, available_cores()) if copies else 1

    def __reduce__(self) -> tuple[Any, ...]:
        stages = [(stage.options, stage.start, stage.epoch) for stage in self.stages]
        return _plan_again, (stages, self.host, self.fingerprint)

    def _from_start(self, number: int) -> int:
        """As for a list, a negative step counts from the end, if there is one."""
        number, least = operator.index(number), 0 if self.endless else -len(self)
        if not least <= number < len(self):
            length = "an endless stream" if self.endless else f"a stream of {len(self):,} steps"
            raise IndexError(f"There is no step {number} in {length}.")
        return number % len(self)


def _plan_again(stages: list[tuple[Options, int, int]], host: HostRows, fingerprint: str) -> Stream:
    stream = Stream([Stage.of(stages[0][0])], host)
    for options, step, epoch in stages[1:]:
        stream = stream.then(Stage.of(options), step, epoch)
    if stream.fingerprint != fingerprint:
        raise OptionError(
            "The recipe gives other batches in this process than in the one that made it. "
            "Its spec() and its tokenizer must depend on nothing but their options."
        )
    return stream
