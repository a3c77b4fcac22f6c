"""Making the rows of a batch from the records that the plan gives them."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import DamageError, Error
from jaxtts_data.base.flags import RowFlag
from jaxtts_data.base.wording import log
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.plan.buckets import fits
from jaxtts_data.plan.hashing import Random, at, derive
from jaxtts_data.plan.passes import Passes
from jaxtts_data.plan.schedule import FILLER
from jaxtts_data.spec.contract import Example
from jaxtts_data.stream.memory import Recycler
from jaxtts_data.stream.planning import Plan
from jaxtts_data.stream.reading import Overlap, Reader
from jaxtts_data.stream.sizing import needed_widths
from jaxtts_data.transforms.pad import Canvas, Layout

Batch = dict[str, Array]
ROW_LEAVES = {"record_id": np.int32, "example_mask": np.bool_, "row_flags": np.uint8}


@dataclass(slots=True)
class _Row:
    """See `recipes.spec.Row`. `turn` is a key and the row's number in the stream, in training."""

    position: int
    random: Random
    widths: Mapping[str, int]
    reader: Reader
    turn: tuple[int, int] | None
    on_damage: Callable[[DamageError, str], None]
    flags: int = 0

    def read(self, position: int, corpus: Corpus | None = None) -> Example:
        return self.reader.read(position, corpus)

    def try_read(self, position: int, corpus: Corpus | None = None) -> Example | None:
        try:
            return self.read(position, corpus)
        except DamageError as error:
            self.on_damage(error, "A row goes without a record that it would have drawn on.")
            self.flags |= RowFlag.STAND_IN
            return None

    def pick(self, stream: str, size: int) -> int:
        if self.turn is None:
            return self.random.integers(size)
        key, number = self.turn
        return Passes(derive(key, stream), size).draw(number)


class Filler:
    """Fills batches for a plan. Threads can share it."""

    def __init__(self, plan: Plan, mask_damage: bool, compact: bool) -> None:
        self._plan = plan
        self._mask_damage = mask_damage
        self._reader, self._overlap = Reader(plan.corpus, plan.spec), Overlap()
        self._key = derive(plan.seed, "examples")
        self._rows_done = 0
        self._spare: dict[int, tuple[int, Example]] = {}
        self._logged: set[str] = set()
        self.layouts = [Layout(plan.spec.fields, b.widths, compact) for b in plan.buckets]
        self._recycler = Recycler(
            {
                key: max(
                    plan.rows(n) * made.large.get(key, 0) for n, made in enumerate(self.layouts)
                )
                for key in plan.spec.fields
            }
        )

    def continued(self, plan: Plan, runs: int) -> "Filler":
        """One for a reshuffled `plan`, whose rows follow that many whole runs of this one's."""
        twin, schedule = copy.copy(self), self._plan.schedule
        twin._plan = plan
        twin._rows_done = (
            runs * schedule.rows_before(schedule.steps) * plan.spec.examples_per_record
        )
        return twin

    def fill(self, step: int, bucket: int, rows: Sequence[int], records: Sequence[int]) -> Batch:
        """Makes some rows of a step's batch, given the record that each holds."""
        plan, repeats = self._plan, self._plan.spec.examples_per_record
        first = self._rows_done + plan.schedule.rows_before(step) * repeats

        def make(places: range) -> list[Example] | RowFlag:
            """The examples of adjacent rows that share a read, or why they have none."""
            position = records[places[0]]
            if position == FILLER:
                return RowFlag.FILLER
            try:
                record, examples = self._reader.read(position), []
                for place in places:
                    turn = (self._key, first + rows[place]) if plan.train else None
                    repeat = rows[place] % repeats
                    examples.append(self._example(bucket, position, record, turn, repeat))
            except DamageError as error:
                self._on_damage(error, "A row was replaced by filler.")
                return RowFlag.FILLER | RowFlag.UNREADABLE
            except Exception as error:
                raise self._naming(position, error) from error
            return examples

        if repeats == 1:
            starts = list(range(len(rows)))
        else:
            slots = [row // repeats for row in rows]
            starts = [n for n, slot in enumerate(slots) if n == 0 or slot != slots[n - 1]]
        reads = list(itertools.starmap(range, itertools.pairwise([*starts, len(rows)])))
        share = len(rows) / plan.rows(bucket)
        canvas = Canvas(self.layouts[bucket], len(rows), functools.partial(self._recycler, share))
        ids, flags = list(records), [0] * len(rows)
        for places, made in zip(reads, self._overlap.map(make, reads), strict=True):
            for place in places:
                if isinstance(made, list):
                    position, example = ids[place], made[place - places[0]]
                    flags[place] = example.get("row_flags", 0)
                else:
                    position, example = self._filler(bucket)
                    ids[place], flags[place] = FILLER, made
                try:
                    canvas.write(place, example)
                except Exception as error:
                    raise self._naming(position, error) from error
        batch = canvas.finish()
        batch["record_id"] = np.array(ids, np.int32)
        batch["example_mask"] = batch["record_id"] != FILLER
        batch["row_flags"] = np.array(flags, np.uint8)
        return batch

    def _example(
        self, bucket: int, position: int, record: Example, turn: tuple[int, int] | None, repeat: int
    ) -> Example:
        key = at(*turn) if turn else at(derive(0, record["id"]), repeat)
        widths = self._plan.buckets[bucket].widths
        row = _Row(position, Random(key), widths, self._reader, turn, self._on_damage)
        example = self._plan.spec.example(dict(record), row)
        if row.flags:
            example = example | {"row_flags": example.get("row_flags", 0) | row.flags}
        return example

    def _filler(self, bucket: int) -> tuple[int, Example]:
        """A real example, the same on every host. Rows of zeros give NaN in most models."""
        if bucket not in self._spare:
            for position in self._filler_candidates(bucket):
                try:
                    example = self._example(bucket, position, self._reader.read(position), None, 0)
                    break
                except DamageError as error:
                    cause = error
            else:
                raise DamageError(
                    "No record that fits a bucket can be read, so there is nothing to make filler "
                    f"from. {cause}"
                )
            fields = self._plan.spec.fields.items()
            fixed = {str(f.source or key): f.filler for key, f in fields if f.filler is not None}
            self._spare[bucket] = position, example | fixed
        return self._spare[bucket]

    def _filler_candidates(self, bucket: int) -> Iterator[int]:
        """The bucket's own records, and then any others that fit it."""
        plan = self._plan
        yield from map(int, plan.schedule.decks[bucket].members)
        others = (plan.bucket_of >= 0) & (plan.bucket_of != bucket)
        fitting = fits(plan.buckets[bucket], needed_widths(plan.spec, others))
        yield from map(int, np.flatnonzero(others)[fitting])

    def _on_damage(self, error: DamageError, outcome: str) -> None:
        """Raises the error, or with `on_error="mask"` logs it once."""
        if not self._mask_damage:
            raise error
        if str(error) not in self._logged:
            self._logged.add(str(error))
            log.warning("%s %s", outcome, error)

    def _naming(self, position: int, error: Exception) -> Error:
        """An error that names the record. Grain would take a StopIteration for the stream's end."""
        name = self._plan.corpus._id(position)
        where = f"{type(self._plan.recipe).__name__} failed on record {position} ({name!r})"
        if isinstance(error, Error):
            return type(error)(f"{where}: {error}")
        return Error(f"{where}: {error!r}")
