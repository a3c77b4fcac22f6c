"""`Object`: requests about one object of any `Service`, each tried until it gets through."""

import base64
import dataclasses
import hashlib
import io
import math
import operator
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar, cast

from jaxtts_data.base.digest import file_hasher
from jaxtts_data.base.errors import CorpusError, MissingExtraError, OptionError
from jaxtts_data.base.wording import log
from jaxtts_data.storage.service import (
    ConflictError,
    CredentialsError,
    PassingError,
    Service,
    Stored,
    Upload,
    WritableService,
)

_T = TypeVar("_T")
_S = TypeVar("_S", bound=Service)

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 8.0
_QUIET_SECONDS = 5


@dataclass(frozen=True)
class Object:
    """An object, or the folder of those whose names start with `key` and a slash."""

    service: type[Service]
    bucket: str
    key: str

    def __str__(self) -> str:
        return f"{self.service.scheme}://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> "Object":
        return dataclasses.replace(self, key=f"{self.key}/{name}" if self.key else name)

    @property
    def parent(self) -> "Object":
        return dataclasses.replace(self, key=self.key.rpartition("/")[0])

    def writable(self) -> type[WritableService]:
        """Its service. Raises an `OptionError` if that can only be read."""
        if not issubclass(self.service, WritableService):
            raise OptionError(
                f"{self} can only be read. Write to a disk or a bucket, and publish that folder "
                "with `hf upload`."
            )
        return self.service

    def stored(self) -> Stored | None:
        with suppress(FileNotFoundError):
            return self._call(lambda client: client.describe(self.key))
        return None

    def walk(self, deep: bool = True, page: int = 1000) -> Iterator[tuple[str, Stored]]:
        """Every object below a folder, or else one level, where a subfolder's name ends in "/".

        Raises:
            FileNotFoundError: if there is no such bucket.
            RefusedError: if the caller may not list it.
        """
        prefix, token = (self / "").key, ""
        while True:
            objects, token = self._call(operator.methodcaller("page", prefix, deep, page, token))
            for key, stored in objects.items():
                # Consoles and mounts mark a folder with an empty object of its name.
                if key != prefix and not (deep and key.endswith("/")):
                    yield key.removeprefix(prefix), stored
            if not token:
                return

    def read_bytes(self, version: str | None = None) -> bytes:
        """That version, or else the newest. No cache on the way can answer with an older one."""
        file = io.BytesIO()
        self.download("", file, version=version)
        return file.getvalue()

    def read_range(self, start: int, stop: int) -> tuple[bytes, int]:
        """Some of the bytes, and the size of the whole object."""

        def read(client: Service) -> tuple[bytes, int]:
            return client.read_range(self.key, start, stop) or (
                b"",
                client.describe(self.key).bytes,
            )

        return self._call(read)

    def download(
        self, like: str, file: IO[bytes] | None, *, version: str | None = None, newest: bool = True
    ) -> tuple[int, str]:
        """Writes the object over the start of `file`, if any. Returns its size and checksum.

        Args:
            newest: Without a `version`, whether to spend a request on finding the newest.

        Raises:
            ConflictError: if it no longer has that `version`.
        """

        def fetch(client: Service) -> tuple[int, str]:
            state, size = file_hasher(like), 0
            if file:
                file.seek(0)

            def take(chunk: bytes) -> None:
                nonlocal size
                state.update(chunk)
                size += len(chunk)
                if file:
                    file.write(chunk)

            wanted = version or (client.describe(self.key).version if newest else None)
            try:
                client.download(self.key, wanted, take)
            except Exception as error:
                fault = client.explain(error, str(self))
                if not wanted or not isinstance(fault, FileNotFoundError | ConflictError):
                    raise
                if version:
                    raise ConflictError(
                        f"Another process has changed {self}. Wait for it, or stop it."
                    ) from None
                raise PassingError("it changed while it was read") from None
            if file:
                file.truncate()  # An earlier try may have met a longer version.
                file.flush()
            return size, state.hexdigest()

        return self._call(fetch)

    def upload(
        self, content: bytes | memoryview | Path, replaces: str | None = None, *, keep: bool = False
    ) -> str:
        """Writes the object, whole or not at all, and returns its version.

        Args:
            replaces: The version that must be there, which may be `ABSENT`.
            keep: Whether caches on the way to readers may keep it.

        Raises:
            ConflictError: if another version is there.
        """

        def opened() -> IO[bytes]:
            return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)

        with opened() as file:
            md5, size = _md5(file), file.seek(0, io.SEEK_END)

        def send(client: WritableService) -> str:
            with opened() as file:
                upload = Upload(file, size, md5, replaces, None if keep else "no-store")
                return client.upload(self.key, upload)

        try:
            return self._change(send)
        except FileNotFoundError:
            if not replaces:
                raise
            raise ConflictError(f"Another process has removed {self}.") from None
        except ConflictError:
            # An earlier try may have succeeded, and only its answer been lost.
            stored = self.stored()
            if not stored or stored.bytes != size:
                raise
            if _md5(io.BytesIO(self.read_bytes(stored.version))) != md5:
                raise
            return stored.version

    def delete(self, version: str) -> None:
        """Removes the object, unless it is gone, or the service sees that it was written again."""
        with suppress(FileNotFoundError, ConflictError):
            self._change(lambda client: client.delete(self.key, version))

    def _call(self, action: Callable[[Service], _T]) -> _T:
        return _with_retries(self.service, self.bucket, str(self), action)

    def _change(self, action: Callable[[WritableService], _T]) -> _T:
        return _with_retries(self.writable(), self.bucket, str(self), action)


