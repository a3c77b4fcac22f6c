"""One shard, opened: an ArrayRecord file that is read by byte ranges, as its table directs."""

import bisect
import functools
import math
import threading
from collections.abc import Callable, Collection
from typing import Any, Protocol

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, DamageError
from jaxtts_data.corpus import flac, shard_table
from jaxtts_data.corpus.manifest import REMAKE_TABLE, RESTORE, File, ReplacedError, why_missing
from jaxtts_data.corpus.record import decode, decode_labels, read_header
from jaxtts_data.corpus.shard_cache import ShardCache
from jaxtts_data.corpus.shard_table import BLOCK_BYTES, HEADER, Fill, Place, Table
from jaxtts_data.storage.location import Location
from jaxtts_data.storage.service import RefusedError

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


Check = Callable[[dict[str, Any]], None]
"""Raises `DamageError` unless a whole record is what the index says."""

# A record's arrays are read in one go, unless that means this many bytes that nobody wants.
_MOST_UNWANTED_BYTES = 64 << 10
# ... or so many bytes in all that holding them twice would matter.
_MOST_BYTES_TOGETHER = 32 << 20


class RecordDamageError(DamageError):
    """One record is damaged. `file` is the damaged file's path within the corpus.

    `lost_file` is its full path if none of the file can be read, and else empty.
    """

    file = ""
    cause = ""
    lost_file = ""


class Shard:
    """Nothing is touched before the first read. Threads can share it.

    Args:
        id_of: Gives the id of a record by its number in this shard, for messages.
    """

    def __init__(
        self, folder: Location, file: File, cache: ShardCache | None, id_of: Callable[[int], str]
    ) -> None:
        self.file = file
        self._folder, self._cache, self._id_of = folder, cache, id_of
        self._lock = threading.Lock()
        self._fill: Fill | None = None
        self._table: Table | None = None
        # Without a table: where each entry is, and a checksum of those that have been checked.
        self._chunks: Array | None = None
        self._checked = np.zeros(0, np.uint64)

    def find(self, number: int, name: str) -> StoredArray | None:
        """A record's array, unread, or None if it has none. The shard must have a table."""
        table = self._table or self._load_table(number)
        place = table.place(number, name)
        return place and StoredArray(self, table, number, place)

    def arrays(self, number: int, names: Collection[str] | None) -> dict[str, Array]:
        """Reads those of the named arrays that a record has. The shard must have a table."""
        table = self._table or self._load_table(number)
        places = table.places(number, table.names if names is None else names)
        arrays: dict[str, Array] = self.call_with_fill(
            number, self._read_all, table, number, places
        )
        return arrays

    def _read_all(
        self, fill: Fill, table: Table, number: int, places: dict[str, Place]
    ) -> dict[str, Array]:
        """Reads arrays of one record, in a single read if they lie close together."""
        if len(places) > 1:
            starts, stops = zip(*map(table.byte_range, places.values()), strict=True)
            start = min(starts)
            size = max(stops) - start
            if size < min(sum(stops) - sum(starts) + _MOST_UNWANTED_BYTES, _MOST_BYTES_TOGETHER):
                data = shard_table.read(fill, start, size)
                if all(place.kind.layout == "plain" for place in places.values()):
                    return {name: view_of(data, start, place) for name, place in places.items()}
                fill = functools.partial(_copy_from, data, start)
        return {
            name: StoredArray(self, table, number, place).read_from(fill)
            for name, place in places.items()
        }

    def record(self, number: int, names: Collection[str] | None, check: Check) -> dict[str, Any]:
        """A record's labels and fields, and all its arrays or the named ones."""
        if self.file.table is None:
            return decode(self.entry(number, check)[1], names)
        table = self._table or self._load_table(number)
        arrays = self.arrays(number, [HEADER, *(table.names if names is None else names)])
        header, _ = read_header(arrays.pop(HEADER).data)
        return decode_labels(header["__metadata__"]) | arrays

    def entry(self, number: int, check: Check) -> tuple[int, memoryview]:
        """For a shard without a table: the offset of a record's entry, and all its bytes.

        `check` is slow, so bytes that have passed it are known by a quick checksum from then on.
        """

        def read(fill: Fill) -> tuple[int, memoryview]:
            start, stop = self._find_chunks(fill)[number : number + 2].tolist()
            entry = shard_table.entry_in(shard_table.read(fill, start, stop - start))
            if (found := checksum(entry)) != self._checked[number]:
                check(_decode_unchecked(entry))
                self._checked[number] = found
            return shard_table.entry_offset(start, len(entry)), entry

        found: tuple[int, memoryview] = self.call_with_fill(number, read)
        return found

    def call_with_fill(self, number: int, read: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `read(fill, *arguments)` on a sound copy in the cache, or else on the shard."""
        if self._cache and (copy := self._cache.copy_of(self.file)):
            try:
                return read(shard_table.filling(copy), *arguments)
            except (DamageError, OSError) as error:
                self._cache.drop(self.file, error)
                self._chunks = None
        try:
            if self._fill is None:
                self._fill = shard_table.filling(
                    (self._folder / self.file.path).open(self.file.bytes)
                )
            return read(self._fill, *arguments)
        except (CorpusError, OSError) as error:
            raise self._explain(error, self.file, number) from None

    def _load_table(self, number: int) -> Table:
        file = self.file.table
        assert file is not None
        with self._lock:
            try:
                if self._table is None:
                    self._table = Table((self._folder / file.path).read_checked(file.checksum))
            except (CorpusError, OSError) as error:
                raise self._explain(error, file, number) from None
            return self._table

    def _find_chunks(self, fill: Fill) -> Array:
        with self._lock:
            if self._chunks is None:
                self._checked = np.zeros(self.file.records, np.uint64)
                self._chunks = shard_table.find_chunks(fill, self.file.bytes, self.file.records)
            return self._chunks

    def _explain(self, error: Exception, file: File, number: int) -> CorpusError:
        """An error that names the file and the record, and says what to do."""
        if isinstance(error, FileNotFoundError):
            error = why_missing(self._folder, file)
        cause = str(getattr(error, "strerror", None) or error).removesuffix(".")
        record = f"record {number} ({self._id_of(number)!r})"
        message = f"{self._folder / file.path}: {record} cannot be read: {cause}."
        if isinstance(error, DamageError):
            advice = RESTORE if file is self.file else f"{REMAKE_TABLE} If not: {RESTORE}"
            damage = RecordDamageError(f"{message} {advice}")
            damage.file, damage.cause = file.path, cause
            if file is not self.file or self._fill is None:
                damage.lost_file = str(self._folder / file.path)
            return damage
        if isinstance(error, ReplacedError):
            return ReplacedError(f"{message} Open it again.")
        if isinstance(error, RefusedError):
            return CorpusError(message)  # It says what to do.
        return CorpusError(f"{message} Check the drive or the connection, and try again.")


def _copy_from(data: memoryview, start: int, offset: int, out: memoryview) -> None:
    """Fills from bytes that were read already, from the offset `start` on."""
    out[:] = data[offset - start :][: len(out)]


def _decode_unchecked(entry: memoryview) -> dict[str, Any]:
    try:
        return decode(entry)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise DamageError(f"its bytes are not a record ({error})") from error
