"""Reading records, and making the rows of a batch from them."""

import itertools
import logging
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jaxtts_data.audio import Array, to_float
from jaxtts_data.errors import DamageError, Error
from jaxtts_data.flags import RowFlag
from jaxtts_data.plan.hashing import Random, at, derive
from jaxtts_data.plan.passes import Passes
from jaxtts_data.plan.schedule import FILLER
from jaxtts_data.recipes.spec import Example, Spec
from jaxtts_data.store.corpus import Corpus
from jaxtts_data.stream.planning import Plan
from jaxtts_data.transforms.audio import Resample
from jaxtts_data.transforms.pad import Layout

_log = logging.getLogger("jaxtts_data")

Batch = dict[str, Array]
ROW_LEAVES = {"record_id": np.int32, "example_mask": np.bool_, "row_flags": np.uint8}


class _Reader:
    """Gives records in the form that a recipe asked for, and keeps some if it asked for that."""

    def __init__(self, corpus: Corpus, spec: Spec) -> None:
        self._corpus, self._spec = corpus, spec
        self._arrays = frozenset(spec.arrays)
        self._resample = Resample(spec.sample_rate) if spec.sample_rate else None
        # A full cache takes no more. Under a reshuffle, evicting would gain nothing.
        self._cache: dict[int, Example] = {}
        self._room = spec.cache_bytes
        self._lock = threading.Lock()

    def read(self, position: int, corpus: Corpus | None = None) -> Example:
        if corpus is None and (cached := self._cache.get(position)):
            return dict(cached)
        record = (self._corpus if corpus is None else corpus)._read(position, self._arrays)
        if "audio" in record:
            if self._resample:
                record = self._resample.map(record)
            if not self._spec.pcm:
                record["audio"] = to_float(record["audio"])
        if self._spec.prepare:
            record = self._spec.prepare(record)
        if corpus is None and self._room > 0:
            self._keep(position, record)
        return record

    def _keep(self, position: int, record: Example) -> None:
        arrays = [value for value in record.values() if isinstance(value, np.ndarray)]
        size = 1024 + sum(_bytes_held(array) for array in arrays)
        with self._lock:
            if size <= self._room and position not in self._cache:
                for array in arrays:
                    array.flags.writeable = False
                self._cache[position] = dict(record)
                self._room -= size


def _bytes_held(array: Array) -> int:
    """The size of the memory that an array keeps alive, which is more than its own for a view."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return len(array.base) if isinstance(array.base, bytes) else array.nbytes


@dataclass(slots=True)
class _Row:
    """See `recipes.spec.Row`. `turn` is a key and the row's number in the stream, in training."""

    position: int
    random: Random
    widths: Mapping[str, int]
    reader: _Reader
    turn: tuple[int, int] | None

    def read(self, position: int, corpus: Corpus | None = None) -> Example:
        return self.reader.read(position, corpus)

    def pick(self, stream: str, size: int) -> int:
        if self.turn is None:
            return self.random.integers(size)
        key, number = self.turn
        return Passes(derive(key, stream), size).draw(number)


class Filler:
    """Fills batches for a plan. Threads can share it."""

    def __init__(self, plan: Plan, mask_damage: bool) -> None:
        self._plan = plan
        self._mask_damage = mask_damage
        self._reader = _Reader(plan.corpus, plan.spec)
        self._key = derive(plan.seed, "examples")
        self._spare: dict[int, Example] = {}
        self._logged: set[str] = set()
        self.layouts = [Layout(plan.spec.fields, bucket.widths) for bucket in plan.buckets]

    def fill(self, step: int, bucket: int, rows: Sequence[int], records: Sequence[int]) -> Batch:
        """Makes some rows of a step's batch, given the record that each holds."""
        plan, layout = self._plan, self.layouts[bucket]
        batch = layout.allocate(len(rows))
        ids, flags = list(records), [0] * len(rows)
        repeats = plan.spec.examples_per_record
        first = plan.schedule.rows_before(step) * repeats
        read_for, record = None, {}
        for place, (row, position) in enumerate(zip(rows, records, strict=True)):
            try:
                if position == FILLER:
                    example, flags[place] = None, RowFlag.FILLER
                else:
                    if read_for != row // repeats:
                        record, read_for = self._reader.read(position), row // repeats
                    turn = (self._key, first + row) if plan.train else None
                    example = self._example(bucket, position, record, turn, row % repeats)
                    flags[place] = example.get("row_flags", 0)
                    layout.write(batch, place, example)
            except DamageError as error:
                if not self._mask_damage:
                    raise
                self._log_once(error)
                example, flags[place] = None, RowFlag.FILLER | RowFlag.UNREADABLE
            except Exception as error:
                raise self._naming(position, error) from error
            if example is None:
                layout.write(batch, place, self._filler(bucket))
                ids[place] = FILLER
        batch["record_id"] = np.array(ids, np.int32)
        batch["example_mask"] = batch["record_id"] != FILLER
        batch["row_flags"] = np.array(flags, np.uint8)
        return batch

    def _example(
        self, bucket: int, position: int, record: Example, turn: tuple[int, int] | None, repeat: int
    ) -> Example:
        key = at(*turn) if turn else at(derive(0, record["id"]), repeat)
        row = _Row(position, Random(key), self._plan.buckets[bucket].widths, self._reader, turn)
        return self._plan.spec.example(dict(record), row)

    def _filler(self, bucket: int) -> Example:
        """A real example, the same on every host. Rows of zeros give NaN in most models."""
        if bucket not in self._spare:
            members = self._plan.schedule.decks[bucket].members
            for tried, position in zip(itertools.count(1), map(int, members)):
                try:
                    example = self._example(bucket, position, self._reader.read(position), None, 0)
                    break
                except DamageError as error:
                    if tried == len(members):
                        raise DamageError(
                            f"None of the {tried:,} records of a bucket can be read, so there is "
                            f"nothing to make filler from. {error}"
                        ) from None
            fields = self._plan.spec.fields.items()
            fixed = {f.source or key: f.filler for key, f in fields if f.filler is not None}
            self._spare[bucket] = example | fixed
        return self._spare[bucket]

    def _log_once(self, error: DamageError) -> None:
        if str(error) not in self._logged:
            self._logged.add(str(error))
            _log.warning("A row was replaced by filler. %s", error)

    def _naming(self, position: int, error: Exception) -> Error:
        """An error that names the record. Grain would take a StopIteration for the stream's end."""
        name = self._plan.corpus._id(position)
        where = f"{type(self._plan.recipe).__name__} failed on record {position} ({name!r})"
        if isinstance(error, Error):
            return type(error)(f"{where}: {error}")
        return Error(f"{where}: {error!r}")