def _md5(file: IO[bytes]) -> str:
    state = hashlib.md5(usedforsecurity=False)
    while chunk := file.read(1 << 20):
        state.update(chunk)
    return base64.b64encode(state.digest()).decode()


class _Clients:
    def __init__(self) -> None:
        self.forget_all()

    def forget_all(self) -> None:
        self._lock = threading.Lock()
        self._made: dict[object, Service] = {}

    def get(self, kind: type[_S], bucket: str, refused: _S | None) -> _S:
        """Of the threads whose client was `refused`, the first makes a new one for them all."""
        key = (kind, bucket, kind.settings())
        with self._lock:
            if self._made.get(key, refused) is refused:
                self._made[key] = kind(bucket)
            return cast(_S, self._made[key])


_clients = _Clients()
os.register_at_fork(after_in_child=_clients.forget_all)  # It must not share our connections.


def _with_retries(kind: type[_S], bucket: str, what: str, action: Callable[[_S], _T]) -> _T:
    """Returns `action(client)`, once it gets through. `what` is the object, for messages.

    Raises:
        FileNotFoundError: if there is no such object or bucket.
        CorpusError: for any other failure of the service. It is never a `DamageError`.
    """
    patience = _patience(kind)
    start, pause, tries, warned = time.monotonic(), _FIRST_PAUSE_SECONDS, 0, False
    client = refused = None
    while True:
        tries += 1
        try:
            client = _clients.get(kind, bucket, refused)
            return action(client)
        except PassingError as error:
            fault: Exception = error
        except (MissingExtraError, OptionError):
            raise  # `explain` needs the library, which these may keep from loading.
        except Exception as error:
            if (explained := kind.explain(error, what)) is None:
                raise
            fault = explained
        if isinstance(fault, CredentialsError) and client and not refused:
            refused = client  # A new client looks for credentials again.
            continue
        if not isinstance(fault, PassingError):
            raise fault
        if time.monotonic() - start >= patience and tries > 1:
            raise CorpusError(
                f"{kind.title} failed {tries} times in a row for {what} ({fault}). Check the "
                "network, or wait longer by raising JAXTTS_RETRY_SECONDS."
            )
        if not warned and time.monotonic() - start > _QUIET_SECONDS:
            warned = True
            log.warning("Still trying %s, for up to %g s in all: %s", what, patience, fault)
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1))
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _patience(kind: type[Service]) -> float:
    text = os.environ.get("JAXTTS_RETRY_SECONDS") or str(kind.retry_seconds)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise OptionError(f"JAXTTS_RETRY_SECONDS must be a number of seconds, not {text!r}.")
    return seconds
