"""Padding: the `Field`s of a batch, and the `Canvas` on which examples are copied into them."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from jaxtts_data.base.audio import PCM_SCALE, Array
from jaxtts_data.base.errors import InputError, OptionError
from jaxtts_data.spec.rows import EXAMPLES, Columns, by_row, read_column
from jaxtts_data.spec.spans import Spans, Target, write_spans

Widths = Mapping[str, int]
Size = int | str | Callable[[Widths], int]
Allocate = Callable[[str, tuple[int, ...], np.dtype[Any]], Array]

# A row of this many bytes is padded as it is written. Smaller ones are cheaper to preset together.
_LARGE_ROW_BYTES = 1 << 16
# From this size of a row on, the system would give a batch new pages, which are slow to touch.
_RECYCLED_ROW_BYTES = 1 << 12


@dataclass(frozen=True)
class Field:
    """One array of an example, and how it is padded.

    Attributes:
        shape: The padded shape, without the batch axis. A size is a number, the name of a bucket's
            axis, or a function of the bucket's widths. Only one size may vary, and that axis is
            padded. If all are numbers, giving `lengths` or `mask` pads the last.
        dtype: Numeric, of 32 bits or fewer.
        pad: The value that padding holds.
        lengths: The key under which the unpadded length is given, as int32.
        mask: The key under which a float32 mask of the padded axis is given: 1 is real.
        audio: Whether int16 values are samples, to be scaled to [-1, 1].
        source: The example's key, if it differs from the batch's, or a function of the example.
        batched: Instead, a function that makes every row at once from the batch's other arrays.
            A row's result must not depend on the other rows.
        filler: The value in filler rows, if it should not be that of the record they copy.
        compact_dtype: The dtype in compact batches, if a smaller one loses nothing.
        derived: Whether compact batches leave this out, with its lengths, as they do all masks.
            The recipe's `expand` must make it.
    """

    shape: tuple[Size, ...] = ()
    dtype: npt.DTypeLike = "float32"
    _: KW_ONLY
    pad: float = 0
    lengths: str | None = None
    mask: str | None = None
    audio: bool = False
    source: str | Callable[[Mapping[str, Any]], Any] | None = None
    batched: Callable[[Mapping[str, Array]], Array] | None = None
    filler: float | None = None
    compact_dtype: npt.DTypeLike | None = None
    derived: bool = False

    def __post_init__(self) -> None:
        dtype = np.dtype(self.dtype)
        if dtype.kind not in "biuf" or dtype.itemsize > 4:
            raise OptionError(f"A Field's dtype must be numeric, of 32 bits or fewer, not {dtype}.")
        if not isinstance(self.shape, tuple) or sum(map(varies, self.shape)) > 1:
            raise OptionError(
                f"A Field's shape must be a tuple with one varying size at most: {self.shape!r}."
            )
        if (self.lengths or self.mask) and (self.batched or not self.shape):
            raise OptionError(
                "A Field with lengths or a mask needs a shape, and rows to pad to it."
            )
        if dtype.kind != "f" and not holds(dtype, self.pad):
            raise OptionError(f"A Field of {dtype} cannot be padded with {self.pad!r}.")

    @property
    def axis(self) -> int:
        varying = (axis for axis, size in enumerate(self.shape) if varies(size))
        return next(varying, len(self.shape) - 1)

    def resolve(self, widths: Widths) -> tuple[int, ...]:
        if unknown := [s for s in self.shape if isinstance(s, str) and s not in widths]:
            raise OptionError(f"A Field names the axis {unknown[0]!r}, but has {list(widths)}.")
        return tuple(
            int(widths[size] if isinstance(size, str) else size(widths) if callable(size) else size)
            for size in self.shape
        )


def varies(size: Size) -> bool:
    return isinstance(size, str) or callable(size)


def holds(dtype: np.dtype[Any], value: float) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        return bool(np.array(value).astype(dtype).item() == value)


class _Column(NamedTuple):
    """A field at one bucket's widths. `before` and `after` are the sizes around its padded axis."""

    key: str
    field: Field
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    is_large: bool


