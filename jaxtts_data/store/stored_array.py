"""`StoredArray`: one record's array, of which any part can be read. Every byte read is checked."""

import bisect
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import DamageError
from jaxtts_data.store import flac
from jaxtts_data.store.riegeli import Fill
from jaxtts_data.store.table import BLOCK_BYTES, Place, Table

_WRONG = "its bytes do not match their checksum"


class ShardReader(Protocol):
    """Where an array's bytes come from."""

    def call_with_fill(self, number: int, read: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `read(fill, *arguments)`, and names record `number` in any error."""


class StoredArray:
    """Making one reads nothing. Threads can share it."""

    __slots__ = ("_number", "_place", "_shard", "_table", "dtype", "is_plain", "shape")

    def __init__(self, shard: ShardReader, table: Table, number: int, place: Place) -> None:
        self._shard, self._table, self._number, self._place = shard, table, number, place
        self.dtype, self.shape = place.kind.dtype, place.shape
        self.is_plain = place.kind.layout == "plain"

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        """`array[..., start:stop]`, read-only. Both ends must lie within the array."""
        array: Array = self._shard.call_with_fill(self._number, self.read_from, start, stop)
        return array

    def read_whole_into(self, out: memoryview) -> None:
        """Puts all the bytes of a plain array straight into a buffer of their size."""
        self._shard.call_with_fill(self._number, self._fill_whole, out)

    def read_from(self, fill: Fill, start: int = 0, stop: int | None = None) -> Array:
        """As `read`, with the bytes from `fill`, and errors that give only their cause."""
        length = self.shape[-1] if self.shape else 0
        stop = length if stop is None else stop
        lines, size = math.prod(self.shape[:-1]), self.dtype.itemsize
        if not self.is_plain:
            array = self._read_extents(fill, start, stop)
        elif (length - stop + start) * size < BLOCK_BYTES or not self._place.blocks:
            array = np.empty(self.shape, self.dtype)
            self._fill_whole(fill, array.reshape(-1).view(np.uint8).data)
            array = array[..., start:stop] if stop - start < length else array
        elif len(self.shape) == 1:
            array = self._read_blocks(fill, start, stop)
        else:
            parts = [
                self._read_blocks(fill, n * length + start, n * length + stop) for n in range(lines)
            ]
            array = np.reshape(parts, (*self.shape[:-1], stop - start))
        array.flags.writeable = False
        return array

    def _fill_whole(self, fill: Fill, out: memoryview) -> None:
        fill(self._place.offset, out)
        if checksum(out) != self._place.checksum:
            raise DamageError(_WRONG)

    def _read_blocks(self, fill: Fill, start: int, stop: int) -> Array:
        """Some values of a plain array, counted as if it were flat."""
        place, per_block = self._place, BLOCK_BYTES // self.dtype.itemsize
        first = start // per_block
        end = min(-(-stop // per_block) * per_block, math.prod(self.shape))
        values = np.empty(end - first * per_block, self.dtype)
        data, known = values.view(np.uint8).data, self._table.checksums
        fill(place.offset + first * BLOCK_BYTES, data)
        for block, byte in enumerate(range(0, len(data), BLOCK_BYTES), place.first_block + first):
            if checksum(data[byte : byte + BLOCK_BYTES]) != known[block]:
                raise DamageError(_WRONG)
        return values[start - first * per_block : stop - first * per_block]

    def _read_extents(self, fill: Fill, start: int, stop: int) -> Array:
        """Some samples of FLAC or of a long recording, with one read for each part they touch."""
        if start == stop:
            return np.empty(0, self.dtype)
        starts, offsets, sizes, _ = self._table.extents
        low, high = self._place.first_block, self._place.first_block + self._place.blocks
        first = bisect.bisect_right(starts, start, low, high) - 1
        skipped, parts = start - starts[first], []
        end = bisect.bisect_left(starts, stop, first, high)
        for extent in range(first + 1, end):
            if offsets[extent] != offsets[extent - 1] + sizes[extent - 1]:  # Another part begins.
                parts.append(self._read_run(fill, range(first, extent), starts[extent]))
                first = extent
        last = self._read_run(fill, range(first, end), stop)
        return (np.concatenate([*parts, last]) if parts else last)[skipped:]

    def _read_run(self, fill: Fill, run: range, stop: int) -> Array:
        """The samples of adjacent extents, up to sample `stop` of the recording."""
        starts, offsets, sizes, checksums = self._table.extents
        offset, samples = offsets[run[0]], stop - starts[run[0]]
        data = np.empty(offsets[run[-1]] + sizes[run[-1]] - offset, np.uint8).data
        fill(offset, data)
        for extent in run:
            if checksum(data[offsets[extent] - offset :][: sizes[extent]]) != checksums[extent]:
                raise DamageError(_WRONG)
        if self._place.kind.layout == "flac":
            return flac.decode(data, samples)
        return np.frombuffer(data, self.dtype, samples)


def view_of(data: memoryview, start: int, place: Place) -> Array:
    """A whole plain array, in bytes that were read from the offset `start` on."""
    first = place.offset - start
    array = np.ndarray(place.shape, place.kind.dtype, data, first)
    if checksum(data[first : first + array.nbytes]) != place.checksum:
        raise DamageError(_WRONG)
    return array


def read_whole(array: StoredArray | Array) -> Array:
    return array.read() if isinstance(array, StoredArray) else array
