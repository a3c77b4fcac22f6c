"""One shard, opened: an ArrayRecord file that is read by byte ranges, as its table directs."""

import bisect
import contextlib
import functools
import math
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, DamageError
from jaxtts_data.base.wording import log
from jaxtts_data.corpus import flac, shard_table
from jaxtts_data.corpus.index import Listing
from jaxtts_data.corpus.manifest import REMAKE_TABLE, RESTORE, File, ReplacedError, why_missing
from jaxtts_data.corpus.record import decode, decode_labels, read_header
from jaxtts_data.corpus.shard_cache import ShardCache
from jaxtts_data.corpus.shard_table import (
    BLOCK_BYTES,
    HEADER,
    Fill,
    Place,
    Range,
    Table,
    TableMaker,
)
from jaxtts_data.storage.cache import Values, cached
from jaxtts_data.storage.location import Location, OpenFile
from jaxtts_data.storage.service import RefusedError

_WRONG = "its bytes do not match their checksum"

_Call = Callable[..., Any]
"""`call(number, read, *arguments)` gives `read(fill, *arguments)`, as `Shard._call` does."""


class StoredArray:
    """One array of one record. Making it reads nothing. Threads can share it."""

    __slots__ = ("_call", "_number", "_place", "_table", "dtype", "is_plain", "shape")

    def __init__(self, call: _Call, table: Table, number: int, place: Place) -> None:
        self._call, self._table, self._number, self._place = call, table, number, place
        self.dtype, self.shape = place.kind.dtype, place.shape
        self.is_plain = place.kind.layout == "plain"

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        """`array[..., start:stop]`, read-only. `start` must lie within the array."""
        array: Array = self._call(self._number, self.read_from, start, stop)
        return array

    def read_whole_into(self, out: memoryview) -> None:
        """Puts all the bytes of a plain array straight into a buffer of their size."""
        self._call(self._number, self._fill_whole, out)

    def read_from(self, fill: Fill, start: int = 0, stop: int | None = None) -> Array:
        """As `read`, with the bytes from `fill`, and errors that give only their cause."""
        length = self.shape[-1] if self.shape else 0
        stop = length if stop is None or stop > length else stop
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

    A shard of format 1 has no table. On a disk it gets one at its first use, which is kept in the
    cache. That takes all of a sound shard. So in an object store, or if the shard is damaged, each
    record is read whole, checked against the index, and given a table of its own.

    Args:
        first: The number of its first record in `listing`.
    """

    def __init__(
        self, folder: Location, file: File, cache: ShardCache | None, listing: Listing, first: int
    ) -> None:
        self.file = file
        self._folder, self._cache, self._listing, self._first = folder, cache, listing, first
        self._lock = threading.Lock()
        self._fill: Fill | None = None
        self._table: Table | None = None
        self._is_by_record = False
        # Then: where each record's chunk is, and a checksum of those that have been checked.
        self._chunks: Sequence[int] = ()
        self._checked: Array | None = None

    def find(self, number: int, name: str) -> StoredArray | None:
        """A record's array, or None if it has none. It is unread if the shard has a table."""
        call, table, line = self._locate(number)
        place = table.place(line, name)
        return place and StoredArray(call, table, line, place)

    def arrays(self, number: int, names: Collection[str] | None, *more: str) -> dict[str, Array]:
        """Reads all of a record's arrays or those of the named ones that it has, and `more`."""
        call, table, line = self._locate(number)
        ranges = table.ranges(line, (*more, *(table.names if names is None else names)))
        arrays: dict[str, Array] = call(line, self._read_all, table, line, ranges)
        return arrays

    def _read_all(
        self, fill: Fill, table: Table, number: int, ranges: list[Range]
    ) -> dict[str, Array]:
        """Reads arrays of one record, in a single read if they lie close together."""
        arrays, data, first = {}, None, 0
        if len(ranges) > 1:
            _, starts, stops, _ = zip(*ranges, strict=True)
            first = min(starts)
            size = max(stops) - first
            if size < min(sum(stops) - sum(starts) + _MOST_UNWANTED_BYTES, _MOST_BYTES_TOGETHER):
                data = shard_table.read(fill, first, size)
                fill = functools.partial(_copy_from, data, first)
        for name, start, stop, plain in ranges:
            if data is not None and plain:
                known, dtype, shape = plain
                if checksum(data[start - first : stop - first]) != known:
                    raise DamageError(_WRONG)
                arrays[name] = np.ndarray(shape, dtype, data, start - first)
            elif place := table.place(number, name):
                arrays[name] = StoredArray(self._call, table, number, place).read_from(fill)
        return arrays

    def record(self, number: int, names: Collection[str] | None) -> dict[str, Any]:
        """As `arrays`, with the record's labels and fields."""
        arrays = self.arrays(number, names, HEADER)
        header, _ = read_header(arrays.pop(HEADER).data)
        return decode_labels(header["__metadata__"]) | arrays

    def make_table(self) -> bytes:
        """A table to store beside the shard. A damaged record is an error."""
        try:
            return self._table_of_sound_shard()
        except (CorpusError, OSError) as error:
            if self.file.table or not isinstance(error, DamageError):
                raise self._explain(error, self.file, 0, is_lost=True) from None
        maker = TableMaker()
        for number in range(self.file.records):
            if self._listing.position(self._first + number) < 0:
                maker.skip_record()  # There is nothing to check it by, but nobody will read it.
            else:
                maker.add(shard_table.entry_in(self._call(number, self._checked_chunk, number)))
        return maker.finish(self._call(0, shard_table.chunks_of, self.file))

    def _locate(self, number: int) -> tuple[_Call, Table, int]:
        """How to read a record's bytes, its table, and its line there."""
        if table := self._table or self._load_table(number):
            return self._call, table, number
        chunk, maker = self._call(number, self._checked_chunk, number), TableMaker()
        maker.add(shard_table.entry_in(chunk))
        fill = functools.partial(_copy_from, chunk, 0)
        return lambda _, read, *arguments: read(fill, *arguments), Table(maker.finish([0])), 0

    def _call(self, number: int, read: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `read(fill, *arguments)` on the copy in the cache, or else on the shard.

        An error names the record `number`. A copy is dropped only if the shard does better.
        """
        fault = None
        try:
            if self._cache and (copy := self._cache.copy_of(self.file)):
                try:
                    return read(shard_table.filling(copy), *arguments)
                except (DamageError, OSError) as error:
                    fault, self._chunks = error, ()
            if self._fill is None:
                self._fill = shard_table.filling(self._open())
            result = read(self._fill, *arguments)
        except (CorpusError, OSError) as error:
            raise self._explain(error, self.file, number, is_lost=self._fill is None) from None
        if self._cache and fault:
            self._cache.drop(self.file, fault)
        return result

    def _open(self) -> OpenFile:
        return (self._folder / self.file.path).open(self.file.bytes)

    def _load_table(self, number: int) -> Table | None:
        with self._lock:
            try:
                if self._table is None and not self._is_by_record:
                    self._table = self._read_table()
                    self._is_by_record = self._table is None
            except (CorpusError, OSError) as error:
                file = self.file.table or self.file
                raise self._explain(error, file, number, is_lost=True) from None
            return self._table

    def _read_table(self) -> Table | None:
        if table := self.file.table:
            return Table((self._folder / table.path).read_checked(table.checksum))
        if self._folder.worth_caching:
            _warn_of_format_1(self._folder)
            return None

        @functools.cache
        def make() -> Values:
            _warn_of_format_1(self._folder)
            return {"table": np.frombuffer(self._table_of_sound_shard(), np.uint8)}

        # Any error is raised again by the records that it concerns.
        with contextlib.suppress(DamageError, OSError):
            return Table(
                cached("tables", [self.file.checksum], lambda _: make(), make)["table"].data
            )
        return None

    def _table_of_sound_shard(self) -> bytes:
        return shard_table.make_table(self._open(), self.file)

    def _checked_chunk(self, fill: Fill, number: int) -> memoryview:
        """The index's hashes are slow, so bytes that passed are known by a quick checksum."""
        with self._lock:
            chunks = self._chunks = self._chunks or shard_table.chunks_of(fill, self.file)
            if self._checked is None:
                self._checked = np.zeros(self.file.records, np.uint64)
        chunk = shard_table.read(fill, chunks[number], chunks[number + 1] - chunks[number])
        if (found := checksum(chunk)) != self._checked[number]:
            with shard_table.parsing():
                record = decode(shard_table.entry_in(chunk))
            self._listing.check(self._first + number, record)
            self._checked[number] = found
        return chunk

    def _explain(self, error: Exception, file: File, number: int, *, is_lost: bool) -> CorpusError:
        """An error that names the file and the record, and says what to do."""
        if isinstance(error, FileNotFoundError):
            error = why_missing(self._folder, file)
        cause = str(getattr(error, "strerror", None) or error).removesuffix(".")
        record = f"record {number} ({self._listing.id_of(self._first + number)!r})"
        message = f"{self._folder / file.path}: {record} cannot be read: {cause}."
        if isinstance(error, DamageError):
            advice = RESTORE if file is self.file else f"{REMAKE_TABLE} If not: {RESTORE}"
            damage = RecordDamageError(f"{message} {advice}")
            damage.file, damage.cause = file.path, cause
            if is_lost:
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


@functools.cache
def _warn_of_format_1(folder: Location) -> None:
    log.warning(
        "%s has shards of format 1, which are slow to check. "
        "`jaxtts-data upgrade` makes loading quicker on every machine, and changes no batch.",
        folder,
    )
