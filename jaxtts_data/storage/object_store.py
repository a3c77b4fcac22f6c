"""`ObjectStore`: the `Location` of a file or a folder in a bucket, and the claim to write there.

A folder is the objects whose names start with its own.
"""

import dataclasses
import itertools
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from jaxtts_data.base.digest import digest
from jaxtts_data.base.errors import CorpusError, DamageError
from jaxtts_data.storage.cache import HEAD, Values, cache_folder, cached
from jaxtts_data.storage.disk import LOCK, Disk, load, locked
from jaxtts_data.storage.location import Content, Location, Measure
from jaxtts_data.storage.objects import Object
from jaxtts_data.storage.service import (
    ABSENT,
    ConflictError,
    CredentialsError,
    RefusedError,
    Stored,
)

_RENEW_SECONDS = 20
_EXPIRY_SECONDS = 300
_FRESH_SECONDS = 5
_DELETES_AT_ONCE = 16


@dataclass(frozen=True)
class ObjectStore(Location):
    """A file or a folder in a bucket.

    Attributes:
        replaced: While a folder is claimed, the version of each object that a commit will replace.
            Those versions are the ones that are read, so no commit builds on an older one.
            The locations below a folder share its dict.
        was_empty: Whether the claimed folder that it lies in held nothing when it was claimed.
    """

    object: Object
    replaced: dict[Object, str] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    was_empty: bool = dataclasses.field(default=False, compare=False, repr=False)

    reads_at_once = 64
    worth_caching = True

    def __str__(self) -> str:
        return str(self.object)

    def __reduce__(self) -> tuple[Any, ...]:
        return ObjectStore, (self.object, {}, self.was_empty)

    def __truediv__(self, name: str) -> "ObjectStore":
        return ObjectStore(self.object / name, self.replaced, self.was_empty)

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> "ObjectStore":
        return ObjectStore(self.object.parent)

    @property
    def limits_requests(self) -> bool:
        return self.object.service.limits_requests

    def absolute(self) -> "ObjectStore":
        return self

    def for_users(self) -> "ObjectStore":
        return self

    def route(self) -> str:
        return self.object.service.route()

    def exists(self) -> bool:
        try:
            is_file = bool(self.object.key) and self.object.stored() is not None
        except RefusedError as error:
            # Keys that open FOLDER/* are refused the name FOLDER itself.
            if isinstance(error, CredentialsError) or not self._holds_objects():
                raise
            return True
        return is_file or self._holds_objects()

    def modified(self) -> float | None:
        if (stored := self.object.stored()) is None:
            raise FileNotFoundError(f"{self} does not exist.")
        return stored.modified

    def _holds_objects(self) -> bool:
        with suppress(FileNotFoundError):
            return any(itertools.islice(self.object.walk(deep=False, page=1), 1))
        return False

    def _is_file(self) -> bool:
        """An empty object is not one, since some tools mark a folder with it."""
        with suppress(RefusedError):  # As in `exists`.
            return bool(self.object.key and (stored := self.object.stored()) and stored.bytes)
        return False

    def list(self) -> dict[str, int]:
        with suppress(FileNotFoundError):
            return {name.partition("/")[0]: stored.bytes for name, stored in self.object.walk()}
        return {}

    def read_bytes(self) -> bytes:
        return self.object.read_bytes(self.replaced.get(self.object))

    def read_checked(self, checksum: str) -> Content:
        """The processes of a machine fetch it once between them, and keep it in the cache."""

        def fetch(file: IO[bytes]) -> Values:
            # The first try saves a request, and a cache on the way may answer it with an old copy.
            for newest in (False, True):
                if self.object.download(checksum, file, newest=newest)[1] == checksum:
                    return {}
            raise DamageError("its checksum is wrong")

        def fetch_for_now() -> Values:
            with tempfile.NamedTemporaryFile() as file:
                fetch(file)
                return {HEAD: load(Path(file.name))}

        content: Content = cached("indexes", [checksum], fetch, fetch_for_now)[HEAD]
        return content

    def open(self, size: int) -> "_OpenObject":
        return _OpenObject(self.object, size)

    def measure(self, like: str = "") -> Measure:
        return Measure(*self.object.download(like, None))

    def still_holds(self, written: Measure) -> bool:
        # An upload is checked, and is whole or absent, so there is no need to fetch it.
        stored = self.object.stored()
        return stored is not None and stored.bytes == written.bytes

    def write(self, content: Content) -> None:
        self.object.upload(content)

    def move_in(self, file: Path) -> None:
        # A writer that lost its claim may have a delete of the old object on its way.
        at_risk = self.object.writable().repeats_versions and not self.was_empty
        old = self.object.stored() if at_risk else None
        self.object.upload(file, keep=True, unlike=old.version if old else ABSENT)
        file.unlink()

    @contextmanager
    def claim(self, scratch: str, committed: Collection[str]) -> Iterator["_Claim"]:
        service = self.object.writable()
        try:
            is_new = next(self.object.walk(page=1), None) is None
        except FileNotFoundError:
            bucket = dataclasses.replace(self.object, key="")
            raise CorpusError(
                f"The bucket {bucket} does not exist. Check its name, or make it with: "
                f"{service.make_bucket} {bucket}"
            ) from None
        if is_new and self._is_file():
            raise CorpusError(f"{self} is a file. Pass a new or an empty folder.")
        home = _staging_home(self)
        # The lease names this machine's staging folder. If we can lock that folder and still find
        # its name on the lease, the writer who left it there is dead, and we need not wait.
        with locked(home, self), _leased(self.object / LOCK, _holder(home)) as lease:
            found = {self.object / name: (self.object / name).stored() for name in committed}
            staging = home / "corpus"
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            for path, stored in found.items():
                self.replaced[path] = stored.version if stored else ABSENT
            try:
                claimed = dataclasses.replace(self, was_empty=is_new)
                yield _Claim(claimed, staging, self.object, lease, self.replaced)
            finally:
                for path in found:
                    del self.replaced[path]
                shutil.rmtree(staging, ignore_errors=True)


