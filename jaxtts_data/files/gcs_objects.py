"""Objects in Cloud Storage: describing, listing, reading, writing and deleting them."""

import base64
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlencode

from jaxtts_data.base.digest import file_hasher
from jaxtts_data.files.gcs import ConflictError, PassingError, request

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Stored:
    """An object, as the service describes it.

    Attributes:
        generation: Changes whenever the object is written.
        age: Seconds since then, by the service's clock.
    """

    bytes: int
    generation: int
    md5: str
    age: float


@dataclass(frozen=True)
class GcsObject:
    """An object, or the folder of those whose names start with `key` and a slash."""

    bucket: str
    key: str

    def __str__(self) -> str:
        return f"gs://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> "GcsObject":
        return GcsObject(self.bucket, f"{self.key}/{name}" if self.key else name)

    @property
    def parent(self) -> "GcsObject":
        return GcsObject(self.bucket, self.key.rpartition("/")[0])

    def stored(self) -> Stored | None:
        try:
            return request("GET", self._target(), str(self), _stored)
        except FileNotFoundError:
            return None

    def walk(self, page: int = 1000) -> Iterator[tuple[str, Stored]]:
        """Every object below this folder, by its name within it."""
        prefix, token = (self / "").key, None
        while True:
            query = _query(prefix=prefix, maxResults=page, pageToken=token)
            answer, now = request("GET", f"/storage/v1/b/{self.bucket}/o{query}", str(self), _json)
            for item in answer.get("items", ()):
                if not item["name"].endswith("/"):  # gcsfuse marks folders with such objects.
                    yield item["name"].removeprefix(prefix), _describe(item, now)
            if not (token := answer.get("nextPageToken")):
                return

    def read_bytes(self) -> bytes:
        return request("GET", self._target(alt="media"), str(self), lambda r: bytes(r.read()))

    def read_range(self, start: int, stop: int) -> tuple[bytes, int]:
        """Some of the bytes, and the size of the whole object."""

        def receive(response: Any) -> tuple[bytes, int]:
            data = response.read()
            if response.status == 200:
                return data[start:stop], len(data)
            if response.status == 416:
                stored = self.stored()
                return b"", stored.bytes if stored else 0
            return data, int(response.headers["Content-Range"].rpartition("/")[2])

        headers = {"Range": f"bytes={start}-{stop - 1}"}
        return request("GET", self._target(alt="media"), str(self), receive, headers=headers)

    def download(self, like: str, file: IO[bytes] | None) -> tuple[int, str]:
        """Writes the object over the start of `file`, if any. Returns its size and checksum."""

        def receive(response: Any) -> tuple[int, str]:
            state, size = file_hasher(like), 0
            if file:
                file.seek(0)
            for chunk in response.stream(_CHUNK_BYTES):
                state.update(chunk)
                size += len(chunk)
                if file:
                    file.write(chunk)
            if file:
                file.flush()
            return size, state.hexdigest()

        return request("GET", self._target(alt="media"), str(self), receive)

    def upload(self, content: bytes | memoryview | Path, replaces: int | None = None) -> int:
        """Writes the object, whole or not at all, and returns its generation.

        Args:
            replaces: The generation that must be there, or 0 if none may be.

        Raises:
            ConflictError: if another is.
        """
        if isinstance(content, Path):
            with content.open("rb") as file:
                state = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
                size = file.tell()
        else:
            state, size = hashlib.md5(content, usedforsecurity=False), len(content)
        md5 = base64.b64encode(state.digest()).decode()

        def receive(response: Any) -> int:
            stored = _stored(response)
            if stored.bytes != size or stored.md5 not in (md5, ""):
                raise PassingError("the upload was changed on its way")
            return stored.generation

        query = _query(uploadType="media", name=self.key, ifGenerationMatch=replaces)
        target = f"/upload/storage/v1/b/{self.bucket}/o{query}"
        headers = {
            "Content-Type": "application/octet-stream",
            "Content-Length": str(size),
            "X-Goog-Hash": f"md5={md5}",
        }
        try:
            return request("POST", target, str(self), receive, headers=headers, body=content)
        except ConflictError:
            # An earlier try may have succeeded, and only its answer been lost.
            stored = self.stored()
            if stored is None or stored.md5 != md5:
                raise
            return stored.generation

    def delete(self, generation: int) -> None:
        """Removes the object, unless it is gone or has been written again."""
        try:
            target = self._target(ifGenerationMatch=generation)
            request("DELETE", target, str(self), lambda response: response.read())
        except (FileNotFoundError, ConflictError):
            return

    def _target(self, **query: object) -> str:
        return f"/storage/v1/b/{self.bucket}/o/{quote(self.key, safe='')}{_query(**query)}"


def _query(**values: object) -> str:
    given = {name: value for name, value in values.items() if value is not None}
    return f"?{urlencode(given, quote_via=quote)}" if given else ""


def _json(response: Any) -> tuple[dict[str, Any], datetime]:
    try:
        return json.loads(response.read()), parsedate_to_datetime(response.headers["Date"])
    except (ValueError, KeyError) as error:
        raise PassingError(f"its answer makes no sense: {error!r}") from error


def _stored(response: Any) -> Stored:
    return _describe(*_json(response))


def _describe(item: dict[str, Any], now: datetime) -> Stored:
    age = (now - datetime.fromisoformat(item["updated"])).total_seconds()
    return Stored(int(item["size"]), int(item["generation"]), item.get("md5Hash", ""), age)
