"""Making a packed batch: its examples are made as any others, and then laid end to end."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.base.flags import RowFlag
from jaxtts_data.plan.buckets import Bucket, round_up
from jaxtts_data.plan.schedule import FILLER
from jaxtts_data.plan.templates import SEGMENTS
from jaxtts_data.stream.filling import Batch, BatchMaker, Leaves
from jaxtts_data.stream.packed_axes import packed_fields
from jaxtts_data.stream.planning import Plan
from jaxtts_data.stream.slots import Slots


class _Joined(NamedTuple):
    """An array whose examples go end to end along `axis`, which does not count the batch's."""

    field: str
    axis: int
    width: int


class PackedMaker:
    """As `BatchMaker`, for slots that have `places`."""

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
        examples = one_example_a_row(plan)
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
        examples = self._examples.make(slots._replace(places=None))
        # With on_error="mask" a damaged record has become filler. Here its place stays empty.
        sound = examples["example_mask"]
        filled = places.copy()
        filled[places] = sound
        for key in batch.keys() & examples.keys() - self._joined.keys():
            batch[key][filled] = examples[key] if sound.all() else examples[key][sound]
        batch["row_flags"][places] = examples["row_flags"]

        row_of, numbered = np.nonzero(places)[0].tolist(), {}
        for key, (field, axis, width) in self._joined.items():
            lengths = np.zeros(places.shape, np.int32)
            lengths[places] = self._lengths(field, examples, slots) * sound
            ends = np.cumsum(lengths, axis=1, dtype=np.int32)
            if ends.max() > width:
                raise InputError(f"The examples' {key!r} are longer than its Field's shape says.")
            out, values = (np.moveaxis(array[key], axis + 1, 1) for array in (batch, examples))
            spans = zip(row_of, ends[places].tolist(), lengths[places].tolist(), strict=True)
            for number, (row, end, length) in enumerate(spans):
                out[row, end - length : end] = values[number, :length]
            if key == field:
                if (alike := (lengths.tobytes(), width)) not in numbered:
                    numbered[alike] = _ids_and_positions(lengths, width)
                batch[f"{key}_segment_ids"][:], batch[f"{key}_positions"][:] = numbered[alike]
        return batch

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

    def _lengths(self, key: str, examples: Batch, slots: Slots) -> Array:
        """The examples' true lengths in a field. They must be within what the recipe promised."""
        field, axes = self._fields[key], self._plan.spec.axes
        size = field.shape[field.axis]
        if field.lengths is None:  # It is made from the other fields, so their lengths decide.
            known = {
                self._packed[name]: examples[other.lengths]
                for name, other in self._fields.items()
                if name in self._packed and other.lengths
            }
            if not callable(size):
                return known[str(size)]
            fixed = {name: axis.width or 0 for name, axis in axes.items()}
            rows = zip(*(lengths.tolist() for lengths in known.values()), strict=True)
            return np.array([size(fixed | dict(zip(known, row, strict=True))) for row in rows])
        lengths = examples[field.lengths]
        if isinstance(size, str):
            promised = np.asarray(axes[size].lengths)[slots.records]
            for n in np.flatnonzero((lengths > promised) & examples["example_mask"])[:1].tolist():
                name = self._plan.corpus.view.cell("id", slots.records[n])
                raise InputError(
                    f"{type(self._plan.recipe).__name__} made {lengths[n]} {size} of {key!r} from "
                    f"the record {name!r}, but its Axis promised {promised[n]} at most. Packing "
                    "leaves no room to spare, so give the Axis each example's true length."
                )
        return lengths


def one_example_a_row(plan: Plan) -> Plan:
    """A packed plan with a bucket that holds any of its examples, each in a row of its own."""
    assert plan.templates is not None
    bucket = plan.buckets[0]
    widths = {
        name: axis.width or int(round_up(np.array(plan.templates.longest[name]), axis.multiple))
        for name, axis in plan.spec.axes.items()
    }
    return replace(plan, buckets=[Bucket(bucket.rows * bucket.widths[SEGMENTS], widths)])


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
