"""`RemotePath`: a read-only `pathlib.Path` for the files that are converted from an object store.

The readers of sources ask thousands of questions about a folder, through `Path`. Here a listing
answers them, and a file is read a block at a time. The functions of `os` and other libraries know
nothing of this. So give a library `path.open("rb")`, and use `scandir`, `is_file` and `is_folder`.

A store that cannot be reached raises `CorpusError`. Readers take an `OSError` or an `InputError`
for a fault of the data, and neither is ever raised for a file that the listing has.

universal-pathlib with s3fs was ten times as slow, at 30 ms a request, both to walk 50 folders and
to read their transcripts: it makes a request for each, one after another.
"""

import errno
import functools
import io
import os
import re
import stat
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path, PosixPath
from typing import Any, NamedTuple, Self

from jaxtts_data.base.errors import CorpusError, DamageError
from jaxtts_data.base.wording import counted, log
from jaxtts_data.storage.disk import Disk, StrPath
from jaxtts_data.storage.location import Location, overlapped
from jaxtts_data.storage.object_store import ObjectStore
from jaxtts_data.storage.service import CredentialsError, RefusedError
from jaxtts_data.storage.urls import locate

# A file that is read from start to end is fetched in blocks that double, between these sizes.
_FIRST_BLOCK, _LARGEST_BLOCK = 128 << 10, 16 << 20
# Fetching this much takes about as long as starting a request, so it is not worth skipping.
_WORTH_SKIPPING = 2 << 20
# Parquet's columns lie apart, and are read in turns.
_BLOCKS_HELD = 3
# Transcripts come as one small file for each clip. They are fetched in groups.
_SMALL_FILE, _GROUP_FILES, _GROUPS_HELD = 32 << 10, 64, 16
_SCHEME = re.compile(r"^([a-z][a-z0-9+]+):/")


class _Status(NamedTuple):
    """The part of `os.stat_result` that a listing gives, and the object's version."""

    st_mode: int
    st_size: int = 0
    version: str = ""


_FOLDER = _Status(stat.S_IFDIR)


class _Block(NamedTuple):
    start: int
    data: bytearray

    @property
    def stop(self) -> int:
        return self.start + len(self.data)


class RemotePath(PosixPath):
    """Made by `source_path`. The paths that are derived from one share its listing."""

    _known_status: _Status | None = None
    _fetched: _Block | None = None

    def __str__(self) -> str:
        return _SCHEME.sub(r"\1://", super().__str__())  # pathlib drops the second slash.

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the file's size with its name, and so need not list anything."""
        return RemotePath, (str(self),), {"_known_status": self._status}

    def with_segments(self, *segments: StrPath) -> Self:
        """Another path with the same listing. From Python 3.12, pathlib derives all by this."""
        return self._sharing(type(self)(*segments))

    def _from_parsed_parts(self, *parts: Any) -> Self:
        """What Python 3.11 derives paths by."""
        return self._sharing(super()._from_parsed_parts(*parts))  # type: ignore[misc]

    def _sharing(self, path: Self) -> Self:
        path._listing = self._listing
        return path

    @functools.cached_property
    def _listing(self) -> "_Listing":
        return _Listing(locate(self))

    @property
    def _status(self) -> _Status | None:
        return self._known_status or self._listing.status(str(self))

    @property
    def bucket(self) -> Self:
        """The folder at the top: a bucket, or a data set of the Hub."""
        return self.with_segments(self._listing.bucket)

    @property
    def parent(self) -> Self:
        return self if str(self) == self._listing.bucket else super().parent

    @property
    def parents(self) -> Sequence[Self]:
        """They end at the bucket, as those of a path on a disk end at its root."""
        return () if self.parent == self else (self.parent, *self.parent.parents)

    def stat(self, **_: Any) -> _Status:  # type: ignore[override]
        if (status := self._status) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return status

    def exists(self, **_: Any) -> bool:
        return self._status is not None

    def is_dir(self, **_: Any) -> bool:
        return self._status == _FOLDER

    def is_file(self, **_: Any) -> bool:
        return self._status not in (None, _FOLDER)

    def is_symlink(self) -> bool:
        return False

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        return self

    def iterdir(self) -> Iterator[Self]:  # type: ignore[override]
        return (self / name for name in self._listing.names(str(self)))

    def open(self, mode: str = "rb", buffering: int = -1) -> io.BufferedReader:  # type: ignore[override]
        assert mode == "rb"
        if self.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(self))
        size, fetched = self.stat().st_size, self._fetched or self._listing.prefetched(str(self))
        return io.BufferedReader(_RemoteFile(str(self), size, fetched))

    def list_all_below(self) -> None:
        self._listing.add_all_below(str(self))

    def with_fetched(self, start: int, stop: int) -> "RemotePath":
        """The same file, which holds these bytes and can be read there without a request."""
        path = RemotePath(self)
        path._known_status = self.stat()
        path._fetched = _fetch_block(str(self), self.stat().st_size, start, stop)
        return path


