"""Keeping other writers out of a folder in an object store, where no lock ends with its process."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jaxtts_data.base.errors import CorpusError
from jaxtts_data.files.objects import Object
from jaxtts_data.files.service import ABSENT, ConflictError, Stored

_RENEW_SECONDS = 20
_EXPIRY_SECONDS = 300


class Lease:
    """An object that its holder keeps writing, each time on condition that nobody else has."""

    def __init__(self, path: Object, holder: str, version: str) -> None:
        self._path, self._holder, self._version = path, holder, version
        self._lock = threading.Lock()

    def renew(self) -> None:
        """Raises a `CorpusError` if the lease has gone to another writer."""
        with self._lock:
            content = _content(self._holder)
            try:
                self._version = self._path.upload(content, self._version)
            except ConflictError:
                # An earlier renewal of ours may have landed, and its answer been lost.
                stored = self._path.stored()
                if stored is None or not _is_held_by(self._holder, self._path, stored):
                    raise ConflictError(
                        f"Another process is writing to {self._path.parent}. "
                        "Wait for it, or stop it."
                    ) from None
                self._version = self._path.upload(content, stored.version)

    def release(self) -> None:
        self.renew()  # Not every store can delete on a condition.
        self._path.delete(self._version)


@contextmanager
def leased(path: Object, holder: str) -> Iterator[Lease]:
    """Takes a lease that is free, has expired, or was left by a dead process of `holder`."""
    stored = path.stored()
    if stored and stored.age < _EXPIRY_SECONDS and not _is_held_by(holder, path, stored):
        raise CorpusError(
            f"Another process is writing to {path.parent}. Wait for it, or stop it. If it was "
            f"killed, its claim ends in {_EXPIRY_SECONDS - max(stored.age, 0):.0f} s."
        )
    lease = Lease(path, holder, stored.version if stored else ABSENT)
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


def _content(holder: str) -> bytes:
    """It never repeats, because a store may take the version from the content."""
    return f"{holder} {uuid.uuid4().hex}".encode()


def _is_held_by(holder: str, path: Object, stored: Stored) -> bool:
    return path.read_bytes(stored.version).startswith(holder.encode())


def _check_conditions(path: Object, holder: str) -> None:
    """Writes our own lease on two conditions that are false. The store must refuse both."""
    for wrong in (ABSENT, f'"{"0" * 32}"'):
        with suppress(ConflictError):
            path.delete(path.upload(_content(holder), wrong))
            break
    else:
        return
    raise CorpusError(
        f"The store of {path.parent} ignores conditional writes, so two writers could destroy each "
        "other's work. Write the corpus to a disk, and copy it there with `aws s3 sync`."
    )
