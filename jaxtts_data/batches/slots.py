"""Slots, and the records behind them, as the `Rows` that a recipe's `example` is given."""

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array, to_float
from jaxtts_data.base.errors import DamageError, InputError
from jaxtts_data.batches.planner import Plan
from jaxtts_data.corpus.corpus import Corpus, view_of
from jaxtts_data.corpus.measurements import Measurements
from jaxtts_data.corpus.view import View
from jaxtts_data.plan.randomness import Random, Randoms, derive
from jaxtts_data.plan.schedule import FILLER, Passes
from jaxtts_data.spec import Example, Row, RowFlag, Spans, Spec
from jaxtts_data.storage.location import overlapped
from jaxtts_data.transforms import MeasuringMap, Resample


class Slots(NamedTuple):
    """The places of the examples in a batch, or in this host's part of it.

    Attributes:
        bucket: The number of the batch's shape.
        records: For each slot, the position of its record in the corpus, or `FILLER`.
        rows: Its row in the whole batch.
        numbers: Its row's number in the whole stream. None in evaluation, where a slot's draws go
            by its record's id.
        keys: What seeds its draws, as uint64. Without a number it is 0, until the maker of the
            batch hashes the record's id.
        places: If rows are packed, an array of (rows, segments) that is True where a slot is.
            There are no slots of filler then, and `numbers` count examples.
    """

    bucket: int
    records: list[int]
    rows: list[int]
    numbers: list[int | None]
    keys: Array
    places: Array | None = None

    @property
    def record_ids(self) -> Array:
        if self.places is None:
            return np.array(self.records, np.int32)
        ids = np.full(self.places.shape, FILLER, np.int32)
        ids[self.places] = self.records
        return ids

    def take(self, some: Sequence[int]) -> "Slots":
        """Some of the slots, each as a row of its own."""
        return Slots(
            self.bucket,
            [self.records[n] for n in some],
            [self.rows[n] for n in some],
            [self.numbers[n] for n in some],
            self.keys.take(some),
        )