class Layout:
    """Fields at one bucket's widths.

    Attributes:
        leaves: The shape of a row, and the dtype, of every array of a batch.
        sequence_axes: For each array whose length varies, that axis. The rows are axis 0.
        recycled_bytes: The bytes in a row of each array that is worth recycling.
    """

    def __init__(self, fields: Mapping[str, Field], widths: Widths, compact: bool = False) -> None:
        self.compact = compact
        self.columns: list[_Column] = []
        self.leaves: dict[str, tuple[tuple[int, ...], np.dtype[Any]]] = {}
        self.sequence_axes: dict[str, int] = {}
        self.recycled_bytes: dict[str, int] = {}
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
            if shape and varies(spec.shape[axis]):
                self.sequence_axes |= {key: 1 + axis} | ({spec.mask: 1} if spec.mask else {})
            size = 0 if spec.batched else math.prod(shape) * dtype.itemsize
            if size >= _RECYCLED_ROW_BYTES:
                self.recycled_bytes[key] = size
            around = (shape[:axis], shape[axis + 1 :])
            self.columns.append(_Column(key, spec, dtype, shape, *around, size >= _LARGE_ROW_BYTES))


class Canvas:
    """One batch in the making: the one copy between a stored record and the model.

    Attributes:
        flags: The `row_flags` of the examples that were written.
    """

    def __init__(self, layout: Layout, rows: int, allocate: Allocate | None = None) -> None:
        self._layout, self._rows = layout, rows
        self._columns = [column for column in layout.columns if not column.field.batched]
        self._arrays: dict[str, Array] = {}
        self._lengths: dict[str, list[int]] = {}
        self.flags = np.zeros(rows, np.uint8)
        for key, spec, dtype, shape, *_, is_large in self._columns:
            if allocate and key in layout.recycled_bytes:
                array = allocate(key, (rows, *shape), dtype)
            else:
                array = np.empty((rows, *shape), dtype)
            if not is_large:
                # Bytes are cleared more quickly than wider numbers.
                (array if spec.pad else array.view(np.uint8)).fill(spec.pad)
            self._arrays[key], self._lengths[key] = array, [0] * rows

    def write(self, columns: Columns) -> None:
        """Writes every row. `Spans` are read now, as directly into their place as can be."""
        if EXAMPLES in columns or any(callable(c.field.source) for c in self._columns):
            self._write_by_row(columns)
            return
        self.flags[:] = columns.get("row_flags", 0)
        targets = []
        for column in self._columns:
            values = _value(columns, str(column.field.source or column.key))
            if len(values.arrays if isinstance(values, Spans) else values) != self._rows:
                raise InputError(f"{column.key!r} needs a value for each of the {self._rows} rows.")
            if target := self._target(column, values):
                targets.append(target)
            elif not self._try_to_copy_all(column, values):
                self._write_each(column, read_column(values))
        write_spans(targets)

    def write_filler_values(self, row: int) -> None:
        """Gives a row that is written already the values that its fields want in filler."""
        for column in self._columns:
            spec = column.field
            if spec.filler is None:
                continue
            if spec.lengths or spec.mask:
                self._writer(column)(row, np.full((*column.before, 1, *column.after), spec.filler))
            else:
                self._arrays[column.key][row] = spec.filler

    def finish(self) -> dict[str, Array]:
        """The batch, with its lengths, its masks and its `batched` fields."""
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

    def _write_by_row(self, columns: Columns) -> None:
        writers = [(c.field.source or c.key, self._writer(c)) for c in self._columns]
        for row, example in enumerate(by_row(columns, self._rows)):
            self.flags[row] = example.get("row_flags", 0)
            for source, write in writers:
                write(row, source(example) if callable(source) else _value(example, source))

    def _writer(self, column: _Column) -> Callable[[int, Any], None]:
        return _writer(column, self._arrays[column.key], self._lengths[column.key])

    def _write_each(self, column: _Column, values: Sequence[Any]) -> None:
        """Pads a value into each row. The usual case is checked once, and not row by row."""
        out, lengths = self._arrays[column.key], self._lengths[column.key]
        if not column.is_large and not column.after and _are_alike(column, values):
            lengths[:] = [value.shape[-1] for value in values]
            if _least_length(column) <= min(lengths) and max(lengths) <= out.shape[-1]:
                for row, value, length in zip(out, values, lengths, strict=True):
                    row[..., :length] = value
                return
        write = self._writer(column)
        for number, value in enumerate(values):
            write(number, value)

    def _target(self, column: _Column, values: Any) -> Target | None:
        """Where spans of samples go. None for anything that the general writer must check."""
        if not (isinstance(values, Spans) and column.field.audio and column.shape):
            return None
        out, lengths = self._arrays[column.key], values.lengths.tolist()
        width = column.shape[-1]
        fit = _least_length(column) <= min(lengths) and max(lengths) <= width
        if not fit or out.size != self._rows * width or column.after:
            return None
        self._lengths[column.key][:] = lengths
        return Target(column.key, values, out.reshape(self._rows, width), column.field.pad)

    def _try_to_copy_all(self, column: _Column, values: Any) -> bool:
        """Takes an array that has the field's full shape already, if its dtype loses nothing."""
        out = self._arrays[column.key]
        if not isinstance(values, np.ndarray) or values.shape != out.shape:
            return False
        if column.field.audio and values.dtype != out.dtype:
            return False
        out[...] = values
        if column.shape:
            self._lengths[column.key][:] = [column.shape[len(column.before)]] * self._rows
        return out.dtype.kind == "f" or out.dtype == values.dtype or bool((out == values).all())


