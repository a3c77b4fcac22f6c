"""A local copy of an object, which fills as it is read, so that each byte is fetched about once.

The file has the object's bytes in their places, and then one mark for each page of them. It starts
as zeros. A page is written before its mark, and all writers write the same bytes. So threads and
processes can share a copy, and a kill loses only what was on its way. A power cut may leave a mark
without its page, so readers must check what they read.
"""

import errno
import fcntl
import functools
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from jaxtts_data.base.errors import CorpusError
from jaxtts_data.storage.disk import Disk, read_at
from jaxtts_data.storage.location import Location, OpenFile
from jaxtts_data.storage.object_store import ObjectStore

_PAGE_BYTES = 64 << 10
# Requests of a clip's size cost several times as much for each byte as those of a piece's size.
_PIECE_PAGES = 256
_PIECES_AT_ONCE = 32
_GAP = re.compile(b"\0+")

# By process, since a fork lacks the threads that would give its parent's slots back.
_slots: dict[int, threading.Semaphore] = {}
# When a fetch that others may have waited for last failed, by copy.
_failed_at: dict[Path, float] = {}


class Watcher(Protocol):
    def note_miss(self) -> None:
        """A read needs the source."""

    def note_fault(self, source: Location, error: Exception) -> None:
        """What is read of this source cannot be kept."""


def file_size(size: int) -> int:
    """That of the copy of an object of this size."""
    return size + _pages(size)


def opened(path: Path, source: Location, size: int, watcher: Watcher) -> OpenFile:
    """Reads as `source.open(size)` does.

    Raises:
        DamageError: if the file is not of `file_size(size)`.
        OSError: if it has gaps, and cannot be written.
    """
    file, marks = Disk(path).open(file_size(size)), bytearray(_pages(size))
    file.read_into([memoryview(marks)], size, file_size(size))
    if 0 not in marks:
        return file
    path.open("r+b").close()
    assert isinstance(source, ObjectStore)
    return _Incomplete(path, source, size, watcher)


@contextmanager
def alone_with(file: IO[bytes], *, wait: bool = True) -> Iterator[None]:
    """Keeps other threads and processes out. If it may not wait, it raises `BlockingIOError`."""
    fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do, if a fork has the file too.


@dataclass
class _Incomplete:
    """A read waits only for its own pages. The rest of their piece follows in the background.

    If the source limits requests, a read fetches its whole piece instead.
    """

    path: Path
    source: ObjectStore
    size: int
    watcher: Watcher
    has_room: bool = True

    def read_into(self, buffers: Sequence[memoryview], start: int, stop: int) -> None:
        with self.path.open("r+b", buffering=0) as file:
            gaps = self._gaps(file, range(start // _PAGE_BYTES, _pages(stop)))
            if not gaps or self._add(file, range(gaps[0].start, gaps[-1].stop)):
                read_at(file.fileno(), buffers, start, stop)
            else:
                self.source.open(self.size).read_into(buffers, start, stop)

    def _add(self, file: IO[bytes], pages: range) -> bool:
        """Whether they are now in the copy. On a full disk it stays, and serves what it has."""
        self.watcher.note_miss()
        try:
            if self.has_room and self.source.limits_requests:
                return self._fetch_in_turn(file, pages)
            if self.has_room:
                self._fetch_with_piece(file, pages)
                return True
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self.has_room = False
            self.watcher.note_fault(self.source, error)
        return False

    def _fetch_in_turn(self, file: IO[bytes], pages: range) -> bool:
        """False if a turn before it failed, or readers would sit out an outage one by one."""
        asked_at = time.monotonic()
        with alone_with(file):
            if _failed_at.get(self.path, 0.0) > asked_at:
                return False
            try:
                self._fill_pieces(file, pages)
            except CorpusError:
                _failed_at[self.path] = time.monotonic()
                raise
        return True

    def _fetch_with_piece(self, file: IO[bytes], pages: range) -> None:
        self._fetch(file, pages)
        slots = _slots.setdefault(os.getpid(), threading.Semaphore(_PIECES_AT_ONCE))
        if slots.acquire(blocking=False):
            follow = functools.partial(self._follow, pages, slots)
            threading.Thread(target=follow, name="jaxtts-cache", daemon=True).start()

    def _follow(self, pages: range, slots: threading.Semaphore) -> None:
        """It skips a copy that another is filling, and leaves a fault to the read that meets it."""
        try:
            with (
                suppress(CorpusError, OSError),
                self.path.open("r+b", buffering=0) as file,
                alone_with(file, wait=False),
            ):
                self._fill_pieces(file, pages)
        finally:
            slots.release()

    def _fill_pieces(self, file: IO[bytes], pages: range) -> None:
        for first in range(pages.start - pages.start % _PIECE_PAGES, pages.stop, _PIECE_PAGES):
            piece = range(first, min(first + _PIECE_PAGES, _pages(self.size)))
            while gaps := self._gaps(file, piece):
                self._fetch(file, gaps[0])

    def _gaps(self, file: IO[bytes], pages: range) -> list[range]:
        marks = bytearray(len(pages))
        read_at(file.fileno(), [memoryview(marks)], self.size + pages.start, self.size + pages.stop)
        return [pages[gap.start() : gap.end()] for gap in _GAP.finditer(marks)]

    def _fetch(self, file: IO[bytes], pages: range) -> None:
        start, stop = pages.start * _PAGE_BYTES, min(pages.stop * _PAGE_BYTES, self.size)
        take = functools.partial(_write_at, file, start)
        self.source.object.read_range(start, stop, self.size, take)
        _write_at(file, self.size + pages.start, [b"\1" * len(pages)])


def _pages(size: int) -> int:
    return -(-size // _PAGE_BYTES)


def _write_at(file: IO[bytes], offset: int, chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        while chunk:  # A disk that is filling up takes a part, and refuses the next.
            written = os.pwrite(file.fileno(), chunk, offset)
            chunk, offset = chunk[written:], offset + written
