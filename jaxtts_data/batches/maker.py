"""Making the rows of a batch from the records that the plan gives them."""

import functools
import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, DamageError, Error
from jaxtts_data.base.wording import log
from jaxtts_data.batches.planner import Plan
from jaxtts_data.batches.sizes import needed_widths
from jaxtts_data.batches.slots import Reader, SlotRows, Slots
from jaxtts_data.corpus.corpus import view_of
from jaxtts_data.plan.buckets import Bucket, fits, round_up
from jaxtts_data.plan.randomness import at, derive
from jaxtts_data.plan.schedule import FILLER
from jaxtts_data.plan.templates import SEGMENTS
from jaxtts_data.spec import RowFlag
from jaxtts_data.spec.padding import Canvas, Layout

Batch = dict[str, Array]
Leaves = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]
"""The shape of one row, and the dtype, of each array of a batch."""

_ROW_LEAVES = {"record_id": np.int32, "example_mask": np.bool_, "row_flags": np.uint8}
_MOST_SPARE = 3
_MOST_TRACKED = 16
# JAX takes an array without copying it if it is aligned to this.
_ALIGNMENT = 64


class BatchMaker:
    """Reads the records of a step's slots, and pads their examples. Threads can share it."""

    def __init__(self, plan: Plan, mask_damage: bool, compact: bool) -> None:
        fields = {**plan.spec.fields, **(plan.spec.compact_fields if compact else {})}
        self._layouts = [Layout(fields, bucket.widths, compact) for bucket in plan.buckets]
        self.has_large_arrays = any(column.is_large for column in self._layouts[-1].columns)
        self.sequence_axes = self._layouts[-1].sequence_axes
        self._plan, self._mask_damage = plan, mask_damage
        self._reader = Reader(plan.corpus, plan.spec)
        self._filler_records: dict[int, int] = {}
        self._logged: set[str] = set()
        self._recycler = _Recycler(
            {
                key: max(
                    plan.rows(n) * made.recycled_bytes.get(key, 0)
                    for n, made in enumerate(self._layouts)
                )
                for key in fields
            }
        )

    def leaves(self, bucket: int) -> Leaves:
        own = self._layouts[bucket].leaves
        return own | {key: ((), np.dtype(dtype)) for key, dtype in _ROW_LEAVES.items()}

    def make(self, slots: Slots) -> Batch:
        if slots.records.count(FILLER) > 1:
            return self._make_with_one_filler(slots)
        try:
            return self._make(slots)
        except Exception as error:
            if isinstance(error, CorpusError) and not isinstance(error, DamageError):
                raise  # The storage is out of reach, which is no record's fault.
            # Making the rows one by one finds the record to name, or to mask.
            rows = [self._make_row(slots.take([n])) for n in range(len(slots.rows))]
            if not isinstance(error, DamageError):
                raise Error(f"{type(self._plan.recipe).__name__} failed: {error!r}") from error
        return {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}

    def _make_with_one_filler(self, slots: Slots) -> Batch:
        """Filler rows are all alike, and from an object store each would be a request."""
        real = [place for place, record in enumerate(slots.records) if record != FILLER]
        made = self.make(slots.take([*real, slots.records.index(FILLER)]))
        sources = np.full(len(slots.records), len(real))
        sources[real] = np.arange(len(real))
        return {key: array[sources] for key, array in made.items()}

    def _make(self, slots: Slots, on_damage: Callable[[DamageError], None] | None = None) -> Batch:
        plan, ids = self._plan, np.array(slots.records, np.int32)
        rows = SlotRows(plan, self._reader, self._with_filler_and_keys(slots), on_damage)
        allocate = functools.partial(self._recycler, len(ids) / plan.rows(slots.bucket))
        canvas = Canvas(self._layouts[slots.bucket], len(ids), allocate)
        canvas.write(plan.example.make(rows))
        flags = rows.flags | canvas.flags
        for place in np.flatnonzero(ids == FILLER).tolist() if FILLER in slots.records else ():
            canvas.write_filler_values(place)
            flags[place] = RowFlag.FILLER
        return canvas.finish() | {
            "record_id": ids,
            "example_mask": ids != FILLER,
            "row_flags": flags,
        }

    def _make_row(self, slot: Slots) -> Batch:
        """A batch of one row. With `on_error="mask"`, damage costs it as little as possible."""
        try:
            return self._make_with_stand_ins(slot)
        except DamageError as error:
            if not self._mask_damage or slot.records == [FILLER]:
                raise error from None
            self._log_once("A row was replaced by filler.", error)
        except Exception as error:
            raise self._error_naming_record(slot, error) from error
        filler = self._make_with_stand_ins(slot._replace(records=[FILLER]))
        filler["row_flags"] |= RowFlag.UNREADABLE.value
        return filler

    def _make_with_stand_ins(self, slot: Slots) -> Batch:
        """If damage is masked, a second try lets the recipe do without a damaged prompt clip."""
        try:
            return self._make(slot)
        except DamageError:
            if not self._mask_damage:
                raise
        outcome = "A row goes without a record that it would have drawn on."
        return self._make(slot, functools.partial(self._log_once, outcome))

    def _with_filler_and_keys(self, slots: Slots) -> Slots:
        """The slots with a record in the place of `FILLER`, and a key for each."""
        if FILLER not in slots.records and None not in slots.numbers:
            return slots
        records, numbers, keys = list(slots.records), list(slots.numbers), slots.keys.copy()
        for place, row in enumerate(slots.rows):
            if records[place] == FILLER:
                records[place], numbers[place], row = self._filler_record(slots.bucket), None, 0
            if numbers[place] is None:
                id = view_of(self._plan.corpus).cell("id", records[place])
                keys[place] = at(derive(0, id), row % self._plan.spec.examples_per_record)
        return Slots(slots.bucket, records, slots.rows, numbers, keys)

    def _filler_record(self, bucket: int) -> int:
        """Filler is a real example, the same on every host: zeros give NaN in most models."""
        if bucket not in self._filler_records:
            for position in self._filler_candidates(bucket):
                try:
                    key = np.zeros(1, np.uint64)
                    self._make_with_stand_ins(Slots(bucket, [position], [0], [None], key))
                    break
                except DamageError as error:
                    cause = error
            else:
                raise DamageError(
                    "No record that fits a bucket can be read, so there is nothing to make filler "
                    f"from. {cause}"
                )
            self._filler_records[bucket] = position
        return self._filler_records[bucket]

    def _filler_candidates(self, bucket: int) -> Iterator[int]:
        """The bucket's own records, and then any others that fit it."""
        plan = self._plan
        others = plan.bucket_of >= 0
        if plan.templates is None:  # A packed stream's records belong to none of these buckets.
            yield from map(int, plan.members(bucket))
            others &= plan.bucket_of != bucket
        fitting = fits(plan.buckets[bucket], needed_widths(plan.spec, others))
        yield from map(int, np.flatnonzero(others)[fitting])

    def _log_once(self, outcome: str, error: DamageError) -> None:
        # A file that is lost as a whole fails all of its records, and is logged for the first.
        key = getattr(error, "lost_file", "") or str(error)
        if key not in self._logged:
            self._logged.add(key)
            log.warning("%s %s", outcome, error)

    def _error_naming_record(self, slot: Slots, error: Exception) -> Error:
        """An error that names the record. Grain would take a StopIteration for the stream's end."""
        (position,) = slot.records
        if position == FILLER:
            position = self._filler_records.get(
                slot.bucket, next(self._filler_candidates(slot.bucket))
            )
        name = view_of(self._plan.corpus).cell("id", position)
        where = f"{type(self._plan.recipe).__name__} failed on record {position} ({name!r})"
        if isinstance(error, Error):
            return type(error)(f"{where}: {error}")
        return Error(f"{where}: {error!r}")


