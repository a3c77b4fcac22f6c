"""One shard, opened: an ArrayRecord file that is read by byte ranges, as its table directs."""

import functools
import threading
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, DamageError
from jaxtts_data.files.location import Location
from jaxtts_data.files.service import RefusedError
from jaxtts_data.store import blob, riegeli
from jaxtts_data.store.manifest import REMAKE_TABLE, RESTORE, File, ReplacedError, why_missing
from jaxtts_data.store.record import decode, decode_labels
from jaxtts_data.store.riegeli import Fill
from jaxtts_data.store.shard_cache import ShardCache
from jaxtts_data.store.stored_array import StoredArray, view_of
from jaxtts_data.store.table import HEADER, Place, Table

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
                data = riegeli.read(fill, start, size)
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
        header, _ = blob.read_header(arrays.pop(HEADER).data)
        return decode_labels(header["__metadata__"]) | arrays

    def entry(self, number: int, check: Check) -> tuple[int, memoryview]:
        """For a shard without a table: the offset of a record's entry, and all its bytes.

        `check` is slow, so bytes that have passed it are known by a quick checksum from then on.
        """

        def read(fill: Fill) -> tuple[int, memoryview]:
            start, stop = self._find_chunks(fill)[number : number + 2].tolist()
            entry = riegeli.entry_in(riegeli.read(fill, start, stop - start))
            if (found := checksum(entry)) != self._checked[number]:
                check(_decode_unchecked(entry))
                self._checked[number] = found
            return riegeli.entry_offset(start, len(entry)), entry

        found: tuple[int, memoryview] = self.call_with_fill(number, read)
        return found

    def call_with_fill(self, number: int, read: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `read(fill, *arguments)` on a sound copy in the cache, or else on the shard."""
        if self._cache and (copy := self._cache.copy_of(self.file)):
            try:
                return read(riegeli.filling(copy), *arguments)
            except (DamageError, OSError) as error:
                self._cache.drop(self.file, error)
                self._chunks = None
        try:
            if self._fill is None:
                self._fill = riegeli.filling((self._folder / self.file.path).open(self.file.bytes))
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
                self._chunks = riegeli.find_chunks(fill, self.file.bytes, self.file.records)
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
