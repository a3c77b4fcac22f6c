"""Making the rows of a batch from the records that the plan gives them."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import DamageError, Error
from jaxtts_data.base.flags import RowFlag
from jaxtts_data.base.wording import log
from jaxtts_data.corpus.corpus import Corpus
from jaxtts_data.files.overlap import overlapped
from jaxtts_data.plan.buckets import fits
from jaxtts_data.plan.hashing import Random, at, derive
from jaxtts_data.plan.passes import Passes
from jaxtts_data.plan.schedule import FILLER
from jaxtts_data.spec.contract import Example
from jaxtts_data.stream.memory import Recycler
from jaxtts_data.stream.planning import Plan
from jaxtts_data.stream.reading import Reader
from jaxtts_data.stream.sizing import needed_widths
from jaxtts_data.stream.slots import Slot, Step
from jaxtts_data.transforms.pad import Canvas, Layout

Batch = dict[str, Array]
ROW_LEAVES = {"record_id": np.int32, "example_mask": np.bool_, "row_flags": np.uint8}


@dataclass(slots=True)
class _Row:
    """See `spec.Row`.

    Attributes:
        number: The row's number in the whole stream, or None if its draws go by its record's id.
    """

    position: int
    random: Random
    widths: Mapping[str, int]
    number: int | None
    maker: "BatchMaker"
    flags: int = 0

    def read(self, position: int, corpus: Corpus | None = None) -> Example:
        return self.maker.reader.read(position, corpus)

    def try_read(self, position: int, corpus: Corpus | None = None) -> Example | None:
        try:
            return self.read(position, corpus)
        except DamageError as error:
            self.maker.on_damage(error, "A row goes without a record that it would have drawn on.")
            self.flags |= RowFlag.STAND_IN
            return None

    def pick(self, stream: str, size: int) -> int:
        if self.number is None:
            return self.random.integers(size)
        key = derive(derive(self.maker.seed, "examples"), stream)
        return Passes(key, size).draw(self.number)


class BatchMaker:
    """Reads the records of a step's slots, and pads their examples. Threads can share it."""

    def __init__(self, plan: Plan, mask_damage: bool, compact: bool) -> None:
        self.seed, self.reader = plan.seed, Reader(plan.corpus, plan.spec)
        self.layouts = [Layout(plan.spec.fields, b.widths, compact) for b in plan.buckets]
        self._plan, self._mask_damage = plan, mask_damage
        self._filler: dict[int, tuple[int, Example]] = {}
        self._logged: set[str] = set()
        self._recycler = Recycler(
            {
                key: max(
                    plan.rows(n) * made.large.get(key, 0) for n, made in enumerate(self.layouts)
                )
                for key in plan.spec.fields
            }
        )

    def make(self, step: Step) -> Batch:
        plan, repeats = self._plan, self._plan.spec.examples_per_record
        # Adjacent slots that the recipe fills from one read of a record.
        reads = [list(g) for _, g in itertools.groupby(step.slots, lambda s: s.row // repeats)]
        examples = functools.partial(self._examples, step)
        made = overlapped(examples, reads, plan.corpus.view.reads_at_once)
        allocate = functools.partial(self._recycler, len(step.slots) / plan.rows(step.bucket))
        canvas = Canvas(self.layouts[step.bucket], len(step.slots), allocate)
        ids, flags = [], []
        for place, (position, example) in enumerate(itertools.chain.from_iterable(made)):
            flags.append(example.get("row_flags", 0))
            ids.append(FILLER if flags[-1] & RowFlag.FILLER.value else position)
            try:
                canvas.write(place, example)
            except Exception as error:
                raise self._naming(position, error) from error
        batch = canvas.finish()
        batch["record_id"] = np.array(ids, np.int32)
        batch["example_mask"] = batch["record_id"] != FILLER
        batch["row_flags"] = np.array(flags, np.uint8)
        return batch

    def _examples(self, step: Step, slots: list[Slot]) -> list[tuple[int, Example]]:
        """For each of the slots that share a record: what fills it, and that one's position."""
        position, flags = slots[0].record, RowFlag.FILLER
        if position != FILLER:
            try:
                record = self.reader.read(position)
                return [(position, self._example(step, slot, record)) for slot in slots]
            except DamageError as error:
                self.on_damage(error, "A row was replaced by filler.")
                flags |= RowFlag.UNREADABLE
            except Exception as error:
                raise self._naming(position, error) from error
        position, filler = self._make_filler(step)
        return [(position, filler | {"row_flags": flags})] * len(slots)

    def _example(self, step: Step, slot: Slot, record: Example) -> Example:
        spec, widths = self._plan.spec, self._plan.buckets[step.bucket].widths
        if slot.key is None:
            key, number = at(derive(0, record["id"]), slot.row % spec.examples_per_record), None
        else:
            key, number = slot.key, step.earlier_rows + slot.row
        row = _Row(slot.record, Random(key), widths, number, self)
        example = spec.example(dict(record), row)
        if row.flags:
            example = example | {"row_flags": example.get("row_flags", 0) | row.flags}
        return example

    def _make_filler(self, step: Step) -> tuple[int, Example]:
        """A real example, the same on every host. Rows of zeros give NaN in most models."""
        if step.bucket not in self._filler:
            for position in self._filler_candidates(step.bucket):
                try:
                    record = self.reader.read(position)
                    example = self._example(step, Slot(position, 0, None), record)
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
            self._filler[step.bucket] = position, example | fixed
        return self._filler[step.bucket]

    def _filler_candidates(self, bucket: int) -> Iterator[int]:
        """The bucket's own records, and then any others that fit it."""
        plan = self._plan
        yield from map(int, plan.schedule.decks[bucket].members)
        others = (plan.bucket_of >= 0) & (plan.bucket_of != bucket)
        fitting = fits(plan.buckets[bucket], needed_widths(plan.spec, others))
        yield from map(int, np.flatnonzero(others)[fitting])

    def on_damage(self, error: DamageError, outcome: str) -> None:
        """Raises the error, or with `on_error="mask"` logs it once."""
        if not self._mask_damage:
            raise error
        if str(error) not in self._logged:
            self._logged.add(str(error))
            log.warning("%s %s", outcome, error)

    def _naming(self, position: int, error: Exception) -> Error:
        """An error that names the record. Grain would take a StopIteration for the stream's end."""
        name = self._plan.corpus.view.cell("id", position)
        where = f"{type(self._plan.recipe).__name__} failed on record {position} ({name!r})"
        if isinstance(error, Error):
            return type(error)(f"{where}: {error}")
        return Error(f"{where}: {error!r}")
