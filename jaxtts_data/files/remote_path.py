"""`RemotePath`: a read-only `pathlib.Path` for the files that are converted from an object store.

The readers of sources ask thousands of questions about a folder, through `Path`. Here a listing
answers them, and a file is read a block at a time. The functions of `os` and other libraries know
nothing of this. So give a library `path.open("rb")`, and use `scandir`, `is_file` and `is_folder`.

A store that cannot be reached raises `CorpusError`. Readers take an `OSError` or an `InputError`
for a fault of the data, and neither is ever raised for a file that the listing has.
"""

import errno
import functools
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path, PosixPath
from typing import Any, Self

from jaxtts_data.files.disk import Disk
from jaxtts_data.files.local import StrPath
from jaxtts_data.files.locating import locate
from jaxtts_data.files.remote_file import Block, RemoteFile, fetch
from jaxtts_data.files.remote_listing import FOLDER, Listing, Status

_SCHEME = re.compile(r"^([a-z][a-z0-9+]+):/")


class RemotePath(PosixPath):
    """Made by `source_path`. The paths that are derived from one share its listing."""

    _known_status: Status | None = None
    _fetched: Block | None = None

    def __str__(self) -> str:
        return _SCHEME.sub(r"\1://", super().__str__())  # pathlib drops the second slash.

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the file's size with its name, and so need not list anything."""
        return RemotePath, (str(self),), {"_known_status": self._status}

    @functools.cached_property
    def _listing(self) -> Listing:
        return Listing(locate(self))

    @property
    def _status(self) -> Status | None:
        return self._known_status or self._listing.status(str(self))

    @property
    def bucket(self) -> Self:
        """The folder at the top: a bucket, or a data set of the Hub."""
        return type(self)(self._listing.bucket)

    @property
    def parent(self) -> Self:
        return self if str(self) == self._listing.bucket else super().parent

    @property
    def parents(self) -> Sequence[Self]:
        """They end at the bucket, as those of a path on a disk end at its root."""
        if not self._listing.covers(str(self)):  # `relative_to` made it.
            return super().parents
        return tuple(folder for folder in super().parents if self._listing.covers(str(folder)))

    def stat(self, **_: Any) -> Status:  # type: ignore[override]
        if (status := self._status) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return status

    def exists(self, **_: Any) -> bool:
        return self._status is not None

    def is_dir(self, **_: Any) -> bool:
        return self._status == FOLDER

    def is_file(self, **_: Any) -> bool:
        return self._status not in (None, FOLDER)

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
        return io.BufferedReader(RemoteFile(str(self), size, fetched))

    def with_fetched(self, start: int, stop: int) -> "RemotePath":
        """The same file, which holds these bytes and can be read there without a request."""
        path = RemotePath(self)
        path._known_status = self.stat()
        path._fetched = fetch(str(self), self.stat().st_size, start, stop)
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
    listing = Listing(place)
    if whole:
        listing.add_all_below(str(place))
    # A path that pathlib derives from another keeps nothing of it but its class.
    path: Path = type(RemotePath.__name__, (RemotePath,), {"_listing": listing})(str(place))
    return path


def as_path(path: StrPath) -> Path:
    """`Path(path)`, which would turn a `RemotePath` into a path on the disk."""
    return path if isinstance(path, Path) else Path(path)


def version_of(status: os.stat_result | Status) -> int | str:
    """What changes whenever a file is written."""
    return status.version if isinstance(status, Status) else status.st_mtime_ns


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
