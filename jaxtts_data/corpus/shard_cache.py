"""Copies of an object store's shards on the local disk, within a size that all processes keep to.

A full cache takes no more. Training reads every shard all the time, so evicting the least recently
used one would fetch a whole shard for each record. Only shards that lie idle make room.
"""

import contextlib
import fcntl
import logging
import os
import threading
import time
from pathlib import Path
from typing import IO, NamedTuple

from filelock import FileLock

from jaxtts_data.base.errors import CorpusError, DamageError
from jaxtts_data.base.wording import log
from jaxtts_data.corpus.manifest import File
from jaxtts_data.storage.cache import cache_folder
from jaxtts_data.storage.disk import Disk, publish
from jaxtts_data.storage.location import Location, OpenFile

_IDLE_SECONDS = 3600
_LOOK_AGAIN_SECONDS = 60
_DOWNLOADS = 2
_HITS_WHEN_WARM = 256


class _Copy(NamedTuple):
    file: OpenFile
    opened_at: float


class ShardCache:
    """A shard is fetched when it is first read, and named by its checksum.

    That happens in the background, unless the source limits requests. Then readers wait for it.
    """

    def __init__(self, source: Location, limit: float) -> None:
        self._source, self._limit = source, limit
        self._folder = cache_folder() / "shards"
        self._held: dict[str, _Copy] = {}
        self._tried: dict[str, float] = {}
        self._slots: dict[int, threading.Semaphore] = {}
        self._full_until = 0.0
        self._warned = False
        self._hits_in_a_row = 0

    @property
    def is_warm(self) -> bool:
        """Whether all recent reads found a copy. Not every shard need have one: some go unread."""
        return self._hits_in_a_row >= _HITS_WHEN_WARM

    @property
    def _downloads(self) -> threading.Semaphore:
        """This process's own. A fork lacks the threads that would give its parent's slots back."""
        return self._slots.setdefault(os.getpid(), threading.Semaphore(_DOWNLOADS))

    def copy_of(self, shard: File) -> OpenFile | None:
        """The shard's copy, or None if there is none yet."""
        if copy := self._open(shard):
            self._hits_in_a_row += 1
            return copy
        self._hits_in_a_row = 0
        if self._source.limits_requests:
            self._wait_for(shard)
            return self._open(shard)
        if self._is_due(shard) and self._downloads.acquire(blocking=False):
            self._tried[shard.checksum] = time.monotonic() + _LOOK_AGAIN_SECONDS
            threading.Thread(None, self._fill, "jaxtts-cache", (shard,), daemon=True).start()
        return None

    def _open(self, shard: File) -> OpenFile | None:
        now, copy = time.monotonic(), self._held.get(shard.checksum)
        if copy is None or now - copy.opened_at > _LOOK_AGAIN_SECONDS:
            self._held.pop(shard.checksum, None)
            try:
                os.utime(self._path(shard))  # It tells other processes that the copy is in use.
                file = Disk(self._path(shard)).open(shard.bytes)
            except OSError:
                return None
            except DamageError as error:
                self.drop(shard, error)
                return None
            copy = self._held[shard.checksum] = _Copy(file, now)
        return copy.file

    def drop(self, shard: File, why: Exception) -> None:
        log.warning("Dropping the cached copy of %s: %s", self._source / shard.path, why)
        self._held.pop(shard.checksum, None)
        with contextlib.suppress(OSError):
            self._path(shard).unlink()

    def _path(self, shard: File) -> Path:
        return self._folder / f"{shard.checksum}.arrayrecord"

    def _is_due(self, shard: File) -> bool:
        return time.monotonic() >= max(self._full_until, self._tried.get(shard.checksum, 0.0))

    def _wait_for(self, shard: File) -> None:
        """Of the threads and processes that want a shard, one fetches it."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self._path(shard).with_suffix(".lock")):
                if self._is_due(shard) and not self._path(shard).exists():
                    self._downloads.acquire()
                    self._tried[shard.checksum] = time.monotonic() + _LOOK_AGAIN_SECONDS
                    self._fill(shard)
        except (OSError, NotImplementedError) as error:
            self._warn(shard, error)

    def _warn(self, shard: File, error: Exception) -> None:
        level = logging.INFO if self._warned else logging.WARNING
        log.log(level, "%s is not cached: %s", self._source / shard.path, error)
        self._warned = True

    def _fill(self, shard: File) -> None:
        part = self._folder / f"{shard.checksum}.part"
        try:
            if (file := self._reserve(part, shard.bytes)) is None:
                return
            with file:
                try:
                    if (self._source / shard.path).measure(shard.checksum, file) != (
                        shard.bytes,
                        shard.checksum,
                    ):
                        self._tried[shard.checksum] = float("inf")
                        raise CorpusError("its checksum is wrong. Run `jaxtts-data verify`")
                    publish(part, part.with_suffix(".arrayrecord"))
                except BaseException:
                    part.unlink(missing_ok=True)
                    raise
        except (CorpusError, OSError) as error:
            self._warn(shard, error)
        finally:
            self._downloads.release()

    def _reserve(self, part: Path, size: int) -> IO[bytes] | None:
        """A locked file of the shard's size. None if there is no room, or somebody else has it."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / ".lock"):
            # Downloads go on meanwhile. Parts are listed first, so that a rename hides no file.
            busy = {path.stem: n for path in self._folder.glob("*.part") if (n := _busy(path))}
            whole = {path: s for path in self._folder.glob("*.arrayrecord") if (s := _stat(path))}
            sizes = busy | {path.stem: status.st_size for path, status in whole.items()}
            if part.stem in sizes:
                return None
            excess = sum(sizes.values()) + size - self._limit
            idle = [p for p, s in whole.items() if time.time() - s.st_mtime > _IDLE_SECONDS]
            if excess > sum(sizes[path.stem] for path in idle):
                self._full_until = time.monotonic() + _LOOK_AGAIN_SECONDS
                return None
            for path in sorted(idle, key=lambda path: whole[path].st_mtime):
                if excess > 0:
                    path.unlink(missing_ok=True)
                    excess -= sizes[path.stem]
            with contextlib.ExitStack() as stack:
                file = stack.enter_context(part.open("wb"))
                fcntl.flock(file, fcntl.LOCK_EX)
                file.truncate(size)
                stack.pop_all()
            return file


def _busy(part: Path) -> int:
    """The size of a download that is running. One whose process has died is removed."""
    with contextlib.suppress(FileNotFoundError), part.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return os.fstat(file.fileno()).st_size
        part.unlink()
    return 0


def _stat(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None
