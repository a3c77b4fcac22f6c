"""Padding: the one copy between a stored record and its batch."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import grain
import numpy as np

from jaxtts_data.base.audio import PCM_SCALE, Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.spec.field import Field, Widths, varies

Allocate = Callable[[str, tuple[int, ...], np.dtype[Any]], Array]

# A row of this many bytes is padded as it is written. Smaller ones are cheaper to preset together.
_LARGE_ROW_BYTES = 1 << 16
_INT16 = np.dtype(np.int16)


class _Column(NamedTuple):
    """A field at one bucket's widths. `before` and `after` are the sizes around its padded axis."""

    key: str
    field: Field
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    large: bool


class Layout:
    """Fields at one bucket's widths.

    Attributes:
        leaves: The shape of a row, and the dtype, of every array of a batch.
        large: The bytes in a row of each array that is worth recycling.
    """

    def __init__(self, fields: Mapping[str, Field], widths: Widths, compact: bool = False) -> None:
        self.compact = compact
        self.columns: list[_Column] = []
        self.leaves: dict[str, tuple[tuple[int, ...], np.dtype[Any]]] = {}
        self.large: dict[str, int] = {}
        for key, spec in fields.items():
            if compact and spec.derived:
                continue
            shape, axis = spec.resolve(widths), spec.axis
            dtype = np.dtype((compact and spec.compact_dtype) or spec.dtype)
            self.leaves[key] = (shape, dtype)
            if spec.lengths:
                self.leaves[spec.lengths] = ((), np.dtype(np.int32))
            if spec.mask and not compact:
                self.leaves[spec.mask] = ((shape[axis],), np.dtype(np.float32))
            if (size := math.prod(shape) * dtype.itemsize) >= _LARGE_ROW_BYTES and not spec.batched:
                self.large[key] = size
            around = (shape[:axis], shape[axis + 1 :])
            self.columns.append(_Column(key, spec, dtype, shape, *around, key in self.large))


class Canvas:
    """One batch in the making. Every row must be written before `finish`."""

    def __init__(self, layout: Layout, rows: int, allocate: Allocate | None = None) -> None:
        self._layout = layout
        self._arrays: dict[str, Array] = {}
        self._lengths: dict[str, list[int]] = {}
        self._writers = []
        for column in layout.columns:
            key, spec, shape = column.key, column.field, (rows, *column.shape)
            if spec.batched:
                continue
            if column.large and allocate:
                self._arrays[key] = allocate(key, shape, column.dtype)
            else:
                self._arrays[key] = np.full(shape, spec.pad, column.dtype)
            self._lengths[key] = [0] * rows
            source = spec.source or key
            writer = _writer(column, self._arrays[key], self._lengths[key])
            self._writers.append((source, callable(source), writer))

    def write(self, row: int, example: Mapping[str, Any]) -> None:
        source: Any
        for source, is_function, write in self._writers:
            if is_function:
                write(row, source(example))
            elif source in example:
                write(row, example[source])
            else:
                raise InputError(f"The example has no {source!r}. It has {list(example)}.")

    def finish(self) -> dict[str, Array]:
        batch = self._arrays
        for key, spec, _, shape, before, *_ in self._layout.columns:
            if spec.lengths or spec.mask:
                lengths = np.array(self._lengths[key], np.int32)
                if spec.lengths:
                    batch[spec.lengths] = lengths
                if spec.mask and not self._layout.compact:
                    batch[spec.mask] = length_mask(lengths, shape[len(before)]).astype(np.float32)
        for column in self._layout.columns:
            if column.field.batched:
                made = np.ascontiguousarray(column.field.batched(batch), column.dtype)
                if made.shape[1:] != column.shape:
                    raise InputError(
                        f"{column.key!r} has rows of {made.shape[1:]}: {column.shape}."
                    )
                batch[column.key] = made
        return batch


def length_mask(lengths: Any, width: int) -> Any:
    """True for each row's first `lengths` of `width` places, on NumPy or JAX."""
    return lengths[:, None] > np.arange(width, dtype=np.int32)[None]


def _writer(column: _Column, out: Array, lengths: list[int]) -> Callable[[int, Any], None]:
    """A function that writes one row. It runs for every row of every field, so it does little."""
    key, spec, dtype, shape, before, after, large = column
    if not shape:
        return out.__setitem__ if dtype.kind == "f" else functools.partial(_write_whole, key, out)
    axis, rank, width, pad = len(before), len(shape), shape[len(before)], spec.pad
    scales = spec.audio and dtype.kind == "f"
    # With the padded axis first, one slice serves any rank. `order` does the same to a value.
    order = (axis, *range(axis), *range(axis + 1, rank))
    others = before + after
    flat = math.prod(others) == 1
    rows = out.reshape(len(out), width) if flat else np.moveaxis(out, axis + 1, 1)
    safe = {dtype}
    # A fixed size is padded only if something says by how much.
    least = 0 if spec.lengths or spec.mask or varies(spec.shape[axis]) else width

    def write(row: int, value: Any) -> None:
        value = given = np.asarray(value)
        if not (flat and value.ndim == 1 and not after):
            # Leading axes of size one may be left out.
            value = value[(None,) * (rank - value.ndim)] if value.ndim < rank else value
            if value.ndim == rank:
                value = value.transpose(order)
            if value.shape[1:] != others:
                raise InputError(f"{key!r} has shape {given.shape}, which does not fit {shape}.")
            value = value.reshape(-1) if flat else value
        lengths[row] = length = len(value)
        if not least <= length <= width:
            raise InputError(f"{key!r} has shape {given.shape}, which does not fit {shape}.")
        if scales and value.dtype == _INT16:
            np.multiply(value, PCM_SCALE, out=rows[row, :length])
        else:
            rows[row, :length] = value
            if value.dtype not in safe:
                if dtype.kind == "f" or np.can_cast(value.dtype, dtype):
                    safe.add(value.dtype)
                elif not (rows[row, :length] == value).all():
                    raise InputError(
                        f"{key!r} holds {value.dtype} values that {dtype} cannot hold."
                    )
        if large:
            rows[row, length:] = pad

    return write


def _write_whole(key: str, out: Array, row: int, value: Any) -> None:
    out[row] = value
    if out.item(row) != value:
        raise InputError(f"{key!r} is {value}, which {out.dtype} cannot hold.")


@dataclass(frozen=True)
class Pad(grain.transforms.Map):
    """Pads an example to static shapes, ready for Grain's `Batch`. Other keys are dropped.

    Attributes:
        fields: The result's arrays.
        widths: The sizes of the axes that the fields name, if they name any.
    """

    fields: Mapping[str, Field]
    widths: Widths = field(default_factory=dict)

    def map(self, example: Mapping[str, Any]) -> dict[str, Array]:
        canvas = Canvas(Layout(self.fields, self.widths), rows=1)
        try:
            canvas.write(0, example)
        except InputError as error:
            raise InputError(
                f"Record {example.get('id')!r} cannot be padded: {error} "
                "Change the field, or leave the record out with corpus.select()."
            ) from None
        return {key: array[0, ...] for key, array in canvas.finish().items()}
