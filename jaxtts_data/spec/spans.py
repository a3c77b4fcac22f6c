"""`Spans`: parts of stored arrays that are chosen first, and read straight into a batch."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxtts_data.base.audio import PCM_SCALE, Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.corpus.shard import StoredArray
from jaxtts_data.storage.location import overlapped

Change = Callable[[Array, int], Array]

_ZEROS = memoryview(bytes(1 << 20))


@dataclass(frozen=True, eq=False)
class Spans:
    """A part of each row's array, such as a crop of its audio, that has not been read yet.

    Crops are along the last axis, and cost nothing: only what ends up in the batch is read.
    Get them from `Rows.spans`. Recipes use `lengths`, `crop`, `where`, `map`, `scaled` and `read`.

    Attributes:
        arrays: Each row's array, on storage or in memory.
        starts, stops: The values of those arrays that the spans cover.
        lengths: Each span's length. Beyond `stops - starts`, a span holds zeros.
        changes: What to do to each row's values once they are read.
        reads_at_once: How many rows to read at the same time.
    """

    arrays: Sequence[StoredArray | Array]
    starts: Array
    stops: Array
    lengths: Array
    changes: tuple[Change, ...] = ()
    reads_at_once: int = 1

    @staticmethod
    def whole(arrays: Sequence[StoredArray | Array], reads_at_once: int = 1) -> "Spans":
        """All of each array, such as those that `read` gave and that were changed since."""
        lengths = np.array([array.shape[-1] if array.shape else 0 for array in arrays], np.int64)
        return Spans(arrays, np.zeros_like(lengths), lengths, lengths, (), reads_at_once)

    def crop(self, starts: Any, lengths: Any, *, pad: bool = False) -> "Spans":
        """Like `span[start : start + length]` for each row. Each argument may be one number.

        Args:
            pad: Whether a crop that runs past its span's end gets zeros, instead of being shorter.
        """
        least = np.minimum(starts, lengths).min()
        if least < 0 or least.dtype.kind == "f":
            raise ValueError("A crop's start and length must be integers, from 0 up.")
        if pad:
            lengths = np.zeros_like(self.lengths) + lengths
        else:
            lengths = np.minimum(np.maximum(self.lengths - starts, 0), lengths)
        starts = np.minimum(self.starts + starts, self.stops)
        stops = np.minimum(starts + lengths, self.stops)
        return Spans(self.arrays, starts, stops, lengths, self.changes, self.reads_at_once)

    def where(self, mask: Array, otherwise: "Spans") -> "Spans":
        """These spans in the rows where `mask` is True, and the others elsewhere.

        Each row keeps what `map` did to the spans that it comes from.
        """

        def change(values: Array, row: int) -> Array:
            return (self if mask[row] else otherwise).changed(values, row)

        mask = np.array(mask, bool)
        pairs = zip(mask, self.arrays, otherwise.arrays, strict=True)
        return Spans(
            [own if chosen else other for chosen, own, other in pairs],
            np.where(mask, self.starts, otherwise.starts),
            np.where(mask, self.stops, otherwise.stops),
            np.where(mask, self.lengths, otherwise.lengths),
            self.changes if self.changes == otherwise.changes else (change,),
            max(self.reads_at_once, otherwise.reads_at_once),
        )

    def map(self, change: Change) -> "Spans":
        """Spans whose values go through `change(values, row)` when they are read.

        It must treat each value alone, as a gain does, since it sees only what is left of a span
        after later crops.
        """
        changes = (*self.changes, change)
        return Spans(
            self.arrays, self.starts, self.stops, self.lengths, changes, self.reads_at_once
        )

    def scaled(self, gains: Any) -> "Spans":
        """Float32 samples times a gain, or one for each row. int16 is brought to [-1, 1] first."""
        factors = np.full(len(self.arrays), gains, np.float32)

        def change(values: Array, row: int) -> Array:
            factor = factors[row] * PCM_SCALE if values.dtype == np.int16 else factors[row]
            return np.asarray(np.multiply(values, factor, dtype=np.float32))

        return self.map(change)

    def read(self) -> list[Array]:
        """Each row's values, now. Returning the spans from the recipe is quicker."""
        return list(overlapped(self.read_row, range(len(self.arrays)), self.reads_at_once))

    def read_row(self, row: int) -> Array:
        array, start, stop = self.arrays[row], self.starts.item(row), self.stops.item(row)
        if isinstance(array, StoredArray):
            values = array.read(start, stop)
        else:
            values = array[..., start:stop] if array.ndim else array
        values = self.changed(values, row)
        if missing := self.lengths.item(row) - (stop - start):
            zeros = np.zeros((*values.shape[:-1], missing), values.dtype)
            values = np.concatenate([values, zeros], axis=-1)
        return values

    def changed(self, values: Array, row: int) -> Array:
        """A row's values after what `map` does to them."""
        for change in self.changes:
            before, values = values.shape, change(values, row)
            if (after := np.shape(values))[-1:] != before[-1:]:
                raise InputError(
                    f"A function given to `map` must keep the length, but it made {after} of "
                    f"{before}. Call `read()`, and change what that returns."
                )
        return values


class Target(NamedTuple):
    """Spans, and the array of shape `(rows, width)` that they go into."""

    key: str
    spans: Spans
    out: Array
    pad: float


def write_spans(targets: list[Target]) -> None:
    """Reads spans of audio into a batch. Most of a loader's time is spent here.

    Samples that are stored as the batch wants them go from the file straight into their row. The
    work goes row by row, so that a prompt is cut from its clip while that is in the CPU's cache.
    """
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
    """The values that were last read for a row: `array[start:stop]`.

    Attributes:
        written: The same as the batch has them, if nothing changed them but their dtype.
    """

    array: object
    start: int
    stop: int
    values: Array
    written: Array | None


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
            values = done.written
            if values is None or values.dtype != self._dtype or self._changes:
                values = done.values
            self._copy(row, values[start - done.start : stop - done.start])
        elif (
            isinstance(array, StoredArray)
            and count == array.shape[0]
            and array.is_plain
            and array.dtype == self._dtype
            and not self._changes
        ):
            array.read_whole_into(self._bytes[first_byte : first_byte + count * self._size])
            done = _Done(array, start, stop, self._out[row], None)
        else:
            read = array.read(start, stop) if isinstance(array, StoredArray) else array[start:stop]
            self._copy(row, read)
            done = _Done(array, start, stop, read, None if self._changes else self._out[row])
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
        if values.dtype == np.int16 and self._dtype.kind == "f":
            np.multiply(values, PCM_SCALE, out=out)
        elif values.dtype == self._dtype or self._dtype.kind == "f":
            out[...] = values
        else:
            raise InputError(
                f"{self._key!r} holds {values.dtype}, which {self._dtype} cannot hold."
            )
