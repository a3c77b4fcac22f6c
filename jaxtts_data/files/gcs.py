"""Requests to the JSON API of Cloud Storage: credentials, retries and errors.

Google's own client spends more Python on a request than a record's read can afford, and
ArrayRecord's `gs://` reader takes neither credentials nor a retry policy.
"""

import functools
import json
import math
import os
import random
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from jaxtts_data.base.errors import CorpusError, OptionError, import_extra
from jaxtts_data.base.wording import log

_T = TypeVar("_T")

_ENDPOINT = "https://storage.googleapis.com"
_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_PASSING = {408, 429, 500, 502, 503, 504}
_PAUSE_SECONDS = (0.05, 8.0)
_SILENCE_SECONDS = 30
_QUIET_SECONDS = 5
_CONNECTIONS = 512
_SIGN_IN = (
    "Run `gcloud auth application-default login` or set GOOGLE_APPLICATION_CREDENTIALS; "
    "for a public bucket, set JAXTTS_GCS_ANONYMOUS=1."
)


class ConflictError(CorpusError):
    """A conditional request found that somebody else had changed the object."""


class PassingError(Exception):
    """A fault that may be gone on the next try. It never leaves `request`."""


def service() -> tuple[str, bool]:
    """The address that requests go to, and whether they go without credentials."""
    emulator = os.environ.get("STORAGE_EMULATOR_HOST", "")
    return emulator or _ENDPOINT, bool(emulator) or os.environ.get("JAXTTS_GCS_ANONYMOUS") == "1"


def request(
    method: str,
    target: str,
    what: str,
    receive: Callable[[Any], _T],
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes | memoryview | Path | None = None,
) -> _T:
    """Sends a request until `receive` has taken its response whole, or patience runs out.

    Args:
        target: The URL's path and query.
        what: The object, for messages.

    Raises:
        FileNotFoundError: if there is no such object or bucket.
        CorpusError: for any other failure of the service. It is never a `DamageError`.
    """
    client = _client(*service(), os.getpid())
    warned = False
    patience, start, pause, tries = _patience(), time.monotonic(), _PAUSE_SECONDS[0], 0
    while True:
        tries += 1
        try:
            return client.attempt(method, target, what, receive, dict(headers or {}), body)
        except client.passing as error:
            if time.monotonic() - start >= patience and tries > 1:
                raise CorpusError(
                    f"Cloud Storage failed {tries} times in a row for {what} ({error}). Check the "
                    "network, or wait longer by raising JAXTTS_GCS_RETRY_SECONDS."
                ) from None
            if not warned and time.monotonic() - start > _QUIET_SECONDS:
                warned = True
                log.warning("Still trying %s, for up to %g s in all: %s", what, patience, error)
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1))
        pause = min(2 * pause, _PAUSE_SECONDS[1])


def _patience() -> float:
    text = os.environ.get("JAXTTS_GCS_RETRY_SECONDS") or "120"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise OptionError(f"JAXTTS_GCS_RETRY_SECONDS must be a number of seconds, not {text!r}.")
    return seconds


class _Client:
    """A pool of connections that threads share. An anonymous one never imports google-auth."""

    def __init__(self, endpoint: str, anonymous: bool) -> None:
        urllib3 = _import("urllib3")
        self._endpoint = (endpoint if "://" in endpoint else f"http://{endpoint}").rstrip("/")
        self._pool = urllib3.PoolManager(
            maxsize=_CONNECTIONS, retries=False, timeout=_SILENCE_SECONDS, blocksize=1 << 20
        )
        self._signer = None if anonymous else _Signer()
        self.passing: tuple[type[Exception], ...] = (PassingError, urllib3.exceptions.HTTPError)

    def attempt(
        self,
        method: str,
        target: str,
        what: str,
        receive: Callable[[Any], _T],
        headers: dict[str, str],
        body: bytes | memoryview | Path | None,
    ) -> _T:
        if self._signer:
            self._signer.sign(method, self._endpoint + target, headers)
        with ExitStack() as stack:
            response = self._pool.urlopen(
                method,
                self._endpoint + target,
                body=stack.enter_context(body.open("rb")) if isinstance(body, Path) else body,
                headers=headers,
                redirect=False,
                preload_content=False,
            )
        try:
            # 416 is a range beyond the object's end. Its reader knows what that means.
            if response.status >= 300 and response.status != 416:
                raise _failure(response.status, response.read(), what)
            return receive(response)
        finally:
            if not response.isclosed():
                response.close()  # A connection with unread bytes cannot be used again.
            response.release_conn()


@functools.cache
def _client(endpoint: str, anonymous: bool, process: int) -> _Client:
    """One for each process: a fork must not share its parent's connections."""
    return _Client(endpoint, anonymous)


class _Signer:
    """Application Default Credentials, refreshed by one thread at a time."""

    def __init__(self) -> None:
        self._errors = _import("google.auth.exceptions")
        self._transport = _import("google.auth.transport.requests").Request()
        self._lock = threading.Lock()
        try:
            self._credentials = _import("google.auth").default(scopes=[_SCOPE])[0]
        except self._errors.GoogleAuthError as error:
            raise CorpusError(f"No Google credentials were found ({error}). {_SIGN_IN}") from None

    def sign(self, method: str, url: str, headers: dict[str, str]) -> None:
        try:
            with self._lock:
                self._credentials.before_request(self._transport, method, url, headers)
        except self._errors.GoogleAuthError as error:
            if error.retryable or isinstance(error, self._errors.TransportError):
                raise PassingError(str(error)) from error
            raise CorpusError(f"The Google credentials fail ({error}). {_SIGN_IN}") from None


def _import(module: str) -> Any:
    return import_extra(module, extra="gcs", purpose="A gs:// path")


def _failure(status: int, body: bytes, what: str) -> Exception:
    try:
        cause = f"HTTP {status}: {json.loads(body)['error']['message']}"
    except (ValueError, KeyError, TypeError):
        cause = f"HTTP {status}: {body[:200].decode(errors='replace').strip()}"
    if status in _PASSING:
        return PassingError(cause)
    if status == 404:
        return FileNotFoundError(f"{what} does not exist ({cause}).")
    if status == 412:
        return ConflictError(f"Another process has changed {what}. Wait for it, or stop it.")
    if status in (401, 403):
        return CorpusError(
            f"Access to {what} was refused ({cause}). Reading needs the role Storage Object "
            f"Viewer, and writing needs Storage Object User. {_SIGN_IN}"
        )
    return CorpusError(f"Cloud Storage refused a request for {what} ({cause}).")
