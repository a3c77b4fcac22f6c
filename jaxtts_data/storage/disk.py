"""`Disk`: the `Location` of a file or a folder on this machine, and safe ways to write there."""

import errno
import fcntl
import hashlib
import os
import re
import resource
import shutil
import threading
import uuid
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from jaxtts_data.base.digest import file_hasher
from jaxtts_data.base.errors import CorpusError, DamageError
from jaxtts_data.storage.location import Content, Location, Measure

StrPath = str | os.PathLike[str]

LOCK = ".lock"
TEMPORARY = re.compile(r"\..*\.[0-9a-f]{32}\.tmp")
"""Matches what `temporary_name` gives."""

_LARGE_BYTES = 64 << 10
# Linux allows a process 65,530 mappings, and its own memory needs some of them.
_may_be_mapped = threading.Semaphore(40_000)
_MOST_BUFFERS = 1024  # What one system call takes.

# Files that are read all the time stay open, but only up to a quarter of the process's limit.
_may_stay_open = threading.Semaphore(
    min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 1 << 16) // 4
)


@dataclass(frozen=True)
class Disk(Location):
    path: Path

    reads_at_once = 1
    worth_caching = False

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> "Disk":
        return Disk(self.path / name)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def parent(self) -> "Disk":
        return Disk(self.path.parent)

    @property
    def limits_requests(self) -> bool:
        return False

    def absolute(self) -> "Disk":
        return Disk(self.path.absolute())

    def for_users(self) -> Path:
        return self.path

    def route(self) -> str:
        return ""

    def exists(self) -> bool:
        return self.path.exists()

    def modified(self) -> float:
        return self.path.stat().st_mtime

    def list(self) -> dict[str, int]:
        sizes = {}
        for path in self.path.iterdir() if self.path.is_dir() else ():
            with suppress(FileNotFoundError):  # A writer has just renamed it.
                sizes[path.name] = (path.stat() if path.exists() else path.lstat()).st_size
        return sizes

    def read_bytes(self) -> bytes:
        return self.path.read_bytes()

    def read_checked(self, checksum: str) -> Content:
        content, state = load(self.path), file_hasher(checksum)
        state.update(content)
        if state.hexdigest() != checksum:
            raise DamageError("its checksum is wrong")
        return content

    def open(self, size: int) -> "_OpenFile":
        return _OpenFile(self.path, size)

    def measure(self, like: str = "") -> Measure:
        with self.path.open("rb") as file:
            checksum = hashlib.file_digest(file, lambda: file_hasher(like)).hexdigest()
            return Measure(file.tell(), checksum)

    def still_holds(self, written: Measure) -> bool:
        return self.exists() and self.measure(written.checksum) == written

    def write(self, content: Content) -> None:
        self.path.parent.mkdir(exist_ok=True)
        with replacing(self.path) as temporary:
            temporary.write_bytes(content)

    def move_in(self, file: Path) -> None:
        self.path.parent.mkdir(exist_ok=True)
        publish(file, self.path)

    @contextmanager
    def claim(self, scratch: str, committed: Collection[str]) -> Iterator["_Claim"]:
        if self.path.exists() and not self.path.is_dir():
            raise CorpusError(f"{self} is a file. Pass a new or an empty folder.")
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with locked(self.path, self), _Claim(self, self.path / scratch) as claim:
                yield claim
        finally:
            if is_new:
                _remove_if_empty(self.path)


class _OpenFile:
    def __init__(self, path: Path, size: int) -> None:
        self._path, self._size = path, size
        self._kept: int | None = None
        descriptor = self._open()
        if _may_stay_open.acquire(blocking=False):
            self._kept = descriptor
            weakref.finalize(self, _close_kept, descriptor).atexit = False
        else:
            os.close(descriptor)

    def read_into(self, buffers: Sequence[memoryview], start: int, stop: int) -> None:
        descriptor = self._open() if self._kept is None else self._kept
        try:
            read_at(descriptor, buffers, start, stop)
        finally:
            if self._kept is None:
                os.close(descriptor)

    def _open(self) -> int:
        descriptor = os.open(self._path, os.O_RDONLY)
        if (size := os.fstat(descriptor).st_size) != self._size:
            os.close(descriptor)
            raise DamageError(f"the file has {size:,} bytes instead of {self._size:,}")
        return descriptor


