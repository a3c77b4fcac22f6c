"""`StoredArray`: one record's array, of which any part can be read. Every byte read is checked."""

import bisect
import itertools
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import DamageError
from jaxtts_data.store import flac
from jaxtts_data.store.riegeli import Fill
from jaxtts_data.store.table import BLOCK_BYTES, Extent, Place, Table

_WRONG = "its bytes do not match their checksum"


class Source(Protocol):
    """Where an array's bytes come from."""

    def reading(self, number: int, read: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `read(fill, *arguments)`, and names record `number` in any error."""


class StoredArray:
    """Making one reads nothing. Threads can share it."""

    __slots__ = ("_number", "_place", "_source", "_table", "dtype", "is_plain", "shape")

    def __init__(self, source: Source, table: Table, number: int, place: Place) -> None:
        self._source, self._table, self._number, self._place = source, table, number, place
        self.dtype, self.shape = place.kind.dtype, place.shape
        self.is_plain = place.kind.layout == "plain"

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        """`array[..., start:stop]`, read-only. Both ends must lie within the array."""
        array: Array = self._source.reading(self._number, self.read_from, start, stop)
        return array

    def read_whole_into(self, out: memoryview) -> None:
        """Puts all the bytes of a plain array straight into a buffer of their size."""
        self._source.reading(self._number, self._fill_whole, out)

    def byte_range(self) -> tuple[int, int]:
        """The offsets between which all of it lies."""
        place = self._place
        if self.is_plain:
            return place.offset, place.offset + math.prod(self.shape) * self.dtype.itemsize
        extents = self._table.extents[place.first_block :][: place.blocks]
        first, last = Extent(*extents[0].tolist()), Extent(*extents[-1].tolist())
        return first.offset, last.offset + last.size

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

    def within(self, data: memoryview, offset: int) -> Array:
        """The whole array, from bytes that were read at an offset and cover its `byte_range`."""
        if not self.is_plain:

            def copy(start: int, out: memoryview) -> None:
                out[:] = data[start - offset :][: len(out)]

            return self.read_from(copy)
        start = self._place.offset - offset
        array = np.ndarray(self.shape, self.dtype, data, start)
        if checksum(data[start : start + array.nbytes]) != self._place.checksum:
            raise DamageError(_WRONG)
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
        extents = self._table.extents[self._place.first_block :][: self._place.blocks]
        starts = extents[:, 0]
        first, end = bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, stop)
        wanted = list(itertools.starmap(Extent, extents[first:end].tolist()))
        runs = [wanted[:1]]
        for earlier, extent in itertools.pairwise(wanted):
            if extent.offset != earlier.offset + earlier.size:
                runs.append([])
            runs[-1].append(extent)
        stops = [run[0].start for run in runs[1:]] + [stop]
        parts = [self._read_run(fill, run, until) for run, until in zip(runs, stops, strict=True)]
        samples = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return samples[start - wanted[0].start :]

    def _read_run(self, fill: Fill, run: list[Extent], stop: int) -> Array:
        """The samples of adjacent extents, up to sample `stop` of the recording."""
        offset = run[0].offset
        data = np.empty(run[-1].offset + run[-1].size - offset, np.uint8).data
        fill(offset, data)
        for extent in run:
            if checksum(data[extent.offset - offset :][: extent.size]) != extent.checksum:
                raise DamageError(_WRONG)
        if self._place.kind.layout == "flac":
            return flac.decode(data, stop - run[0].start)
        return np.frombuffer(data, self.dtype, stop - run[0].start)


def read_whole(array: StoredArray | Array) -> Array:
    return array.read() if isinstance(array, StoredArray) else array