class SlotRows:
    """`spec.Rows` for slots that all have a record and a key.

    Args:
        on_damage: Is told of a damaged record that a row can do without. By default that raises.

    Attributes:
        flags: The `RowFlag`s that each row has earned here.
    """

    def __init__(
        self,
        plan: Plan,
        reader: "Reader",
        slots: Slots,
        on_damage: Callable[[DamageError], None] | None = None,
    ) -> None:
        self._plan, self._reader, self._slots, self._on_damage = plan, reader, slots, on_damage
        self.positions, self.random = np.array(slots.records), Randoms(slots.keys)
        self.widths: Mapping[str, int] = plan.buckets[slots.bucket].widths
        self.flags = np.zeros(len(slots.records), np.uint8)
        self._own: list[Example] = []

    def room(self) -> list[Mapping[str, int]]:
        if self._plan.templates is None:
            return [self.widths] * len(self.flags)
        axes = self._plan.spec.axes.items()
        return [
            {name: axis.width or int(axis.lengths[position]) for name, axis in axes}
            for position in self._slots.records
        ]

    def spans(self, name: str = "audio") -> Spans:
        self._check_listed(name)
        if self._reader.reads_parts():
            return self._reader.spans(name, self._slots.records)
        return Spans.whole([record[name] for record in self._records()])

    def arrays(self) -> list[Example]:
        return [dict(record) for record in self._records()]

    def other_arrays(self, positions: Array, corpus: Corpus | None = None) -> list[Example | None]:
        def read(row: int) -> Example | None:
            return self.try_read(row, int(positions[row]), corpus) if positions[row] >= 0 else None

        return list(overlapped(read, range(len(positions)), self._reader.reads_at_once(corpus)))

    def others(
        self, positions: Array, corpus: Corpus | None = None, name: str = "audio"
    ) -> tuple[Spans, Array]:
        self._check_listed(name)
        positions = np.asarray(positions)
        # Damage that is to be masked must be met now, and not when the spans are read.
        if self._reader.reads_parts(corpus) and not self._on_damage:
            if not (found := positions >= 0).any():
                return self.spans(name), found
            filled = np.where(found, positions, positions.max())  # `where` replaces these.
            others = self._reader.spans(name, filled.tolist(), corpus)
        else:
            records = self.other_arrays(positions, corpus)
            found = np.array([record is not None for record in records])
            others = Spans.whole(
                [np.empty(0) if record is None else record[name] for record in records]
            )
        return others if found.all() else others.where(found, self.spans(name)), found

    def pick(self, stream: str, size: int) -> Array:
        if None in self._slots.numbers:
            return np.array([self.pick_one(row, stream, size) for row in range(len(self.flags))])
        draw = self._passes(stream, size).draw
        in_a_run = self._plan.templates is None  # Packed examples' numbers lie far apart.
        return np.array([draw(number or 0, ahead=in_a_run) for number in self._slots.numbers])

    def pick_one(self, row: int, stream: str, size: int) -> int:
        if (number := self._slots.numbers[row]) is None:
            return self.random.each()[row].integers(size)
        return self._passes(stream, size).draw(number)

    def try_read(self, row: int, position: int, corpus: Corpus | None) -> Example | None:
        try:
            return self._reader.read(position, corpus)
        except DamageError as error:
            if not self._on_damage:
                raise
            self._on_damage(error)
            self.flags[row] |= RowFlag.STAND_IN.value
            return None

    def each(self, example: Callable[[Example, Row], Example]) -> Iterator[Example]:
        slots, randoms, room = self._slots, self.random.each(), self.room()

        def from_one_read(rows: list[int]) -> list[Example]:
            position = slots.records[rows[0]]
            record = self._reader.read(position)
            made = (_Row(position, randoms[n], room[n], n, self, self._reader) for n in rows)
            return [example(dict(record), row) for row in made]

        groups = itertools.groupby(range(len(randoms)), slots.records.__getitem__)
        reads = [list(rows) for _, rows in groups]
        return itertools.chain.from_iterable(
            overlapped(from_one_read, reads, self._reader.reads_at_once())
        )

    def _records(self) -> list[Example]:
        """The rows' own records, each read once however many rows it fills."""
        if self._own:
            return self._own
        positions = list(dict.fromkeys(self._slots.records))
        read = overlapped(
            lambda n: self._reader.read(n, labels=False), positions, self._reader.reads_at_once()
        )
        records = dict(zip(positions, read, strict=True))
        self._own = [records[position] for position in self._slots.records]
        return self._own

    def _check_listed(self, name: str) -> None:
        """An unlisted array would be found in some corpora, and not in those read whole."""
        if name not in (listed := self._plan.spec.arrays):
            raise InputError(f"{name!r} is not in Spec.arrays, which has {list(listed)}. Add it.")

    def _passes(self, stream: str, size: int) -> Passes:
        return Passes(derive(derive(self._plan.seed, "examples"), stream), size)


@dataclass(slots=True)
class _Row:
    """`spec.Row` for one of some rows, which is at `place` among them."""

    position: int
    random: Random
    widths: Mapping[str, int]
    place: int
    rows: SlotRows
    reader: "Reader"

    def read(self, position: int, corpus: Corpus | None = None) -> Example:
        return self.reader.read(position, corpus)

    def try_read(self, position: int, corpus: Corpus | None = None) -> Example | None:
        return self.rows.try_read(self.place, position, corpus)

    def pick(self, stream: str, size: int) -> int:
        return self.rows.pick_one(self.place, stream, size)


