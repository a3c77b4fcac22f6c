"""Padding: the one copy between a stored record and its batch."""

import functools
import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data.base.audio import PCM_SCALE, Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.corpus.shard import StoredArray
from jaxtts_data.spec import Columns, Field, Spans, Widths, read_column, varies
from jaxtts_data.storage.location import overlapped

# Reading spans of audio into a batch. Most of a loader's time is spent here. Samples that are
# stored as the batch wants them go from the file straight into their row. The work goes row by row,
# so that a prompt is cut from its clip while that is in the processor's cache.

_ZEROS = memoryview(bytes(1 << 20))
_INT16 = np.dtype(np.int16)


class Target(NamedTuple):
    """Spans, and the array of shape `(rows, width)` that they go into."""

    key: str
    spans: Spans
    out: Array
    pad: float


def write_spans(targets: list[Target]) -> None:
    if not targets:
        return
    writers = [_Writer(target) for target in targets]

    def write_row(row: int) -> None:
        done: _Done | None = None
        for writer in writers:
            done = writer.write(row, done)

    at_once = max(target.spans.reads_at_once for target in targets)
    deque(overlapped(write_row, range(len(targets[0].out)), at_once), maxlen=0)


class _Done(NamedTuple):
    """The values that were last read for a row: `array[start:stop]`."""

    array: object
    start: int
    stop: int
    values: Array


class _Writer:
    def __init__(self, target: Target) -> None:
        self._key, spans, self._out, self._pad = target
        self._arrays, self._changes, self._changed = spans.arrays, spans.changes, spans.changed
        self._starts, self._stops = spans.starts.tolist(), spans.stops.tolist()
        self._lengths = spans.lengths.tolist()
        self._dtype, self._size = self._out.dtype, self._out.itemsize
        self._bytes, self._row_bytes = self._out.data.cast("B"), self._out[0].nbytes

    def write(self, row: int, done: _Done | None) -> _Done:
        array, start, stop = self._arrays[row], self._starts[row], self._stops[row]
        count, first_byte = stop - start, row * self._row_bytes
        if len(array.shape) != 1:
            raise InputError(f"{self._key!r} is audio, so it cannot have the shape {array.shape}.")
        if done and done.array is array and done.start <= start and stop <= done.stop:
            self._copy(row, done.values[start - done.start : stop - done.start])
        elif not isinstance(array, StoredArray):
            self._copy(row, array[start:stop])
            done = _Done(array, 0, len(array), array)
        elif (
            count == array.shape[0]
            and array.is_plain
            and array.dtype == self._dtype
            and not self._changes
        ):
            array.read_whole_into(self._bytes[first_byte : first_byte + count * self._size])
            done = _Done(array, start, stop, self._out[row])
        else:
            done = _Done(array, start, stop, array.read(start, stop))
            self._copy(row, done.values)
        # NumPy would hand the GIL to another thread for this, which costs more than the work.
        rest = self._bytes[first_byte + count * self._size : first_byte + self._row_bytes]
        if len(rest) <= len(_ZEROS):
            rest[:] = _ZEROS[: len(rest)]
        else:
            self._out[row, count:] = 0
        if self._pad:
            self._out[row, self._lengths[row] :] = self._pad
        return done

    def _copy(self, row: int, values: Array) -> None:
        if self._changes:
            values = self._changed(values, row)
        out = self._out[row, : len(values)]
        if values.dtype == _INT16 and self._dtype.kind == "f":
            np.multiply(values, PCM_SCALE, out=out)
        elif values.dtype == self._dtype or self._dtype.kind == "f":
            out[...] = values
        else:
            raise InputError(
                f"{self._key!r} holds {values.dtype}, which {self._dtype} cannot hold."
            )


Allocate = Callable[[str, tuple[int, ...], np.dtype[Any]], Array]

# A row of this many bytes is padded as it is written. Smaller ones are cheaper to preset together.
_LARGE_ROW_BYTES = 1 << 16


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
        recycled_bytes: The bytes in a row of each array that is worth recycling.
    """

    def __init__(self, fields: Mapping[str, Field], widths: Widths, compact: bool = False) -> None:
        self.compact = compact
        self.columns: list[_Column] = []
        self.leaves: dict[str, tuple[tuple[int, ...], np.dtype[Any]]] = {}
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
            if (size := math.prod(shape) * dtype.itemsize) >= _LARGE_ROW_BYTES and not spec.batched:
                self.recycled_bytes[key] = size
            around = (shape[:axis], shape[axis + 1 :])
            self.columns.append(
                _Column(key, spec, dtype, shape, *around, key in self.recycled_bytes)
            )


class Canvas:
    """One batch in the making. Every row must be written before `finish`."""

    def __init__(self, layout: Layout, rows: int, allocate: Allocate | None = None) -> None:
        self._layout, self._rows = layout, rows
        self._columns = [column for column in layout.columns if not column.field.batched]
        self._arrays: dict[str, Array] = {}
        self._lengths: dict[str, list[int]] = {}
        self._row_writers: list[tuple[Any, Callable[[int, Any], None]]] = []
        for key, spec, dtype, shape, *_, is_large in self._columns:
            if is_large and allocate:
                self._arrays[key] = allocate(key, (rows, *shape), dtype)
            elif spec.pad:
                self._arrays[key] = np.full((rows, *shape), spec.pad, dtype)
            else:
                self._arrays[key] = np.zeros((rows, *shape), dtype)
            self._lengths[key] = [0] * rows

    def write(self, row: int, example: Mapping[str, Any]) -> None:
        """Writes one row of every field."""
        if not self._row_writers:
            self._row_writers = [(c.field.source or c.key, self._writer(c)) for c in self._columns]
        for source, write in self._row_writers:
            write(row, source(example) if callable(source) else _value(example, source))

    def write_all(self, columns: Columns) -> None:
        """Writes every row. `Spans` are read now, as directly into their place as can be."""
        if any(callable(column.field.source) for column in self._columns):
            columns = {key: read_column(values) for key, values in columns.items()}
            for row in range(self._rows):
                self.write(row, {key: values[row] for key, values in columns.items()})
            return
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
            if column.field.filler is None:
                continue
            if column.shape and not (column.field.lengths or column.field.mask):
                self._arrays[column.key][row] = column.field.filler
            else:
                self._writer(column)(row, column.field.filler)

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
        if is_large:
            rows[row, length:] = pad

    return write


def _write_integer(key: str, out: Array, row: int, value: Any) -> None:
    out[row] = value
    if out.item(row) != value:
        raise InputError(f"{key!r} is {value}, which {out.dtype} cannot hold.")


# Memory for batches, used again once nothing refers to it. A fresh array of many megabytes costs a
# page fault and a clearing for every page, which is more than filling it costs.

_MOST_SPARE = 3
_MOST_TRACKED = 16
# JAX takes an array without copying it if it is aligned to this.
_ALIGNMENT = 64


class Recycler:
    """Hands out arrays with any contents. Threads can share it.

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
