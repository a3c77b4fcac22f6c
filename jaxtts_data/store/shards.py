"""One shard: an ArrayRecord file, written by that library and read by byte ranges."""

import threading
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter
from xxhash import xxh3_64_intdigest

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import CorpusError, DamageError
from jaxtts_data.files.disk import Disk
from jaxtts_data.files.local import temporary_name
from jaxtts_data.files.location import Location, OpenFile
from jaxtts_data.store import ranges
from jaxtts_data.store.manifest import SHARDS, File, why_missing
from jaxtts_data.store.record import decode
from jaxtts_data.store.shard_cache import ShardCache

_Result = TypeVar("_Result")

# By default ArrayRecord compresses records in groups, and then no record can be read alone.
_WRITE_OPTIONS = "group_size:1,uncompressed"


def write_shard(folder: Location, scratch: Path, stem: str, blobs: Iterable[bytes]) -> File:
    """Writes a shard into a corpus's folder, under a name that ends with its hash.

    Such a name never replaces different bytes, so writing does not harm a corpus that is there.
    """
    temporary = temporary_name(scratch / stem)
    writer, count = _writing(ArrayRecordWriter, str(temporary), _WRITE_OPTIONS), 0
    for data in blobs:
        _writing(writer.write, data)
        count += 1
    _writing(writer.close)
    size, sha256 = Disk(temporary).measure()
    shard = File(f"{SHARDS}/{stem}-{sha256[:12]}.arrayrecord", size, sha256, count)
    (folder / shard.path).move_in(temporary)
    return shard


def _writing(call: Any, *args: Any) -> Any:
    """ArrayRecord reports a full disk as a RuntimeError."""
    try:
        return call(*args)
    except RuntimeError as error:
        raise OSError(str(error)) from error


class Shard:
    """Reads a shard's records. Nothing is touched before the first read. Threads can share it.

    Errors give the cause alone, since the caller knows which record it wanted.
    """

    def __init__(self, folder: Location, file: File, cache: ShardCache | None) -> None:
        self.file = file
        self._folder, self._cache = folder, cache
        self._opened: OpenFile | None = None
        self._offsets: Array | None = None
        self._checksums = np.zeros(0, np.uint64)
        self._lock = threading.Lock()

    def record(
        self, number: int, arrays: Collection[str] | None, check: Callable[[dict[str, Any]], None]
    ) -> dict[str, Any]:
        """A record as `decode` gives it.

        Args:
            check: Raises `DamageError` unless a whole record is what the index says. That is slow,
                so bytes that have passed once are known by a quick checksum from then on.
        """

        def read(file: OpenFile) -> dict[str, Any]:
            data = ranges.read_record(file.read, self._find_records(file), number)
            checksum = xxh3_64_intdigest(data)
            if checksum == self._checksums[number]:
                return decode(data, arrays)
            check(record := _decode_unchecked(data))
            self._checksums[number] = checksum
            return {
                name: value
                for name, value in record.items()
                if arrays is None or name in arrays or not isinstance(value, np.ndarray)
            }

        return self._reading(read)

    def _find_records(self, file: OpenFile) -> Array:
        with self._lock:
            if self._offsets is None:
                self._offsets = ranges.read_offsets(file.read, self.file.bytes, self.file.records)
                self._checksums = np.zeros(self.file.records, np.uint64)
            return self._offsets

    def _reading(self, read: Callable[[OpenFile], _Result]) -> _Result:
        """Calls `read` with the cached copy of the shard if there is a sound one, or the shard."""
        if self._cache and (copy := self._cache.copy_of(self.file)):
            try:
                return read(copy)
            except (DamageError, OSError) as error:
                self._cache.drop(self.file, error)
                self._offsets = None
        try:
            self._opened = self._opened or (self._folder / self.file.path).open(self.file.bytes)
            return read(self._opened)
        except FileNotFoundError:
            raise why_missing(self._folder, self.file) from None
        except OSError as error:
            raise CorpusError(error.strerror) from error


def _decode_unchecked(data: bytes) -> dict[str, Any]:
    try:
        return decode(data)
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        OverflowError,
    ) as error:
        raise DamageError(f"its bytes are not a record ({error})") from error
