"""Data sets on the Hugging Face Hub, for reading, through huggingface_hub.

The "bucket" is `datasets/OWNER/NAME`, with `@REVISION` after it if one was given.
"""

import json
import os
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from jaxtts_data.base.errors import CorpusError, OptionError, import_extra
from jaxtts_data.base.imports import silence_the_hub
from jaxtts_data.storage import service
from jaxtts_data.storage.service import Page, Sink, Stored, Take, deliver, range_header
from jaxtts_data.storage.stopwatch import incoming

_SIGN_IN = "Run `hf auth login`, or set HF_TOKEN."
_NOT_THE_HUB = "{} does not answer as the Hub. Check HF_ENDPOINT."


class Hub(service.Service):
    scheme = "hf"
    title = "The Hugging Face Hub"
    retry_seconds = 360  # It counts requests in periods of five minutes.
    limits_requests = True

    def __init__(self, bucket: str) -> None:
        _check_endpoint(self.route())
        self._hub, self._utils = _import("huggingface_hub"), _import("huggingface_hub.utils")
        silence_the_hub()
        self._name, _, revision = bucket.removeprefix("datasets/").partition("@")
        self._utils.validate_repo_id(self._name)
        self._revision, self._endpoint = unquote(revision) or "main", self.route()
        self._headers = self._utils.build_hf_headers() | {"Accept-Encoding": "identity"}

    @staticmethod
    def route() -> str:
        return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")

    @classmethod
    def settings(cls) -> object:
        return cls.route(), os.environ.get("HF_TOKEN")

    @classmethod
    def explain(cls, error: Exception, what: str) -> Exception | None:
        errors = _import("huggingface_hub.errors")

        if isinstance(error, errors.HFValidationError):
            return OptionError(f"{what} names no valid data set ({error}).")
        if isinstance(error, errors.OfflineModeIsEnabled):
            return CorpusError(f"{what} cannot be read while HF_HUB_OFFLINE is set. Unset it.")
        if isinstance(error, errors.HfHubHTTPError):
            return _refusal(error.response, what)
        is_broken = isinstance(error, errors.HTTPError)  # That of httpx, or of its successor.
        return service.PassingError(str(error) or type(error).__name__) if is_broken else None

    def describe(self, key: str) -> Stored:
        """The version is the commit, since that is what a file can be fetched by."""
        about = self._hub.get_hf_file_metadata(
            self._url(key, None), timeout=service.SILENCE_SECONDS, endpoint=self._endpoint
        )
        if about.size is None or not about.commit_hash:
            raise CorpusError(_NOT_THE_HUB.format(self._endpoint))
        return Stored(about.size, about.commit_hash)

    def page(self, prefix: str, deep: bool, most: int, token: str) -> Page:
        """A token is a URL. The library's own listing has no timeout, and hides its pages."""
        revision, folder = (quote(part, safe="") for part in (self._revision, prefix.rstrip("/")))
        tree = f"{self._endpoint}/api/datasets/{self._name}/tree/{revision}/{folder}".rstrip("/")
        url = token or f"{tree}?recursive={str(deep).lower()}&expand=false"
        with self._get(url, {"Accept-Encoding": "gzip"}) as response:
            if not token and response.headers.get("X-Error-Code") == "EntryNotFound":
                return Page({}, "")
            self._check(response)
            body = b"".join(incoming(response.iter_bytes()))
        objects = {}
        try:
            for item in json.loads(body):
                if item["type"] == "file":
                    objects[item["path"]] = Stored(item["size"], item["oid"])
                else:
                    objects[f"{item['path']}/"] = service.FOLDER
        except (ValueError, KeyError, TypeError):
            raise CorpusError(_NOT_THE_HUB.format(self._endpoint)) from None
        return Page(objects, response.links.get("next", {}).get("url", ""))

    def download(self, key: str, version: str | None, sink: Sink) -> None:
        with self._get(self._url(key, version), {}) as response:
            self._check(response)
            for chunk in response.iter_bytes(service.CHUNK_BYTES):
                sink(chunk)

    def read_range(self, key: str, start: int, stop: int, take: Take) -> int | None:
        with self._get(self._url(key, None), {"Range": range_header(start, stop)}) as response:
            if response.status_code == 416:
                return None
            self._check(response)
            if response.status_code != 206:  # The Hub takes ranges, so this is not its answer.
                raise service.PassingError(f"HTTP {response.status_code} to a request for a range")
            content_range = response.headers.get("Content-Range")
            return deliver(response.iter_bytes(), content_range, start, stop, take)

    def _url(self, key: str, version: str | None) -> str:
        where = {"repo_type": "dataset", "revision": version or self._revision}
        return str(self._hub.hf_hub_url(self._name, key, endpoint=self._endpoint, **where))

    def _get(self, url: str, headers: dict[str, str]) -> Any:
        return self._hub.get_session().stream(
            "GET", url, headers=self._headers | headers, timeout=service.SILENCE_SECONDS
        )

    def _check(self, response: Any) -> None:
        if not response.is_success:
            response.read()
            self._utils.hf_raise_for_status(response)


def _check_endpoint(endpoint: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(endpoint)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return
    raise OptionError(f"HF_ENDPOINT is {endpoint!r}. Write it as https://HOST or http://HOST:PORT.")


def _import(module: str) -> Any:
    return import_extra(module, extra="hf", purpose="An hf:// path")


def _refusal(response: Any, what: str) -> Exception:
    status, code = response.status_code, response.headers.get("X-Error-Code")
    cause = f"HTTP {status}: {response.headers.get('X-Error-Message') or response.reason_phrase}"
    if code == "RevisionNotFound":
        return CorpusError(
            f"{what} names a revision that does not exist. Check what follows the @."
        )
    if code == "GatedRepo":
        return service.CredentialsError(
            f"{what} is gated ({cause}). Accept the terms on the data set's page. {_SIGN_IN}"
        )
    if code == "RepoNotFound" or status in (401, 403):
        return service.CredentialsError(
            f"The data set of {what} does not exist, or is private ({cause}). Check its name. "
            f"{_SIGN_IN}"
        )
    return service.by_status(status, cause, what)
