"""The files of a corpus in a bucket: records by ranged requests, and the rest fetched once."""

import contextlib
import fcntl
import functools
import io
import logging
import threading
from pathlib import Path
from typing import IO

import pyarrow as pa

from jaxtts_data.base.audio import Array
from jaxtts_data.base.errors import DamageError
from jaxtts_data.files.local import cache_folder, replacing
from jaxtts_data.files.object_store import BucketPath
from jaxtts_data.store import ranges
from jaxtts_data.store.manifest import RESTORE, File, why_missing
from jaxtts_data.store.shard_cache import ShardCache

_log = logging.getLogger("jaxtts_data")


class RemoteShards:
    """A shard costs one request when it is first used, and then one for each record."""

    def __init__(self, folder: BucketPath, cache_bytes: int) -> None:
        self._folder = folder
        self._cache = ShardCache(folder, cache_bytes) if cache_bytes else None
        self._offsets: dict[str, Array] = {}
        self._locks: dict[str, threading.Lock] = {}

    def read(self, shard: File, row: int) -> tuple[bytes, bool]:
        """A record's bytes, and whether they were checked. Errors are those of `read_blob`."""
        if self._cache and (data := self._cache.read(shard, row)) is not None:
            return data, True
        fetch = functools.partial(self._fetch, shard)
        if shard.path not in self._offsets:
            with self._locks.setdefault(shard.path, threading.Lock()):
                if shard.path not in self._offsets:
                    offsets = ranges.read_offsets(fetch, shard.bytes, shard.records)
                    self._offsets[shard.path] = offsets
        return ranges.read_record(fetch, self._offsets[shard.path], row), False

    def _fetch(self, shard: File, start: int, stop: int) -> bytes:
        try:
            data, size = (self._folder / shard.path).read_range(start, stop)
        except FileNotFoundError:
            raise why_missing(self._folder, shard) from None
        if size != shard.bytes:
            raise DamageError(f"the file has {size:,} bytes instead of {shard.bytes:,}")
        return data


def open_copy(folder: BucketPath, file: File) -> pa.NativeFile:
    """Opens a checked copy of a file, which is kept on disk under its checksum.

    The processes of a machine fetch it once between them.
    """
    path = cache_folder() / "indexes" / file.sha256
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            with contextlib.suppress(OSError):  # The lock only saves work.
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_copy(path, file):
                with replacing(path) as temporary, temporary.open("wb") as copy:
                    download(folder, file, copy)
            return pa.OSFile(str(path))
    except OSError as error:
        _log.warning(
            "%s cannot be kept in %s (%s), so every start will fetch it. "
            "Set JAXTTS_CACHE_DIR to a folder that you can write.",
            folder / file.path,
            path.parent,
            error,
        )
    memory = io.BytesIO()
    download(folder, file, memory)
    return pa.BufferReader(memory.getvalue())


def download(folder: BucketPath, file: File, copy: IO[bytes]) -> None:
    path = folder / file.path
    try:
        found = path.download(copy)
    except FileNotFoundError:
        raise DamageError(f"{path} is missing. {RESTORE}") from None
    if found != (file.bytes, file.sha256):
        raise DamageError(f"{path} was changed or damaged: its checksum is wrong. {RESTORE}")


def _is_copy(path: Path, file: File) -> bool:
    return path.exists() and File.measure(path, file.path, file.records) == file