class Reader:
    """Gives a recipe its records, resampled and prepared: whole, or as spans that are unread."""

    def __init__(self, corpus: Corpus, spec: Spec) -> None:
        self._corpus, self._spec = corpus, spec
        self._arrays = frozenset(spec.arrays)
        self._resample = Resample(spec.sample_rate) if spec.sample_rate else None
        # A full cache takes no more. Under a reshuffle, evicting would gain nothing.
        self._cache: dict[int, Example] = {}
        self._room = spec.cache_bytes
        self._lock = threading.Lock()
        self._keeps_all = self._room > 0 and 2 * int(corpus.lengths().sum()) <= self._room
        steps = spec.prepare if isinstance(spec.prepare, Sequence) and spec.sample_rate else ()
        self._measuring = steps if all(isinstance(step, MeasuringMap) for step in steps) else ()

    def reads_parts(self, corpus: Corpus | None = None) -> bool:
        """Whether `spans` can give what the recipe would find in whole records, and is quicker."""
        view, is_own = self._view(corpus), corpus is None
        if (is_own and self._keeps_all) or self._resamples(view):
            return False
        if self._spec.prepare and not (is_own and self._measuring):
            return False
        # Where each read is a slow request, it is better to make one for all of a record's arrays,
        # unless records are long.
        return view.reads_at_once == 1 or len(self._arrays) == 1 or view.has_long_records

    def reads_at_once(self, corpus: Corpus | None = None) -> int:
        return self._view(corpus).reads_at_once_now()

    def spans(self, name: str, positions: list[int], corpus: Corpus | None = None) -> Spans:
        """One array of some records, unread. It needs `reads_parts`."""
        view, at_once = self._view(corpus), self.reads_at_once(corpus)
        # Finding an array is a request too, the first time that its shard is used.
        arrays = list(overlapped(lambda position: view.find(position, name), positions, at_once))
        spans = Spans.whole(arrays, at_once)
        if name != "audio":
            return spans
        spans = spans if self._spec.pcm else spans.map(_as_float)
        return self._prepared(spans, positions) if self._measuring else spans

    def _prepared(self, audio: Spans, positions: list[int]) -> Spans:
        """The spans after the steps of `prepare`. A clip is read whole only the first time."""
        *earlier, last = self._measuring

        def measure(row: int) -> list[float]:
            record, line = {"audio": audio.read_row(row), "sample_rate": self._spec.sample_rate}, []
            for step in earlier:
                line += (numbers := step.measure(record))
                record = step.given(record, numbers)
            return [*line, *last.measure(record)]

        lines = self._measurements.of(positions, measure)
        for step in self._measuring:
            audio, lines = step.on_spans(audio, lines[:, : step.numbers]), lines[:, step.numbers :]
        return audio

    @cached_property
    def _measurements(self) -> Measurements:
        count = sum(step.numbers for step in self._measuring)
        return Measurements(view_of(self._corpus), [*map(repr, self._measuring)], count)

    def _view(self, corpus: Corpus | None) -> View:
        return view_of(self._corpus if corpus is None else corpus)

    def _resamples(self, view: View) -> bool:
        rate = self._spec.sample_rate
        return bool(rate and "audio" in self._arrays and view.sample_rates - {rate})

    def read(self, position: int, corpus: Corpus | None = None, labels: bool = True) -> Example:
        """A whole record. Without `labels` it may have its arrays alone, which is quicker."""
        if corpus is None and (cached := self._cache.get(position)):
            return dict(cached)
        view = self._view(corpus)
        folder, there = view.locate(position)
        if labels or self._spec.prepare or self._room or self._resamples(view):
            record = folder.read(there, self._arrays)
        else:
            record = folder.read_arrays(there, self._arrays)
        if "audio" in record:
            if self._resample and "sample_rate" in record:
                record = self._resample.map(record)
            if not self._spec.pcm:
                record["audio"] = to_float(record["audio"])
        record = self._spec.prepared(record)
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


def _as_float(samples: Array, row: int) -> Array:
    return to_float(samples)


def _bytes_held(array: Array) -> int:
    """The size of the memory that an array keeps alive, which is more than its own for a view."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.nbytes if array.base is None else memoryview(memoryview(array.base).obj).nbytes