def length_mask(lengths: Any, width: int) -> Any:
    """A bool mask of shape `(rows, width)`, True before each row's length, on NumPy or JAX."""
    return lengths[:, None] > np.arange(width, dtype=np.int32)[None]


def _value(example: Mapping[str, Any], key: str) -> Any:
    if key not in example:
        raise InputError(f"The example has no {key!r}. It has {list(example)}.")
    return example[key]


def _are_alike(column: _Column, values: Sequence[Any]) -> bool:
    """Whether these are arrays that differ only in length, and need no conversion but a cast."""
    if column.field.audio or not column.shape or set(map(type, values)) != {np.ndarray}:
        return False
    kinds = {(value.shape[:-1], value.ndim, value.dtype) for value in values}
    before, rank, dtype = kinds.pop()
    fits = before == column.before and rank == len(column.shape)
    return fits and not kinds and np.can_cast(dtype, column.dtype)


def _least_length(column: _Column) -> int:
    """A fixed size is padded only if something says by how much."""
    spec, axis = column.field, len(column.before)
    return 0 if spec.lengths or spec.mask or varies(spec.shape[axis]) else column.shape[axis]


def _writer(column: _Column, out: Array, lengths: list[int]) -> Callable[[int, Any], None]:
    """A function that writes one row. It runs for every row of every field, so it does little."""
    key, spec, dtype, shape, before, after, is_large = column
    if not shape:
        return out.__setitem__ if dtype.kind == "f" else functools.partial(_write_integer, key, out)
    axis, rank, width, pad = len(before), len(shape), shape[len(before)], spec.pad
    scales = spec.audio and dtype.kind == "f"
    # With the padded axis first, one slice serves any rank. `order` does the same to a value.
    order = (axis, *range(axis), *range(axis + 1, rank))
    others = before + after
    flat = math.prod(others) == 1
    rows = out.reshape(len(out), width) if flat else np.moveaxis(out, axis + 1, 1)
    safe = {dtype}
    least = _least_length(column)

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
        if scales and value.dtype == np.int16:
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
        if is_large:
            rows[row, length:] = pad

    return write


def _write_integer(key: str, out: Array, row: int, value: Any) -> None:
    out[row] = value
    if out.item(row) != value:
        raise InputError(f"{key!r} is {value}, which {out.dtype} cannot hold.")
