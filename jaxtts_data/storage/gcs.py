"""Google Cloud Storage, through google-cloud-storage."""

import functools
import io
import math
import os
import re
import ssl
import threading
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

from jaxtts_data.base.errors import CorpusError, import_extra
from jaxtts_data.storage import service
from jaxtts_data.storage.service import Page, SignedReads, Sink, Stored, Take, Upload
from jaxtts_data.storage.stopwatch import Outgoing

_ENDPOINT = "https://storage.googleapis.com"
_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_UPLOAD_CHUNK_BYTES = 32 << 20
_ONE_TRY = {"retry": None, "timeout": service.SILENCE_SECONDS}
_PAYER = "JAXTTS_GCS_BILLING_PROJECT"
_SIGN_IN = (
    "Run `gcloud auth application-default login` or set GOOGLE_APPLICATION_CREDENTIALS; "
    "for a public bucket, set JAXTTS_GCS_ANONYMOUS=1."
)


class Gcs(service.WritableService):
    scheme = "gs"
    title = "Cloud Storage"
    make_bucket = "gcloud storage buckets create"
    may_ignore_conditions = False
    repeats_versions = False

    def __init__(self, bucket: str) -> None:
        storage = import_extra("google.cloud.storage", extra="gcs", purpose="A gs:// path")
        import google.auth
        from google.auth.credentials import AnonymousCredentials
        from google.auth.transport.requests import AuthorizedSession, Request

        # Otherwise a thread asks for the bucket's location, to label traces with.
        os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        endpoint, anonymous = _destination()
        found: Any = AnonymousCredentials() if anonymous else google.auth.default([_SCOPE])[0]
        # Google would bill a quota project for a requester-pays bucket, without anyone agreeing.
        self._credentials = found.with_quota_project(None) if found.quota_project_id else found
        self._signing = threading.Lock()
        self._token_transport = functools.partial(Request(), timeout=service.SILENCE_SECONDS)
        self._date: str | None = None
        # A refused token is renewed by `Object`, once for all threads.
        session = AuthorizedSession(self._credentials, refresh_status_codes=())
        session.trust_env = False
        session.verify = ssl.get_default_verify_paths().cafile or True  # As for `SignedReads`.
        for scheme in ("http://", "https://"):
            session.mount(scheme, _streaming_adapter())
        session.hooks["response"].append(self._note_date)
        options = {"api_endpoint": endpoint}
        client = storage.Client(None, self._credentials, session, client_options=options)
        self._bucket = client.bucket(bucket, user_project=os.environ.get(_PAYER) or None)
        self._endpoint, self._reads = endpoint, SignedReads()

    @staticmethod
    def route() -> str:
        endpoint, anonymous = _destination()
        return f"{endpoint}, {'without' if anonymous else 'with'} credentials"

    @classmethod
    def settings(cls) -> object:
        return cls.route(), *map(os.environ.get, ("GOOGLE_APPLICATION_CREDENTIALS", _PAYER))

    @classmethod
    def explain(cls, error: Exception, what: str) -> Exception | None:
        import requests
        import urllib3
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth import exceptions

        if isinstance(error, exceptions.DefaultCredentialsError):
            return service.NoCredentialsError(
                f"No Google credentials were found ({error}). {_SIGN_IN}"
            )
        broken = (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError)
        if isinstance(error, (*broken, exceptions.TransportError)):
            return service.PassingError(str(error))
        if isinstance(error, exceptions.GoogleAuthError):
            # A VM's metadata server that is down gives a `RefreshError` that is not "retryable".
            if error.retryable or isinstance(error.__cause__, exceptions.TransportError):
                return service.NoCredentialsError(
                    f"The source of the Google credentials fails ({error}). {_SIGN_IN}", math.inf
                )
            return service.CredentialsError(f"The Google credentials fail ({error}). {_SIGN_IN}")
        return _refusal(error.response, what) if isinstance(error, GoogleAPICallError) else None

    def describe(self, key: str) -> Stored:
        blob = self._described(key)
        age = service.age(blob.updated, self._date)
        return Stored(blob.size, str(blob.generation), age, blob.updated.timestamp())

    def page(self, prefix: str, deep: bool, most: int, token: str) -> Page:
        listing = self._bucket.list_blobs(
            prefix=prefix,
            delimiter=None if deep else "/",
            page_size=most,
            page_token=token or None,
            **_ONE_TRY,
        )
        page = next(listing.pages)
        objects = {blob.name: Stored(blob.size, str(blob.generation)) for blob in page}
        folders = dict.fromkeys(page.prefixes, service.FOLDER)
        return Page(objects | folders, listing.next_page_token or "")

    def download(self, key: str, version: str | None, sink: Sink) -> None:
        blob = self._bucket.blob(key, generation=int(version) if version else None)
        blob.download_to_file(SimpleNamespace(write=sink), checksum=None, **_ONE_TRY)

    def read_range(self, key: str, start: int, stop: int, take: Take) -> int | None:
        url = f"{self._endpoint}/storage/v1{self._bucket.blob(key).path}?alt=media"
        if self._bucket.user_project:
            url += f"&userProject={quote(self._bucket.user_project)}"
        headers: dict[str, str] = {}
        with self._signing:
            self._credentials.before_request(self._token_transport, "GET", url, headers)
        if (size := self._reads.read(url, headers, start, stop, take)) is not None:
            return size
        blob = self._described(key)
        if blob.size <= start:
            return None
        # The size is that of the stored bytes, so an object that is kept gzipped must stay so.
        data = blob.download_as_bytes(
            start=start, end=stop - 1, raw_download=True, checksum=None, **_ONE_TRY
        )
        # An emulator may ignore the range, and send everything.
        take([data[start:stop] if len(data) == blob.size else data])
        return int(blob.size)

    def upload(self, key: str, upload: Upload) -> str:
        blob = self._bucket.blob(key, chunk_size=_UPLOAD_CHUNK_BYTES)
        blob.md5_hash = upload.md5
        if upload.cache_control:
            blob.cache_control = upload.cache_control
        replaces = None if upload.replaces is None else int(upload.replaces or 0)
        one_try = _ONE_TRY | {"timeout": upload.silence_seconds}
        blob.upload_from_file(
            upload.file, size=upload.bytes, if_generation_match=replaces, checksum=None, **one_try
        )
        if blob.size != upload.bytes or blob.md5_hash not in (upload.md5, None):
            raise service.PassingError("the upload was changed on its way")
        return str(blob.generation)

    def delete(self, key: str, version: str) -> None:
        self._bucket.delete_blob(key, if_generation_match=int(version), **_ONE_TRY)

    def _described(self, key: str) -> Any:
        blob = self._bucket.blob(key)
        blob.reload(**_ONE_TRY)
        if blob.size is None:
            raise service.PassingError("that is no answer of Cloud Storage")
        return blob

    def _note_date(self, response: Any, **_: object) -> None:
        self._date = response.headers.get("Date")