def source_path(given: StrPath, *, whole: bool = False) -> Path:
    """An absolute path for something to read, which a user named by its path or by its URL.

    Args:
        whole: All that lies below it will be looked at, so a store is asked for one listing of it
            and not for one of each folder.
    """
    place = locate(given)
    if isinstance(place, Disk):
        return Path(os.path.abspath(place.path))  # noqa: PTH100 (links must stay)
    path = RemotePath(str(place))
    if whole:
        path.list_all_below()
    return path


def as_path(path: StrPath) -> Path:
    """`Path(path)`, which would turn a `RemotePath` into a path on the disk."""
    return path if isinstance(path, Path) else Path(path)


def version_of(status: os.stat_result | _Status) -> int | str:
    """What changes whenever a file is written."""
    return status.version if isinstance(status, _Status) else status.st_mtime_ns


def scandir(folder: Path) -> AbstractContextManager[Iterable[Path | os.DirEntry[str]]]:
    """`os.scandir`. Each entry has `name` and `is_dir()`."""
    return nullcontext(folder.iterdir()) if isinstance(folder, RemotePath) else os.scandir(folder)


# Unlike the methods of `Path`, the next two never raise for a locked folder or an overlong name.
# They are called for every clip, so they join the name as text, which is quicker.
def is_file(folder: Path, name: str) -> bool:
    if isinstance(folder, RemotePath):
        return (folder / name).is_file()
    return os.path.isfile(f"{folder}/{name}")  # noqa: PTH113


def is_folder(folder: Path, name: str = "") -> bool:
    if isinstance(folder, RemotePath):
        return (folder / name).is_dir()
    return os.path.isdir(f"{folder}/{name}")  # noqa: PTH112


class _Listing:
    """Of the bucket that a place is in. Files and folders are named by their URLs.

    Nothing outside that bucket exists for it, so no path in a manifest can lead to another.

    Attributes:
        bucket: The folder at the top, which on the Hub is a data set.
    """

    def __init__(self, place: Location) -> None:
        self._named = str(place)
        while place.parent != place:
            place = place.parent
        self.bucket = str(place)
        self._folders: dict[str, dict[str, _Status]] = {}
        self._complete_below: tuple[str, ...] = ()
        self._small_files: dict[str, _SmallFiles] = defaultdict(_SmallFiles)

    def covers(self, url: str) -> bool:
        return f"{url}/".startswith(f"{self.bucket}/")

    def add_all_below(self, url: str) -> None:
        self._list(url, deep=True)
        self._complete_below += (f"{url}/",)

    def names(self, url: str) -> dict[str, _Status]:
        if url not in self._folders and not f"{url}/".startswith(self._complete_below):
            try:
                self._list(url, deep=False)
            except RefusedError as error:
                # Readers glance at the folders around a source, which its keys need not open.
                if isinstance(error, CredentialsError) or self._is_in_the_source(url):
                    raise
            self._folders.setdefault(url, {})
        return self._folders.get(url, {})

    def status(self, url: str) -> _Status | None:
        if self._folders.get(url) or (url in (self._named, self.bucket) and self.names(url)):
            return _FOLDER
        folder, _, name = url.rpartition("/")
        return self.names(folder).get(name)

    def prefetched(self, url: str) -> _Block | None:
        """The content of a file that is about to be read, if it came with its neighbours."""
        return self._small_files[_kind(url)].content(url)

    def _is_in_the_source(self, url: str) -> bool:
        """In the folder that was named, or in the folder of the file that was."""
        top = self._named if self._folders.get(self._named) else self._named.rpartition("/")[0]
        return f"{url}/".startswith(f"{top}/")

    def _list(self, url: str, *, deep: bool) -> None:
        if not self.covers(url) or ".." in url.split("/"):
            return
        place, unreachable = locate(url), []
        assert isinstance(place, ObjectStore)
        with suppress(FileNotFoundError):
            for path, listed in place.object.walk(deep):
                names = path.removesuffix("/").split("/")
                if {"", ".", ".."}.intersection(names):
                    unreachable.append(f"{url}/{path}")
                elif path.endswith("/"):
                    self._add(url, names, _FOLDER)
                else:
                    self._add(url, names, _Status(stat.S_IFREG, listed.bytes, listed.version))
        if unreachable and deep:
            log.warning(
                "Leaving out %s with //, /./ or /../ in the name, such as %r. Rename them.",
                *(counted(len(unreachable), "object"), unreachable[0]),
            )

    def _add(self, folder: str, names: list[str], status: _Status) -> None:
        for inner in names[:-1]:
            self._folders.setdefault(folder, {})[inner] = _FOLDER
            folder = f"{folder}/{inner}"
        held = self._folders.setdefault(folder, {})
        if held.get(names[-1]) != _FOLDER:  # Some tools mark a folder with an object of its name.
            held[names[-1]] = status
        if 0 < status.st_size <= _SMALL_FILE:
            self._small_files[_kind(names[-1])].add(f"{folder}/{names[-1]}", status.st_size)


