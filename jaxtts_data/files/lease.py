"""Keeping other writers out of a folder in an object store, where no lock ends with its process."""

import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from jaxtts_data.base.errors import CorpusError
from jaxtts_data.files.gcs import ConflictError
from jaxtts_data.files.gcs_objects import GcsObject

_RENEW_SECONDS = 20
_EXPIRY_SECONDS = 300


class Lease:
    """An object that its holder keeps writing, each time on condition that nobody else has."""

    def __init__(self, path: GcsObject, holder: str, generation: int) -> None:
        self._path, self._holder, self._generation = path, holder, generation
        self._lock = threading.Lock()

    def renew(self) -> None:
        """Raises a `CorpusError` if the lease has gone to another writer."""
        with self._lock:
            content = f"{self._holder} {uuid.uuid4().hex}".encode()
            self._as_holder(lambda: self._write(content))

    def release(self) -> None:
        self._as_holder(lambda: self._path.delete(self._generation))

    def _write(self, content: bytes) -> None:
        self._generation = self._path.upload(content, self._generation)

    def _as_holder(self, change: Callable[[], object]) -> None:
        try:
            change()
        except ConflictError:
            # An earlier renewal of ours may have landed, and its answer been lost.
            stored = self._path.stored()
            if stored is None or not self._path.read_bytes().startswith(self._holder.encode()):
                raise ConflictError(
                    f"Another process is writing to {self._path.parent}. Wait for it, or stop it."
                ) from None
            self._generation = stored.generation
            change()


@contextmanager
def leased(path: GcsObject, holder: str) -> Iterator[Lease]:
    """Takes a lease that is free, has expired, or was left by a dead process of `holder`."""
    stored = path.stored()
    if (
        stored
        and stored.age < _EXPIRY_SECONDS
        and not path.read_bytes().startswith(holder.encode())
    ):
        raise CorpusError(
            f"Another process is writing to {path.parent}. Wait for it, or stop it. If it was "
            f"killed, its claim ends in {_EXPIRY_SECONDS - max(stored.age, 0):.0f} s."
        )
    lease = Lease(path, holder, stored.generation if stored else 0)
    lease.renew()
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
