"""Making the rows of a batch from the records that the plan gives them."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, DamageError, Error, InputError
from jaxtts_data.base.wording import log
from jaxtts_data.batches.canvas import Canvas, Layout, Recycler
from jaxtts_data.batches.packed_axes import free_axes_read, packed_fields
from jaxtts_data.batches.planner import Plan
from jaxtts_data.batches.rows import Reader, SlotRows, Slots
from jaxtts_data.batches.sizes import needed_widths
from jaxtts_data.plan.buckets import Bucket, fits, round_up
from jaxtts_data.plan.randomness import at, derive
from jaxtts_data.plan.schedule import FILLER
from jaxtts_data.plan.templates import SEGMENTS
from jaxtts_data.spec import AllRows, RowFlag

Batch = dict[str, Array]
Leaves = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]
"""The shape of one row, and the dtype, of each array of a batch."""

_ROW_LEAVES = {"record_id": np.int32, "example_mask": np.bool_, "row_flags": np.uint8}


class BatchMaker:
    """Reads the records of a step's slots, and pads their examples. Threads can share it."""

    def __init__(self, plan: Plan, mask_damage: bool, compact: bool) -> None:
        self._layouts = [Layout(plan.spec.fields, b.widths, compact) for b in plan.buckets]
        self.has_large_arrays = bool(self._layouts[-1].recycled_bytes)
        self._plan, self._mask_damage = plan, mask_damage
        self._reader = Reader(plan.corpus, plan.spec)
        self._filler_records: dict[int, int] = {}
        self._logged: set[str] = set()
        self._recycler = Recycler(
            {
                key: max(
                    plan.rows(n) * made.recycled_bytes.get(key, 0)
                    for n, made in enumerate(self._layouts)
                )
                for key in plan.spec.fields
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
        if isinstance(plan.spec.example, AllRows):
            columns = plan.spec.example.make(rows)
            canvas.write_all(columns)
            flags = columns.get("row_flags", 0)
        else:
            flags = []
            for place, example in enumerate(rows.examples()):
                canvas.write(place, example)
                flags.append(example.get("row_flags", 0))
        rows.flags |= np.asarray(flags, np.uint8)
        for place in np.flatnonzero(ids == FILLER).tolist() if FILLER in slots.records else ():
            canvas.write_filler_values(place)
            rows.flags[place] = RowFlag.FILLER
        return canvas.finish() | {
            "record_id": ids,
            "example_mask": ids != FILLER,
            "row_flags": rows.flags,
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
                id = self._plan.corpus.view.cell("id", records[place])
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
        name = self._plan.corpus.view.cell("id", position)
        where = f"{type(self._plan.recipe).__name__} failed on record {position} ({name!r})"
        if isinstance(error, Error):
            return type(error)(f"{where}: {error}")
        return Error(f"{where}: {error!r}")


# With these, no large example is padded to much more than twice its length on the way.
_PADDED_SHAPES = 7


class _Joined(NamedTuple):
    """An array whose examples go end to end along `axis`, which does not count the batch's."""

    field: str
    axis: int
    width: int


class _Group(NamedTuple):
    """Some of a batch's examples, as an ordinary batch, and which of its slots they are."""

    numbers: Array
    made: Batch


class PackedMaker:
    """Makes the batch for a packed step's slots. It has the interface of `BatchMaker`."""

    def __init__(self, plan: Plan, mask_damage: bool) -> None:
        self._plan, widths = plan, plan.buckets[0].widths
        self._segments, self._packed = widths[SEGMENTS], packed_fields(plan.spec)
        self._joined: dict[str, _Joined] = {}
        # What an array holds where there is no example, if that is not 0.
        self._empty: dict[str, Any] = {"record_id": FILLER, "row_flags": RowFlag.FILLER.value}
        self._fields = dict(plan.spec.fields)
        for key, field in plan.spec.fields.items():
            packed = key in self._packed
            self._empty[key] = field.pad if packed or field.filler is None else field.filler
            if packed:
                width = widths[self._packed[key]]
                self._joined[key] = _Joined(key, field.axis, width)
                self._joined |= {field.mask: _Joined(key, 0, width)} if field.mask else {}
                if not field.batched:
                    self._fields[key] = replace(field, lengths=field.lengths or f"length of {key}")
        examples = one_example_a_row(plan, _PADDED_SHAPES)
        self._edges = [next(iter(bucket.widths.values())) for bucket in examples.buckets]
        spec = replace(plan.spec, fields=self._fields)
        self._examples = BatchMaker(replace(examples, spec=spec), mask_damage, compact=False)
        self.has_large_arrays = self._examples.has_large_arrays
        self._leaves = self._packed_leaves(BatchMaker(examples, False, compact=False).leaves(0))

    def leaves(self, bucket: int) -> Leaves:
        return self._leaves

    def make(self, slots: Slots) -> Batch:
        places = slots.places
        assert places is not None
        batch = {
            key: _full((len(places), *shape), self._empty.get(key, 0), dtype)
            for key, (shape, dtype) in self._leaves.items()
        }
        if not slots.records:
            return batch
        groups = self._groups(slots._replace(places=None))
        self._write_by_segment(batch, groups, places)
        self._write_end_to_end(batch, groups, places)
        return batch

    def _write_by_segment(self, batch: Batch, groups: list[_Group], places: Array) -> None:
        """Fills the arrays of shape (rows, segments, ...)."""
        rows, segments = np.nonzero(places)
        for group in groups:
            # With on_error="mask" a damaged record has become filler. Here its place stays empty.
            made, sound = group.made, group.made["example_mask"]
            at = rows[group.numbers], segments[group.numbers]
            for key in batch.keys() & made.keys() - self._joined.keys():
                batch[key][at[0][sound], at[1][sound]] = (
                    made[key] if sound.all() else made[key][sound]
                )
            batch["row_flags"][at] = made["row_flags"]

    def _write_end_to_end(self, batch: Batch, groups: list[_Group], places: Array) -> None:
        """Fills the packed arrays, and their segment ids and positions."""
        rows, segments = np.nonzero(places)
        numbered = {}
        for key, (field, axis, width) in self._joined.items():
            lengths = np.zeros(places.shape, np.int32)
            for group in groups:
                own = self._lengths(field, group.made) * group.made["example_mask"]
                lengths[rows[group.numbers], segments[group.numbers]] = own
            ends = np.cumsum(lengths, axis=1, dtype=np.int32)
            if ends.max() > width:
                raise InputError(f"The examples' {key!r} are longer than its Field's shape says.")
            spans = np.column_stack([rows, ends[places], lengths[places]])
            out = batch[key].swapaxes(1, axis + 1)
            for group in groups:
                values = group.made[key].swapaxes(1, axis + 1)
                for value, (row, end, length) in zip(
                    values, spans[group.numbers].tolist(), strict=True
                ):
                    out[row, end - length : end] = value[:length]
            if key == field:
                if (alike := (lengths.tobytes(), width)) not in numbered:
                    numbered[alike] = _ids_and_positions(lengths, width)
                batch[f"{key}_segment_ids"][:], batch[f"{key}_positions"][:] = numbered[alike]

    def _groups(self, slots: Slots) -> list[_Group]:
        """The slots' examples. Large ones are padded among those of about their own length."""
        if not self.has_large_arrays:
            whole = slots._replace(bucket=len(self._edges) - 1)
            return [_Group(np.arange(len(slots.records)), self._examples.make(whole))]
        main = next(iter(self._plan.spec.axes.values()))
        bucket_of, groups = np.searchsorted(self._edges, np.take(main.lengths, slots.records)), []
        for bucket in np.unique(bucket_of).tolist():
            numbers = np.flatnonzero(bucket_of == bucket)
            some = slots.take(numbers.tolist())._replace(bucket=bucket)
            groups.append(_Group(numbers, self._examples.make(some)))
        return groups

    def _packed_leaves(self, of_an_example: Leaves) -> Leaves:
        leaves: Leaves = {}
        for key, (shape, dtype) in of_an_example.items():
            if (joined := self._joined.get(key)) is None:
                leaves[key] = ((self._segments, *shape), dtype)
                continue
            leaves[key] = ((*shape[: joined.axis], joined.width, *shape[joined.axis + 1 :]), dtype)
            for name in ("segment_ids", "positions") if key == joined.field else ():
                leaves[f"{key}_{name}"] = ((joined.width,), np.dtype(np.int32))
        return leaves

    def _lengths(self, key: str, examples: Batch) -> Array:
        """The examples' true lengths in a field. They must be within what the recipe promised."""
        field, axes = self._fields[key], self._plan.spec.axes
        size = field.shape[field.axis]
        if field.lengths is None:
            return self._batched_lengths(key, examples)
        lengths, records = examples[field.lengths], examples["record_id"]
        if isinstance(size, str):
            promised = np.take(axes[size].lengths, records)
            for n in np.flatnonzero((lengths > promised) & examples["example_mask"])[:1].tolist():
                name = self._plan.corpus.view.cell("id", int(records[n]))
                raise InputError(
                    f"{type(self._plan.recipe).__name__} made {lengths[n]} {size} of {key!r} from "
                    f"the record {name!r}, but its Axis promised {promised[n]} at most. Packing "
                    "leaves no room to spare, so give the Axis each example's true length."
                )
        return lengths

    def _batched_lengths(self, key: str, examples: Batch) -> Array:
        """A `batched` field is made from the others, so those on its axis give its lengths."""
        spec, field = self._plan.spec, self._fields[key]
        size = field.shape[field.axis]
        axis, *more = free_axes_read(spec, size) if callable(size) else [size]
        found = [
            examples[other.lengths]
            for name, other in self._fields.items()
            if self._packed.get(name) == axis and other.lengths
        ]
        if more or not found or any((lengths != found[0]).any() for lengths in found):
            raise InputError(
                f"{key!r} cannot be packed: it is `batched`, and the other fields give it no "
                f'one length. Make it in the example, and give its Field lengths="{key}_lengths".'
            )
        if not callable(size):
            return found[0]
        fixed = {name: each.width or 0 for name, each in spec.axes.items()}
        return np.array([size(fixed | {str(axis): length}) for length in found[0].tolist()])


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


def _full(shape: tuple[int, ...], value: Any, dtype: np.dtype[Any]) -> Array:
    return np.full(shape, value, dtype) if value else np.zeros(shape, dtype)


def _ids_and_positions(lengths: Array, width: int) -> tuple[Array, Array]:
    """Segment ids and positions, for lengths of shape (rows, segments). Padding gets 0 for both."""
    rows, segments = lengths.shape
    runs = np.column_stack([lengths, width - lengths.sum(axis=1, dtype=np.int32)])
    labels = np.arange(1, segments + 2, dtype=np.int32) % (segments + 1)
    ids = np.tile(labels, rows).repeat(runs.ravel()).reshape(rows, width)
    starts = np.cumsum(runs, axis=1, dtype=np.int32) - runs
    positions = np.arange(width, dtype=np.int32) - starts.repeat(runs.ravel()).reshape(rows, width)
    return ids, positions * (ids > 0)
