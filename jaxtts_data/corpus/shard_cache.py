"""Copies of an object store's shards on the local disk, within a size that all processes keep to.

A full cache takes no more. Training reads every shard all the time, so evicting the least recently
used one would only add traffic. Only shards that lie idle make room.
"""

import contextlib
import logging
import math
import os
import time
from pathlib import Path
from typing import NamedTuple

from jaxtts_data.base.errors import DamageError
from jaxtts_data.base.wording import log
from jaxtts_data.corpus.manifest import File
from jaxtts_data.storage import growing_copy
from jaxtts_data.storage.cache import cache_folder
from jaxtts_data.storage.location import Location, OpenFile

_IDLE_SECONDS = 3600
_LOOK_AGAIN_SECONDS = 60
_HITS_WHEN_WARM = 256


class _Held(NamedTuple):
    copy: OpenFile | None
    until: float


class ShardCache:
    """A shard gets its room when it is first read. Its copy is named by its checksum.

    Nothing vouches for a copy's bytes: readers check them, as they check those of the store.
    """

    def __init__(self, source: Location, limit: float) -> None:
        self._source, self._limit = source, limit
        self._folder = cache_folder() / "shards"
        self._held: dict[str, _Held] = {}
        self._sizes: dict[str, int] = {}
        self._full_until = 0.0
        self._warned = False
        self._hits_in_a_row = 0

    @property
    def is_warm(self) -> bool:
        """Whether no recent read needed the store. Not all need be here: some shards go unread."""
        return self._hits_in_a_row >= _HITS_WHEN_WARM

    def copy_of(self, shard: File) -> OpenFile | None:
        """The shard's copy, which fetches what it lacks, or None if there can be none for now."""
        now, held = time.monotonic(), self._held.get(shard.checksum)
        if held is None or now > held.until:
            held = self._held[shard.checksum] = _Held(self._open(shard), now + _LOOK_AGAIN_SECONDS)
        self._hits_in_a_row = self._hits_in_a_row + 1 if held.copy else 0
        return held.copy

    def bypass(self, shard: File) -> None:
        """From now on this process reads the shard from the store."""
        self._held[shard.checksum] = _Held(None, math.inf)

    def drop(self, shard: File, why: Exception) -> None:
        """Removes a copy that could not give what the store gives. A new one is begun later."""
        self._held[shard.checksum] = _Held(None, time.monotonic() + _LOOK_AGAIN_SECONDS)
        with contextlib.suppress(OSError):
            self._path(shard).unlink()
            log.warning("Dropping the cached copy of %s: %s", self._source / shard.path, why)

    def note_miss(self) -> None:
        self._hits_in_a_row = 0

    def note_fault(self, source: Location, error: Exception) -> None:
        level, self._warned = logging.INFO if self._warned else logging.WARNING, True
        log.log(level, "%s is not cached: %s", source, error)

    def _path(self, shard: File) -> Path:
        return self._folder / f"{shard.checksum}.copy"

    def _open(self, shard: File) -> OpenFile | None:
        path, source = self._path(shard), self._source / shard.path
        with contextlib.suppress(OSError):  # A cache that is read-only can still be used.
            os.utime(path)  # It tells other processes that the copy is in use.
        try:
            with contextlib.suppress(FileNotFoundError, DamageError):
                return growing_copy.opened(path, source, shard.bytes, self)
            if time.monotonic() >= self._full_until and self._reserve(path, shard.bytes):
                return growing_copy.opened(path, source, shard.bytes, self)
        except (OSError, DamageError) as error:
            self.note_fault(source, error)
        return None

    def _reserve(self, path: Path, shard_bytes: int) -> bool:
        """Whether there is now a copy. One of the wrong size is begun again."""
        size = growing_copy.file_size(shard_bytes)
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / ".lock").open("ab") as lock, growing_copy.alone_with(lock):
            if (status := _stat(path)) and status.st_size == size:
                return True  # Another reader has just made it.
            path.unlink(missing_ok=True)
            if not self._make_room(size):
                self._full_until = time.monotonic() + _LOOK_AGAIN_SECONDS
                return False
            with path.open("xb") as file:
                file.truncate(size)
            return True

    def _make_room(self, size: int) -> bool:
        """Every file counts, whichever release left it. A name always stands for one size."""
        names = os.listdir(self._folder)  # noqa: PTH208 (there may be thousands, for each shard)
        for name in set(names).difference(self._sizes):
            if (status := _stat(self._folder / name)) and status.st_size:
                self._sizes[name] = status.st_size
        sizes = {name: self._sizes[name] for name in names if name in self._sizes}
        if (excess := sum(sizes.values()) + size - self._limit) <= 0:
            return True
        used_at = {name: s.st_mtime for name in sizes if (s := _stat(self._folder / name))}
        idle = [name for name, at in used_at.items() if time.time() - at > _IDLE_SECONDS]
        if excess > sum(sizes[name] for name in idle):
            return False
        for name in sorted(idle, key=used_at.__getitem__):
            if excess > 0:
                _evict(self._folder / name)
                excess -= sizes[name]
        return True


def _evict(path: Path) -> None:
    """It is emptied too, or an idle reader that has it open would keep its room on the disk."""
    with contextlib.suppress(OSError), path.open("r+b") as file:
        path.unlink()
        if not os.fstat(file.fileno()).st_nlink:  # It has no other name.
            file.truncate(0)
    path.unlink(missing_ok=True)


def _stat(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None
