"""`Stream`: from a step's number to its slots, and from slots to a batch.

`Batches` is its public face. The loaders, the torch adapter and the preview use this class.
"""

import dataclasses
import operator
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import OptionError
from jaxtts_data.base.workers import available_cores
from jaxtts_data.batches.fingerprint import stream_parts
from jaxtts_data.batches.hosts import HostRows
from jaxtts_data.batches.maker import Batch, BatchMaker
from jaxtts_data.batches.packed_maker import PackedMaker
from jaxtts_data.batches.planner import Options, Plan, make_plan
from jaxtts_data.batches.slots import Slots
from jaxtts_data.plan.randomness import at, derive
from jaxtts_data.plan.schedule import Schedule
from jaxtts_data.plan.templates import SEGMENTS, PackedOrder

_MOST_THREADS = 8


class Stream:
    """It is immutable, and threads can share it. It pickles as its options, and plans again.

    A large corpus's plan is then found in the cache: see `bucket_choice`.

    Attributes:
        host: Which rows of each step this process loads.
    """

    def __init__(self, options: Options, host: HostRows | None = None) -> None:
        self.options, self.host = options, host or HostRows()
        self.plan = make_plan(options)
        # Arrow keeps what reading the index took, which for a large corpus is hundreds of MB.
        pa.default_memory_pool().release_unused()
        self._packed_order = _packed_order(self.plan)
        self.maker = (
            PackedMaker(self.plan, options.mask_damage)
            if self._packed_order
            else BatchMaker(self.plan, options.mask_damage, options.compact)
        )
        self._key = derive(options.seed, "examples")
        self._earlier_examples = 0

    def __len__(self) -> int:
        return self.plan.schedule.steps

    @property
    def stages(self) -> list[tuple[int, Plan]]:
        """Each stage's first step and its plan. A plain stream has one stage, from step 0."""
        return [(0, self.plan)]

    def step(self, number: int, rows: Sequence[int] | None = None) -> Slots:
        """What a step holds, without reading anything: this host's rows, or any given ones."""
        plan, number = self.plan, self._from_start(operator.index(number))
        bucket, earlier_batches = plan.schedule.locate(number)
        rows = self.host.rows(plan.rows(bucket)) if rows is None else list(rows)
        if self._packed_order:
            counts, records, numbers = self._packed_order.rows(earlier_batches, rows)
            places = np.arange(plan.buckets[0].widths[SEGMENTS]) < counts[:, None]
            rows = np.repeat(rows, counts).tolist()
        else:
            repeats, places = plan.spec.examples_per_record, None
            records = plan.schedule.records(bucket, earlier_batches, (n // repeats for n in rows))
            first = plan.schedule.rows_before(number) * repeats
            numbers = [first + row for row in rows]
        if not plan.train:
            keys = np.zeros(len(rows), np.uint64)
            return Slots(bucket, records, rows, [None] * len(rows), keys, places)
        numbers = [self._earlier_examples + number for number in numbers]
        keys = at(self._key, np.array([number % 2**64 for number in numbers], np.uint64))
        return Slots(bucket, records, rows, [*numbers], keys, places)

    def batch(self, number: int, rows: Sequence[int] | None = None) -> Batch:
        return self.maker.make(self.step(number, rows))

    def for_host(self, host: HostRows) -> "Stream":
        """The same stream, loading only some of the rows that this one loads."""
        return self._copy_with(
            host=self.host.then(host).checked([b["rows"] for b in self.plan.sizes()])
        )

    def rerun(self, number: int) -> "Stream":
        """A later run of a finite stream, for this process: reshuffled, and with new draws."""
        plan, schedule = self.plan, self.plan.schedule
        reshuffled = Schedule(schedule.decks, schedule.epochs, derive(plan.seed, f"run {number}"))
        a_run = schedule.rows_before(schedule.steps) * plan.spec.examples_per_record
        if plan.templates:
            a_run = (schedule.epochs or 0) * len(plan.templates.members)
        plan = dataclasses.replace(plan, schedule=reshuffled)
        return self._copy_with(
            plan=plan, _packed_order=_packed_order(plan), _earlier_examples=number * a_run
        )

    @cached_property
    def fingerprint_parts(self) -> dict[str, str]:
        return stream_parts(self.stages)

    @property
    def fingerprint(self) -> str:
        return digest(self.fingerprint_parts)[:32]

    @property
    def useful_threads(self) -> int:
        """Threads help only while copies release the GIL, which those of small arrays do not."""
        copies = "audio" in self.plan.spec.arrays or self.maker.has_large_arrays
        return min(_MOST_THREADS, available_cores()) if copies else 1

    def __reduce__(self) -> tuple[Any, ...]:
        return _plan_again, (self.options, self.host, self.fingerprint)

    def _copy_with(self, **attributes: Any) -> "Stream":
        twin = object.__new__(Stream)
        vars(twin).update(vars(self), **attributes)
        return twin

    def _from_start(self, number: int) -> int:
        """As for a list, a negative step counts from the end, if there is one."""
        least = 0 if self.options.epochs is None else -len(self)
        if not least <= number < len(self):
            length = "an endless stream" if least == 0 else f"a stream of {len(self):,} steps"
            raise IndexError(f"There is no step {number} in {length}.")
        return number % len(self)


def _packed_order(plan: Plan) -> PackedOrder | None:
    return PackedOrder(plan.templates, plan.schedule) if plan.templates else None


def _plan_again(options: Options, host: HostRows, fingerprint: str) -> Stream:
    stream = Stream(options, host)
    if stream.fingerprint != fingerprint:
        raise OptionError(
            "The recipe gives other batches in this process than in the one that made it. "
            "Its spec() and its tokenizer must depend on nothing but their options."
        )
    return stream
