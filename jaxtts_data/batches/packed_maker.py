"""Packed batches: the examples are made as for any batch, and then laid end to end."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.batches.maker import Batch, BatchMaker, Leaves, one_example_a_row
from jaxtts_data.batches.packed_axes import free_axes_read, leaders, packed_fields
from jaxtts_data.batches.planner import Plan
from jaxtts_data.batches.slots import Slots
from jaxtts_data.corpus.corpus import view_of
from jaxtts_data.plan.schedule import FILLER
from jaxtts_data.plan.templates import SEGMENTS
from jaxtts_data.spec import RowFlag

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
        self._leaders = leaders(plan.spec)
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
        self.sequence_axes = {key: 1 + joined.axis for key, joined in self._joined.items()}
        for key in self._leaders.values():
            self.sequence_axes |= {f"{key}_segment_ids": 1, f"{key}_positions": 1}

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
        measured = {}
        for field in self._packed:
            measured[field] = lengths = np.zeros(places.shape, np.int32)
            for group in groups:
                own = self._lengths(field, group.made) * group.made["example_mask"]
                lengths[rows[group.numbers], segments[group.numbers]] = own
        for key, (field, axis, width) in self._joined.items():
            lengths = measured[leader := self._leaders[field]]
            if (measured[field] > lengths).any():
                raise InputError(
                    f"An example's {field!r} is longer than its {leader!r}, whose place in a row "
                    f'it shares. Give its Field lengths="{field}_lengths".'
                )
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
            if key == leader:
                ids, positions = _ids_and_positions(lengths, width)
                batch[f"{key}_segment_ids"], batch[f"{key}_positions"] = ids, positions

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
            for name in ("segment_ids", "positions") if key == self._leaders.get(key) else ():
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
                name = view_of(self._plan.corpus).cell("id", int(records[n]))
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
