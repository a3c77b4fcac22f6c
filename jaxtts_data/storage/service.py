"""`Service`: what `gcs`, `s3` and `hub` do for an `Object`, how they fail, and what they share."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import IO, Any, ClassVar, NamedTuple

from jaxtts_data.base.errors import CorpusError
from jaxtts_data.storage.stopwatch import incoming

ABSENT = ""
"""The version of an object that is not there."""

SILENCE_SECONDS = 30
"""How long a request may go without moving a byte. Nothing limits its whole time."""

CONNECTIONS = 512
CHUNK_BYTES = 64 << 10
PASSING_STATUSES = frozenset({408, 429, 500, 502, 503, 504})

Sink = Callable[[bytes], object]
Take = Callable[[Iterable[bytes]], object]
"""Reads all the chunks of a range as they arrive. A later try calls it again, from the start."""


class ConflictError(CorpusError):
    """A conditional request found that somebody else had changed the object."""


class RefusedError(CorpusError):
    """The caller may not do this."""


class CredentialsError(RefusedError):
    """The service does not accept the credentials. New ones may do."""


class NoCredentialsError(CredentialsError):
    """There are none to send, since none are set up or since their source has failed.

    Attributes:
        patience: For how many seconds to look again, in a process that has never had any.
    """

    def __init__(self, message: str, patience: float = 0) -> None:
        super().__init__(message)
        self.patience = patience


class PassingError(Exception):
    """A fault that may be gone on the next try. `Object` tries again, and never raises it."""


@dataclass(frozen=True)
class Stored:
    """An object, as the service describes it.

    Attributes:
        version: Changes whenever the object's content does.
        age: Seconds since it was written, by the service's clock.
        modified: When that was, in seconds since 1970, if the service says.
    """

    bytes: int
    version: str
    age: float = 0.0
    modified: float | None = None


FOLDER = Stored(0, ABSENT)


class Page(NamedTuple):
    """Part of a listing, by whole keys. `token` leads to the next part, and is empty at the end."""

    objects: dict[str, Stored]
    token: str


class Upload(NamedTuple):
    """An object to write.

    Attributes:
        md5: In base64.
        replaces: The version that must be there, or None if any will do.
        cache_control: What caches on the way to a reader are told.
        unlike: A version that the new one must differ from, even if the content is the same.
    """

    file: IO[bytes]
    bytes: int
    md5: str
    replaces: str | None
    cache_control: str | None
    unlike: str

    @property
    def silence_seconds(self) -> float:
        """A socket takes up to 4 MiB at once, and then seems silent while a slow link drains it."""
        return SILENCE_SECONDS * (4 if self.bytes > 1 << 20 else 1)


class Service(ABC):
    """One process's client for one bucket. Threads share it. Each method makes a single try.

    Attributes:
        retry_seconds: How long to try a request, unless `JAXTTS_RETRY_SECONDS` says.
        limits_requests: See `Location.limits_requests`.
    """

    scheme: ClassVar[str]
    title: ClassVar[str]
    retry_seconds: ClassVar[int] = 120
    limits_requests: ClassVar[bool] = False

    @abstractmethod
    def __init__(self, bucket: str) -> None: ...

    @staticmethod
    @abstractmethod
    def route() -> str:
        """Where the environment sends requests. It holds no secret."""

    @classmethod
    @abstractmethod
    def settings(cls) -> object:
        """What a client takes from the environment. If it changes, a new client is made."""

    @classmethod
    @abstractmethod
    def explain(cls, error: Exception, what: str) -> Exception | None:
        """One of the errors above or `FileNotFoundError` for one of the library's, else None."""

    @abstractmethod
    def describe(self, key: str) -> Stored: ...

    @abstractmethod
    def page(self, prefix: str, deep: bool, most: int, token: str) -> Page:
        """Unless it is `deep`, a subfolder is one key that ends in a slash."""

    @abstractmethod
    def download(self, key: str, version: str | None, sink: Sink) -> None: ...

    @abstractmethod
    def read_range(self, key: str, start: int, stop: int, take: Take) -> int | None:
        """Gives `take` some bytes. Returns the object's size, or None if it ends before `start`."""