def read_at(descriptor: int, buffers: Sequence[memoryview], start: int, stop: int) -> None:
    """As `OpenFile.read_into`, for a file that is open already."""
    if len(buffers) > _MOST_BUFFERS or os.preadv(descriptor, buffers, start) < stop - start:
        _read_patiently(descriptor, buffers, start)


def _read_patiently(descriptor: int, buffers: Sequence[memoryview], position: int) -> None:
    """A network file system may give fewer bytes than were asked for, and the rest later."""
    for buffer in buffers:
        while buffer:
            if not (count := os.preadv(descriptor, [buffer], position)):
                raise DamageError("the file is cut short")
            buffer, position = buffer[count:], position + count


def _close_kept(descriptor: int) -> None:
    os.close(descriptor)
    _may_stay_open.release()


class _Claim:
    """On some mounts a lock keeps out only this machine's writers.

    A writer from another then empties `scratch`, so ours is the claim only while our mark is there.
    """

    def __init__(self, folder: Location, scratch: Path) -> None:
        self.folder, self.scratch = folder, scratch
        self._mark = scratch / f".claim-{uuid.uuid4().hex}"

    def __enter__(self) -> "_Claim":
        self._tidy()  # After a writer that was killed.
        self.scratch.mkdir(parents=True)
        self._mark.touch()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._mark.exists():
            self._tidy()
            _remove_if_empty(self.scratch.parent)
        elif isinstance(error, FileNotFoundError):  # The other writer has removed our files.
            self.confirm()

    def confirm(self) -> None:
        if not self._mark.exists():
            raise CorpusError(
                f"Another process is writing to {self.folder}, or has removed {self.scratch}. "
                "Wait for it, or stop it, and run the same command again."
            )

    def commit(self, name: str, content: Content) -> None:
        self.confirm()
        (self.folder / name).write(content)

    def remove(self, subfolder: str, unwanted: Callable[[str], bool]) -> None:
        for path in Path(self.folder, subfolder).glob("*"):
            if unwanted(path.name) and not path.is_dir():
                self.confirm()
                path.unlink()
        _remove_if_empty(Path(self.folder, subfolder))

    def _tidy(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        for pattern in (".*.tmp", "*/.*.tmp"):
            for path in Path(self.folder).glob(pattern):
                if TEMPORARY.fullmatch(path.name):
                    path.unlink(missing_ok=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def load(path: Path) -> bytes | memoryview:
    """A file's content. A large one is mapped, so that processes share one copy in memory."""
    if path.stat().st_size < _LARGE_BYTES or not _may_be_mapped.acquire(blocking=False):
        return path.read_bytes()
    # Python's own mmap would keep a descriptor open for as long as the mapping lives.
    with pa.memory_map(os.fsencode(path)) as file:
        content = np.frombuffer(file.read_buffer(), np.uint8)
    weakref.finalize(content, _may_be_mapped.release).atexit = False
    return content.data


def temporary_name(path: Path) -> Path:
    """A hidden name beside `path` that no other process will choose."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")


def publish(temporary: Path, path: Path) -> None:
    """Renames a finished file into place, in an order that survives a power cut."""
    _sync(temporary)
    temporary.replace(path)
    _sync(path.parent)


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yields a name to write to, which becomes `path` if the block ends without an error.

    Unless it is `durable`, nothing waits for the disk, and a power cut may leave it damaged.
    """
    temporary = temporary_name(path)
    try:
        yield temporary
        (publish if durable else Path.replace)(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(folder: Path, guarded: Location) -> Iterator[None]:
    """Keeps other writers of `guarded` out. The lock ends with its process, however that ends.

    `filelock` will not do here. It may leave its file behind in users' corpora, and on a file
    system without locks it may fall back on a kind of lock that outlives a killed process.
    """
    path = folder / LOCK
    while True:
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CorpusError(
                    f"Another process is writing to {guarded}. Wait for it, or stop it."
                ) from None
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
                path.unlink()
                raise CorpusError(
                    f"{folder} is on a file system without locks, so other writers cannot be "
                    "kept out. Write the corpus elsewhere and copy it there."
                ) from error
            # The last holder may have removed the file between our opening and locking it.
            if path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno())):
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return