@dataclass(frozen=True)
class _OpenObject:
    object: Object
    size: int

    def read_into(self, buffers: Sequence[memoryview], start: int, stop: int) -> None:
        if start == stop:
            return  # A request cannot name an empty range.
        tries: list[bytes] = []
        self.object.read_range(start, stop, self.size, lambda got: tries.append(b"".join(got)))
        rest = memoryview(tries[-1])
        for buffer in buffers:
            buffer[:], rest = rest[: len(buffer)], rest[len(buffer) :]


@dataclass
class _Claim:
    """A lease can run out, so each change is made on condition that nobody else has made one."""

    folder: Location
    scratch: Path
    object: Object
    lease: "_Lease"
    versions: dict[Object, str]

    def confirm(self) -> None:
        self.lease.renew()

    def commit(self, name: str, content: Content) -> None:
        self.confirm()
        path = self.object / name
        self.versions[path] = path.upload(content, self.versions[path])

    def remove(self, subfolder: str, unwanted: Callable[[str], bool]) -> None:
        folder = self.object / subfolder
        found = {name: stored.version for name, stored in folder.walk() if unwanted(name)}
        if found:
            self.confirm()  # If it is still ours after the listing, then so are these files.

        def delete(name: str) -> None:
            (folder / name).delete(found[name], self.lease.keep_fresh)

        with ThreadPoolExecutor(_DELETES_AT_ONCE) as pool:
            list(pool.map(delete, found))


class _Lease:
    """An object that its holder keeps writing, each time on condition that nobody else has."""

    def __init__(self, path: Object, holder: str, version: str) -> None:
        self._path, self._holder, self._version = path, holder, version
        self._lock, self._renewed = threading.RLock(), 0.0

    def renew(self) -> None:
        """Raises a `CorpusError` if the lease has gone to another writer."""
        with self._lock:
            # Unlike the monotonic clock, this one goes on while the machine sleeps.
            content, began = _lease_content(self._holder), time.time()
            try:
                self._version = self._path.upload(content, self._version)
            except ConflictError:
                # An earlier renewal of ours may have landed, and its answer been lost.
                stored = self._path.stored()
                if stored is None or not _is_held_by(self._holder, self._path, stored):
                    raise CorpusError(
                        f"Another process is writing to {self._path.parent}. "
                        "Wait for it, or stop it."
                    ) from None
                self._version = self._path.upload(content, stored.version)
            self._renewed = began

    def keep_fresh(self) -> None:
        """As `renew`, unless that was just done. So a process that was frozen goes no further."""
        with self._lock:
            if abs(time.time() - self._renewed) > _FRESH_SECONDS:
                self.renew()

    def release(self) -> None:
        self.renew()  # Not every store can delete on a condition.
        self._path.delete(self._version)


@contextmanager
def _leased(path: Object, holder: str) -> Iterator[_Lease]:
    """Takes a lease that is free, has expired, or was left by a dead process of `holder`."""
    stored = path.stored()
    if stored and stored.age < _EXPIRY_SECONDS and not _is_held_by(holder, path, stored):
        raise CorpusError(
            f"Another process is writing to {path.parent}. Wait for it, or stop it. If it was "
            f"killed, its claim ends in {_EXPIRY_SECONDS - max(stored.age, 0):.0f} s."
        )
    lease = _Lease(path, holder, stored.version if stored else ABSENT)
    lease.renew()
    if path.writable().may_ignore_conditions:
        _check_conditions(path, holder)
    stopped = threading.Event()

    def keep() -> None:
        while not stopped.wait(_RENEW_SECONDS):
            with suppress(CorpusError, OSError):  # The commit renews it too, and fails if it must.
                lease.renew()

    keeper = threading.Thread(target=keep, name="jaxtts-lease", daemon=True)
    keeper.start()
    try:
        yield lease
    finally:
        stopped.set()
        keeper.join(_RENEW_SECONDS)
        with suppress(CorpusError):  # It expires by itself, and an earlier error says more.
            lease.release()


def _lease_content(holder: str) -> bytes:
    """It never repeats, because a store may take the version from the content."""
    return f"{holder} {uuid.uuid4().hex}".encode()


def _is_held_by(holder: str, path: Object, stored: Stored) -> bool:
    return path.read_bytes(stored.version).startswith(holder.encode())


def _check_conditions(path: Object, holder: str) -> None:
    """Writes our own lease on two conditions that are false. The store must refuse both."""
    for wrong in (ABSENT, f'"{"0" * 32}"'):
        with suppress(ConflictError):
            path.delete(path.upload(_lease_content(holder), wrong))
            break
    else:
        return
    raise CorpusError(
        f"The store of {path.parent} ignores conditional writes, so two writers could destroy each "
        "other's work. Write the corpus to a disk, and copy it there with `aws s3 sync`."
    )


def _staging_home(folder: Location) -> Path:
    home = cache_folder().absolute() / "staging" / digest(str(folder))[:16]
    try:
        home.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CorpusError(
            f"Writing to {folder} needs room on this machine, in {cache_folder()} "
            f"({error.strerror}). Set JAXTTS_CACHE_DIR to a folder that you can write."
        ) from None
    return home


def _holder(home: Path) -> str:
    """A name for this staging folder that no other machine has."""
    file = Disk(home / "holder")
    if not file.exists():
        file.write(uuid.uuid4().hex.encode())
    return file.read_bytes().decode()
