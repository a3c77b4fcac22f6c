"""`Location`: a file or a folder, wherever it is kept.

Code above this package never asks whether it has a disk or an object store. To support another
kind of storage, implement these three interfaces, and add the kind to `locate`.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol, Self, TypeVar

from jaxtts_data.base.errors import CorpusError
from jaxtts_data.base.wording import one_line

Content = bytes | memoryview


class Measure(NamedTuple):
    bytes: int
    checksum: str


class OpenFile(Protocol):
    """A file to read parts of. Threads can share it, and it needs no closing."""

    def read_into(self, buffers: Sequence[memoryview], start: int, stop: int) -> None:
        """Fills the buffers in turn with the bytes from `start` to `stop`, in one read.

        Raises:
            DamageError: if the file is not of the size that was expected.
        """


class Claim(Protocol):
    """The right to change a folder, which one process has at a time.

    Attributes:
        scratch: A new folder on this machine for files that are being made. It is removed when the
            claim ends.
    """

    folder: "Location"
    scratch: Path

    def confirm(self) -> None:
        """Raises a `CorpusError` if the claim has passed to another writer."""

    def commit(self, name: str, content: Content) -> None:
        """Replaces a file that readers rely on, unless the claim has passed to another writer."""

    def remove(self, subfolder: str, unwanted: Callable[[str], bool]) -> None:
        """Removes the files of a subfolder whose names are `unwanted`, under the same condition."""


class Location(ABC):
    """A file that is missing raises `FileNotFoundError`. `str` gives the path or the URL.

    Attributes:
        reads_at_once: How many reads to have under way, so that waiting for one delays no other.
        worth_caching: Whether a copy on this machine would be quicker to read.
    """

    reads_at_once: ClassVar[int]
    worth_caching: ClassVar[bool]

    def __fspath__(self) -> str:
        return str(self)

    def __format__(self, spec: str) -> str:
        """In a message, a line break in a name is written out."""
        return format(one_line(self), spec)

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @property
    @abstractmethod
    def limits_requests(self) -> bool:
        """Whether it allows too few requests to make one for each record."""

    @abstractmethod
    def absolute(self) -> Self:
        """The same place, named in a way that does not depend on the working folder."""

    @abstractmethod
    def for_users(self) -> "Path | Location":
        """What a result gives as its `path`: a `pathlib.Path` wherever there is one."""

    @abstractmethod
    def route(self) -> str:
        """The settings by which this process reaches it, which a cluster's workers must share."""

    def check_route(self, route: str, worker: str) -> None:
        """Called on a cluster's `worker`, with the `route` of the process that started the job."""
        if route != self.route():
            raise CorpusError(
                f"{worker} would reach {self} in another way than this machine. Give it the same "
                "AWS_ENDPOINT_URL and JAXTTS_S3_ANONYMOUS for S3, or STORAGE_EMULATOR_HOST and "
                "JAXTTS_GCS_ANONYMOUS for Cloud Storage."
            )

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def modified(self) -> float | None:
        """When a file was last written, in seconds since 1970. The Hub does not say."""

    @abstractmethod
    def list(self) -> dict[str, int]:
        """The sizes of what a folder holds, by name. A folder that is not there holds nothing."""

    @abstractmethod
    def read_bytes(self) -> bytes: ...

    @abstractmethod
    def read_checked(self, checksum: str) -> Content:
        """The whole of a file that may be large, which stays readable if the file is replaced.

        Raises:
            DamageError: if it has another checksum.
        """

    @abstractmethod
    def open(self, size: int) -> OpenFile:
        """Opens a file that should have this size."""

    @abstractmethod
    def measure(self, like: str = "") -> Measure:
        """Reads the whole file.

        Args:
            like: A checksum of the kind that is wanted: see `file_hasher`.
        """

    @abstractmethod
    def still_holds(self, written: Measure) -> bool:
        """Whether a file that was written earlier is there, and was not cut short or changed."""

    @abstractmethod
    def write(self, content: Content) -> None:
        """Writes the file whole or not at all."""

    @abstractmethod
    def move_in(self, file: Path) -> None:
        """As `write`, from a file in a claim's scratch folder, which is then gone from there."""

    @abstractmethod
    def claim(self, scratch: str, committed: Collection[str]) -> AbstractContextManager[Claim]:
        """Takes a folder to write in, making it if need be. A second writer gets a `CorpusError`.

        Args:
            scratch: Where within the folder to put `Claim.scratch`, if it can be there.
            committed: The names that `Claim.commit` will be given.
        """


_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def overlapped(
    read: Callable[[_Item], _Result], items: Iterable[_Item], at_once: int
) -> Iterator[_Result]:
    """`map(read, items)`, with up to `at_once` calls under way in threads."""
    if at_once == 1:
        for item in items:  # `map` would take a StopIteration from `read` for the end.
            yield read(item)
        return
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(at_once, "jaxtts-read") as pool:
        for item in items:
            pending.append(pool.submit(read, item))
            if len(pending) == at_once:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