def _streaming_adapter() -> Any:
    """Sends a body a block at a time. For bytes, a socket's timeout would bound the whole of it."""
    from requests.adapters import HTTPAdapter

    class Adapter(HTTPAdapter):
        def send(self, request: Any, *args: Any, **options: Any) -> Any:
            if isinstance(request.body, bytes):
                request = request.copy()
                request.body = Outgoing(io.BytesIO(request.body))
            return super().send(request, *args, **options)

    return Adapter(pool_maxsize=service.CONNECTIONS)


def _destination() -> tuple[str, bool]:
    """The address that requests go to, and whether they go without credentials."""
    if emulator := os.environ.get("STORAGE_EMULATOR_HOST", "").rstrip("/"):
        return emulator if "://" in emulator else f"http://{emulator}", True
    return _ENDPOINT, os.environ.get("JAXTTS_GCS_ANONYMOUS") == "1"


def _refusal(response: Any, what: str) -> Exception:
    status = response.status_code
    try:
        cause = f"HTTP {status}: {response.json()['error']['message']}"
    except (ValueError, KeyError, TypeError):
        cause = f"HTTP {status}: {response.text[:200].strip()}"
    # 410 ends an upload in several parts, which must then start again.
    if status == 410 or (status == 400 and "MD5" in cause):
        return service.PassingError(cause)
    if "requester pays" in cause.lower():
        return CorpusError(
            f"{what} is in a requester-pays bucket ({cause}). To agree to pay for its requests and "
            f"traffic, sign in and set {_PAYER} to the project to bill."
        )
    is_of_billing = re.search("serviceusage|billing|project (specified|.*is invalid)", cause, re.I)
    if status in (400, 403) and is_of_billing and (payer := os.environ.get(_PAYER)):
        return CorpusError(
            f"The project {payer} cannot be billed for {what} ({cause}). Check {_PAYER}. The "
            "project needs a billing account, and you need the role Service Usage Consumer in it."
        )
    if status == 401:
        return service.CredentialsError(
            f"Access to {what} was refused ({cause}): the credentials are missing, expired or "
            f"revoked. {_SIGN_IN}"
        )
    if status == 403:
        return service.RefusedError(
            f"Access to {what} was refused ({cause}). Reading needs the role Storage Object "
            f"Viewer, and writing needs Storage Object User. {_SIGN_IN}"
        )
    return service.by_status(status, cause, what)