def _kind(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[2].rpartition(".")[2]


class _SmallFiles:
    """Those with one extension. A group is fetched only if they are read in about their order."""

    def __init__(self) -> None:
        self._files: list[tuple[str, int]] = []
        self._group_of: dict[str, int] = {}
        self._fetched = OrderedDict[int, dict[str, _Block]]()
        self._last_group: int | None = None

    def add(self, url: str, size: int) -> None:
        self._group_of[url] = len(self._files) // _GROUP_FILES
        self._files.append((url, size))

    def content(self, url: str) -> _Block | None:
        if (group := self._group_of.get(url)) is None:
            return None
        if group not in self._fetched and self._last_group in (group - 1, group):
            files = self._files[group * _GROUP_FILES : (group + 1) * _GROUP_FILES]
            blocks = overlapped(
                lambda file: (file[0], _fetch_block(*file, 0, file[1])), files, len(files)
            )
            self._fetched[group] = dict(blocks)
            if len(self._fetched) > _GROUPS_HELD:
                self._fetched.popitem(last=False)
        self._last_group = group
        return self._fetched.get(group, {}).get(url)


def _fetch_block(url: str, size: int, start: int, stop: int) -> _Block:
    """A part of an object that was listed with this size, in one request."""
    block = _Block(start, bytearray(max(0, min(stop, size) - start)))
    try:
        if block.data:
            locate(url).open(size).read_into([memoryview(block.data)], start, block.stop)
    except (FileNotFoundError, DamageError) as error:
        raise CorpusError(
            f"{url} was changed or removed while it was being read. "
            "Once nothing is writing there, run the same command again."
        ) from error
    return block


class _RemoteFile(io.RawIOBase):
    """`fetched` is a part of the object that is here already."""

    def __init__(self, url: str, size: int, fetched: _Block | None) -> None:
        self._url, self._size, self._position = url, size, 0
        self._blocks = deque([fetched] if fetched else [], _BLOCKS_HELD)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        held = (block for block in self._blocks if block.start <= self._position < block.stop)
        block = next(held, None) or self._fetch(len(buffer))
        part = memoryview(block.data)[self._position - block.start :][: len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def readall(self) -> bytes:
        rest = bytearray(max(0, self._size - self._position))
        unread = memoryview(rest)
        while unread:
            unread = unread[self.readinto(unread) :]
        return bytes(rest)

    def _fetch(self, wanted: int) -> _Block:
        """The block that starts here. It is larger than one that it follows."""
        start = self._position
        followed = [len(b.data) for b in self._blocks if 0 <= start - b.stop < _WORTH_SKIPPING]
        length = max(min(2 * max(followed, default=0), _LARGEST_BLOCK), _FIRST_BLOCK, wanted)
        stop = min([start + length, *(b.start for b in self._blocks if b.start > start)])
        self._blocks.append(_fetch_block(self._url, self._size, start, stop))
        return self._blocks[-1]