class _Recycler:
    """Hands out memory for batches, with any contents. Threads can share it.

    A fresh array of many megabytes costs a page fault and a clearing for every page, which is more
    than filling it costs.

    A block comes back when the last view of its array is gone. NumPy's views, JAX's transfers and
    torch's tensors all hold a reference for as long as they need the bytes.

    Args:
        sizes: For each name, the most bytes that a whole batch needs, so that buckets share blocks.
    """

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._lent: dict[str, deque[tuple[weakref.ref[Array], Array]]] = {
            name: deque(maxlen=_MOST_TRACKED) for name in sizes
        }
        self._lock = threading.Lock()

    def __call__(
        self, share: float, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Array:
        """An array for the `share` of a batch's rows that this host holds."""
        count = math.prod(shape)
        with self._lock:
            lent = self._lent[name]
            free = [place for place, (root, _) in enumerate(lent) if root() is None]
            block = lent[free[-1]][1] if free else np.empty(0, np.uint8)
            # Take the newest, keep a few spare, and let go of the rest.
            for place in reversed(free[: -1 - _MOST_SPARE] + free[-1:]):
                del lent[place]
        if len(block) < count * dtype.itemsize + _ALIGNMENT:
            block = np.empty(math.ceil(self._sizes[name] * share) + _ALIGNMENT, np.uint8)
        # Through a memory view, so that NumPy makes this array the base of all views, not `block`.
        root = np.frombuffer(block.data, dtype, count, -block.ctypes.data % _ALIGNMENT)
        # No callback: Python drops a Ctrl-C that arrives during one.
        with self._lock:
            lent.append((weakref.ref(root), block))
        return root.reshape(shape)


def one_example_a_row(plan: Plan, shapes: int = 1) -> Plan:
    """A packed plan, with buckets in which each example has a row of its own.

    The last holds any example, and each before it is half as wide on the main axis.
    """
    assert plan.templates is not None
    longest, (bucket,) = plan.templates.longest, plan.buckets
    main, buckets = next(iter(plan.spec.axes)), []
    for halvings in reversed(range(shapes)):
        needs = longest | {main: longest[main] >> halvings}
        widths = {
            name: axis.width or int(round_up(np.array(needs[name]), axis.multiple))
            for name, axis in plan.spec.axes.items()
        }
        buckets.append(Bucket(bucket.rows * bucket.widths[SEGMENTS] << halvings, widths))
    return replace(plan, buckets=buckets)
