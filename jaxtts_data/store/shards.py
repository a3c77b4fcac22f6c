"""Reading and writing ArrayRecord files, with the checks that the library leaves to its caller."""

import contextlib
import os
import resource
import threading
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from jaxtts_data.base.errors import CorpusError, DamageError
from jaxtts_data.files.local import publish, temporary_name
from jaxtts_data.store.manifest import SHARDS, File, why_missing

# The defaults compress, and read ahead: both make random access several times slower.
_WRITE_OPTIONS = "group_size:1,uncompressed"
_READ_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"
_MOST_OPEN = 16_384


def write_shard(folder: Path, stem: str, blobs: Iterable[bytes]) -> File:
    """Writes a shard into a corpus's folder, under a name that ends with its hash.

    Such a name never replaces different bytes, so writing does not harm a corpus that is there.
    """
    (folder / SHARDS).mkdir(parents=True, exist_ok=True)
    temporary = temporary_name(folder / SHARDS / stem)
    try:
        writer = _writing(ArrayRecordWriter, str(temporary), _WRITE_OPTIONS)
        count = 0
        for data in blobs:
            _writing(writer.write, data)
            count += 1
        _writing(writer.close)
        measured = File.measure(temporary, "", count)
        path = f"{SHARDS}/{stem}-{measured.sha256[:12]}.arrayrecord"
        publish(temporary, folder / path)
    finally:
        temporary.unlink(missing_ok=True)
    return File(path, measured.bytes, measured.sha256, count)


def _writing(call: Any, *args: Any) -> Any:
    try:
        return call(*args)
    except RuntimeError as error:
        raise OSError(str(error)) from error


class _OpenShards:
    """The process's most recently used readers. Each holds a file descriptor until it is dropped.

    A reader is never closed by hand, since another thread may still be reading from it.
    """

    def __init__(self) -> None:
        self.readers: OrderedDict[tuple[object, str], Any] = OrderedDict()

    def get(self, owner: object, folder: Path, shard: File) -> Any:
        key = (owner, shard.path)
        try:
            self.readers.move_to_end(key)
            return self.readers[key]
        except KeyError:
            pass
        reader = _open(folder, shard)
        limit = _room_for(len(self.readers) + 1)
        with self.lock:
            self.readers[key] = reader
            while len(self.readers) > limit:
                self.readers.popitem(last=False)
        return reader

    def drop(self, owner: object) -> None:
        for key in list(self.readers):
            if key[0] is owner:
                self.readers.pop(key, None)

    lock = threading.Lock()


def _room_for(wanted: int) -> int:
    """How many shards may stay open: a quarter of the limit on files, raised if need be."""
    wanted = min(wanted, _MOST_OPEN)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return _MOST_OPEN
    raised = 4 * _MOST_OPEN if hard == resource.RLIM_INFINITY else min(hard, 4 * _MOST_OPEN)
    if soft // 4 < wanted and soft < raised:
        with contextlib.suppress(ValueError, OSError):  # The system allows no more.
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
            soft = raised
    return min(_MOST_OPEN, soft // 4)


_open_shards = _OpenShards()
os.register_at_fork(after_in_child=lambda: setattr(_open_shards, "lock", threading.Lock()))


def read_blob(owner: object, folder: Path, shard: File, row: int) -> bytes:
    """Reads one record's bytes. The file stays open for `owner` until `close_shards`.

    The errors give the cause alone: the caller knows which record was wanted.
    """
    try:
        data: bytes = _open_shards.get(owner, folder, shard).read([row])[0]
    except RuntimeError as error:
        raise _classify(error) from error
    return data


def close_shards(owner: object) -> None:
    _open_shards.drop(owner)


def _open(folder: Path, shard: File) -> Any:
    try:
        size = (folder / shard.path).stat().st_size
    except FileNotFoundError:
        raise why_missing(folder, shard) from None
    except OSError as error:
        raise CorpusError(error.strerror) from error
    if size != shard.bytes:
        raise DamageError(f"the file has {size:,} bytes instead of {shard.bytes:,}")
    reader = ArrayRecordReader(str(folder / shard.path), _READ_OPTIONS)
    if not reader.ok():
        reader.close()  # Opening never raises. Closing raises the reason why it failed.
    if reader.num_records() != shard.records:
        raise DamageError(f"the file has {reader.num_records()} records instead of {shard.records}")
    return reader


def _classify(error: RuntimeError) -> CorpusError:
    """Tells a failed system call, which may succeed next time, from bad bytes."""
    cause = str(error).split(";")[0]
    return CorpusError(cause) if "() failed" in cause else DamageError(cause)