class WritableService(Service):
    """A service that can be written to.

    Attributes:
        make_bucket: The command that makes a bucket, without the bucket's URL.
        may_ignore_conditions: Whether some servers of this kind write regardless of `replaces`.
        repeats_versions: Whether the same content gets the same version, but for `Upload.unlike`.
    """

    make_bucket: ClassVar[str]
    may_ignore_conditions: ClassVar[bool]
    repeats_versions: ClassVar[bool]

    @abstractmethod
    def upload(self, key: str, upload: Upload) -> str:
        """Returns the new version."""

    @abstractmethod
    def delete(self, key: str, version: str) -> None:
        """Where the service can, it keeps an object of another version."""


def by_status(status: int, cause: str, what: str) -> Exception:
    """The error for an answer that means the same from every service."""
    if status in PASSING_STATUSES:
        return PassingError(cause)
    if status == 404:
        return FileNotFoundError(f"{what} does not exist ({cause}).")
    if status == 412:
        return ConflictError(f"Another process has changed {what}. Wait for it, or stop it.")
    return CorpusError(f"A request for {what} was refused ({cause}).")


def age(written: datetime, date_header: str | None) -> float:
    now = parsedate_to_datetime(date_header) if date_header else datetime.now(UTC)
    return (now - written).total_seconds()


class SignedReads:
    """Ranged reads as plain GETs, which the store's library has signed.

    Training makes a request for each record, and through boto3 itself it loads half as fast. The
    library is left every answer but the expected one, so that redirects, tokens and the meaning of
    errors stay its business.
    """

    def __init__(self, certificates: str | None = None) -> None:
        import urllib3

        self._broken = urllib3.exceptions.HTTPError
        self._certificates = certificates
        self._pools: dict[str, Any] = {}
        self._lock = threading.Lock()

    def read(
        self, url: str, headers: Mapping[str, str], start: int, stop: int, take: Take
    ) -> int | None:
        """As `Service.read_range`, with the bytes as stored. None if the library must be asked."""
        scheme, _, host, target = url.split("/", 3)
        try:
            with self._pool(f"{scheme}//{host}").urlopen(
                "GET",
                f"/{target}",
                headers={**headers, "Range": range_header(start, stop)},
                redirect=False,
                preload_content=False,
            ) as response:
                if response.status == 206:
                    # Each chunk costs some Python, so those of a long range are long too.
                    length = max(CHUNK_BYTES, min((stop - start) // 16, 16 * CHUNK_BYTES))
                    chunks = response.stream(length, decode_content=False)
                    return deliver(chunks, response.headers.get("Content-Range"), start, stop, take)
                response.drain_conn()
        except self._broken as error:
            raise PassingError(str(error)) from None
        if response.status in PASSING_STATUSES:
            raise PassingError(f"HTTP {response.status}")
        return None

    def _pool(self, origin: str) -> Any:
        with self._lock:
            if origin not in self._pools:
                self._pools[origin] = _new_pool(origin, self._certificates)
            return self._pools[origin]


def _new_pool(origin: str, certificates: str | None) -> Any:
    import urllib3

    options: dict[str, Any] = {"maxsize": CONNECTIONS, "retries": False, "timeout": SILENCE_SECONDS}
    if origin.startswith("https:"):
        # Without a context to share, each connection would parse all the certificates again.
        context = options["ssl_context"] = urllib3.util.create_urllib3_context()
        if certificates:
            context.load_verify_locations(certificates)
        else:
            context.load_default_certs()
    return urllib3.connection_from_url(origin, **options)


def range_header(start: int, stop: int) -> str:
    return f"bytes={start}-{stop - 1}"


def deliver(
    body: Iterable[bytes], content_range: str | None, start: int, stop: int, take: Take
) -> int:
    """Hands on the answer to a ranged request, and returns the size of the whole object."""
    if not content_range:  # A server may ignore the range, and send everything.
        whole = b"".join(incoming(body))
        take([whole[start:stop]])
        return len(whole)
    size = int(content_range.rpartition("/")[2])
    take(_exactly(min(stop, size) - start, incoming(body)))
    return size


def _exactly(count: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        if (count := count - len(chunk)) < 0:
            raise PassingError("its answer was too long")
        yield chunk
    if count:
        raise PassingError("its answer was cut short")
