"""Reading spans of audio into a batch. Most of a loader's time is spent here.

Samples that are stored as the batch wants them go from the file straight into their row. The work
goes row by row, so that a prompt is cut from its clip while that is in the processor's cache.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from jaxtts_data.base.audio import PCM_SCALE, Array
from jaxtts_data.base.errors import InputError
from jaxtts_data.files.overlap import overlapped
from jaxtts_data.spec.spans import Spans
from jaxtts_data.store.stored_array import StoredArray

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
