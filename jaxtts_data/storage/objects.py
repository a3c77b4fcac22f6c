"""`Object`: requests about one object of any `Service`, each tried until it gets through."""

import base64
import dataclasses
import hashlib
import io
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

from jaxtts_data.base.digest import file_hasher
from jaxtts_data.base.errors import DamageError, OptionError
from jaxtts_data.storage.retries import with_retries
from jaxtts_data.storage.service import (
    ABSENT,
    ConflictError,
    PassingError,
    Service,
    Stored,
    Take,
    Upload,
    WritableService,
)
from jaxtts_data.storage.stopwatch import Outgoing, this_thread

_T = TypeVar("_T")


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

    def read_range(self, start: int, stop: int, size: int, take: Take) -> None:
        """Gives `take` some of the bytes of an object that should have this size.

        Raises:
            DamageError: if it has another. `take` may have been given some of its bytes.
        """

        def read(client: Service) -> int:
            found = client.read_range(self.key, start, stop, take)
            return client.describe(self.key).bytes if found is None else found

        if (found := self._call(read)) != size:
            raise DamageError(f"the file has {found:,} bytes instead of {size:,}")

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
                this_thread.stopwatch.note_data()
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
        self,
        content: bytes | memoryview | Path,
        replaces: str | None = None,
        *,
        keep: bool = False,
        unlike: str = ABSENT,
    ) -> str:
        """Writes the object, whole or not at all, and returns its version.

        Args:
            replaces: The version that must be there, which may be `ABSENT`.
            keep: Whether caches on the way to readers may keep it.
            unlike: See `Upload`.

        Raises:
            ConflictError: if another version is there.
        """

        def opened() -> IO[bytes]:
            return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)

        with opened() as file:
            md5, size = _md5(file), file.seek(0, io.SEEK_END)

        def send(client: WritableService) -> str:
            with Outgoing(opened()) as file:
                upload = Upload(file, size, md5, replaces, None if keep else "no-store", unlike)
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

    def delete(self, version: str, check: Callable[[], None] = lambda: None) -> None:
        """Removes the object, unless it is gone, or the service sees that it was written again.

        Args:
            check: Is called before each try, and raises if the object must stay.
        """

        def remove(client: WritableService) -> None:
            check()
            client.delete(self.key, version)

        with suppress(FileNotFoundError, ConflictError):
            self._change(remove)

    def _call(self, action: Callable[[Service], _T]) -> _T:
        return with_retries(self.service, self.bucket, str(self), action)

    def _change(self, action: Callable[[WritableService], _T]) -> _T:
        return with_retries(self.writable(), self.bucket, str(self), action)


def _md5(file: IO[bytes]) -> str:
    state = hashlib.md5(usedforsecurity=False)
    while chunk := file.read(1 << 20):
        state.update(chunk)
    return base64.b64encode(state.digest()).decode()
