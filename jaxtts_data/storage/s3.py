"""Amazon S3 and the stores that speak its protocol, through boto3."""

import copy
import functools
import os
import threading
import time
from typing import Any

from jaxtts_data.base.errors import CorpusError, import_extra
from jaxtts_data.storage import service
from jaxtts_data.storage.service import (
    Page,
    SignedReads,
    Sink,
    Stored,
    Upload,
    part_of,
    range_header,
)

# A presigned URL ends with its credentials, which boto3 renews ten minutes before they do.
_URL_SECONDS = 300
_MOST_URLS = 1 << 14
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
_IDENTITY = ("AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_OPTIONS = ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CA_BUNDLE")
_LARGEST_PUT_BYTES = 4 << 30
_PASSING_CODES = {"BadDigest", "ConditionalRequestConflict", "IncompleteBody", "RequestTimeout"}
_CREDENTIAL_CODES = {
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
}
_NOT_S3 = "The answer about {} is not that of an S3 server. Check AWS_ENDPOINT_URL."
_SIGN_IN = (
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or run `aws sso login`; "
    "for a public bucket, set JAXTTS_S3_ANONYMOUS=1."
)


class S3(service.WritableService):
    scheme = "s3"
    title = "The S3 server"
    make_bucket = "aws s3 mb"
    may_ignore_conditions = True

    def __init__(self, bucket: str) -> None:
        boto3 = import_extra("boto3", extra="s3", purpose="An s3:// path")
        import botocore.config
        import botocore.httpsession
        import botocore.session

        config = botocore.config.Config(
            signature_version=botocore.UNSIGNED if _is_anonymous() else "s3v4",
            retries={"total_max_attempts": 1},
            connect_timeout=service.SILENCE_SECONDS,
            read_timeout=service.SILENCE_SECONDS,
            max_pool_connections=service.CONNECTIONS,
            proxies={},
            # Not every store knows Amazon's newer checksums. All check the MD5 that we send.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        session = botocore.session.Session()
        region = os.environ.get("AWS_REGION") or None  # boto3 reads only AWS_DEFAULT_REGION.
        certificates = (
            session.get_config_variable("ca_bundle")
            or os.environ.get("REQUESTS_CA_BUNDLE")
            or botocore.httpsession.get_cert_path(True)
        )
        connect = boto3.Session(botocore_session=session).client
        self._connect = functools.partial(connect, "s3", verify=certificates)
        try:
            self._client = self._signer = self._connect(region, config=config)
        except ValueError as error:
            raise CorpusError(
                f"The S3 settings cannot be used ({error}). "
                "Write AWS_ENDPOINT_URL as https://HOST or http://HOST:PORT, and AWS_REGION as a "
                "name such as us-east-1."
            ) from None
        self._bucket = bucket
        self._reads, self._signer_lock = SignedReads(certificates), threading.Lock()
        # A URL is kept, since making one costs more than sending it.
        self._url = functools.lru_cache(_MOST_URLS)(
            lambda signer, key, _period: signer.generate_presigned_url(
                "get_object", {"Bucket": bucket, "Key": key}
            )
        )

    @staticmethod
    def route() -> str:
        endpoint = next(filter(None, map(os.environ.get, _ENDPOINTS)), "Amazon S3")
        return f"{endpoint}, {'without' if _is_anonymous() else 'with'} credentials"

    @classmethod
    def settings(cls) -> object:
        return cls.route(), *map(os.environ.get, _IDENTITY + _OPTIONS)

    @classmethod
    def explain(cls, error: Exception, what: str) -> Exception | None:
        import urllib3
        from botocore import exceptions, parsers

        broken = (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
            urllib3.exceptions.HTTPError,
        )
        if isinstance(error, broken):
            return service.PassingError(str(error))
        if isinstance(error, exceptions.ParamValidationError):
            return CorpusError(f"{what} is not a name that S3 takes ({error}).")
        if isinstance(error, parsers.ResponseParserError):
            return CorpusError(_NOT_S3.format(what))
        # botocore has no class of its own for credentials that say when they end, and have.
        has_expired = isinstance(error, RuntimeError) and "expired" in str(error)
        if has_expired or isinstance(error, exceptions.BotoCoreError):
            return service.CredentialsError(
                f"The AWS credentials or settings cannot be used for {what} ({error}). {_SIGN_IN}"
            )
        return _refusal(error.response, what) if isinstance(error, exceptions.ClientError) else None

    def describe(self, key: str) -> Stored:
        # A refused HEAD does not say why, so the first byte is asked for. An empty object has none.
        if answer := self._get_range(key, 0, 1):
            size = _part(answer, 0, 1)[1]
        else:
            answer = self._client.head_object(Bucket=self._bucket, Key=key)
            size = answer["ContentLength"]
        age = service.age(answer["LastModified"], _header(answer, "date"))
        return Stored(size, answer["ETag"], age)

    def page(self, prefix: str, deep: bool, most: int, token: str) -> Page:
        options = _given(Delimiter=None if deep else "/", ContinuationToken=token)
        answer = self._client.list_objects_v2(
            Bucket=self._bucket, Prefix=prefix, MaxKeys=most, **options
        )
        objects = {
            item["Key"]: Stored(item["Size"], item["ETag"]) for item in answer.get("Contents", ())
        }
        folders = {item["Prefix"]: service.FOLDER for item in answer.get("CommonPrefixes", ())}
        return Page(objects | folders, answer.get("NextContinuationToken", ""))

    def download(self, key: str, version: str | None, sink: Sink) -> None:
        answer = self._get(key, **_given(IfMatch=version))
        with answer["Body"]:
            if version and answer["ETag"] != version:
                raise service.PassingError("it sent an old copy, perhaps from a cache")
            for chunk in answer["Body"].iter_chunks(service.CHUNK_BYTES):
                sink(chunk)

    def read_range(self, key: str, start: int, stop: int) -> tuple[bytes, int] | None:
        url = self._url(self._signer, key, time.monotonic() // _URL_SECONDS)
        if found := self._reads.read(url, {}, start, stop):
            return found
        if not (answer := self._get_range(key, start, stop)):
            return None
        found = _part(answer, start, stop)
        self._sign_for_the_buckets_region()
        return found

    def upload(self, key: str, upload: Upload) -> str:
        options = _given(CacheControl=upload.cache_control)
        if upload.bytes > _LARGEST_PUT_BYTES and upload.replaces is None:
            options["ChecksumAlgorithm"] = "CRC32"
            self._client.upload_fileobj(upload.file, self._bucket, key, options)
            return self.describe(key).version
        if upload.replaces is not None:
            options |= {"IfMatch": upload.replaces} if upload.replaces else {"IfNoneMatch": "*"}
        answer = self._client.put_object(
            Bucket=self._bucket, Key=key, Body=upload.file, ContentMD5=upload.md5, **options
        )
        return str(answer["ETag"])

    def delete(self, key: str, version: str) -> None:
        self._client.delete_object(Bucket=self._bucket, Key=key)

    def _get(self, key: str, **options: str) -> Any:
        answer = self._client.get_object(Bucket=self._bucket, Key=key, **options)
        if not {"ETag", "LastModified"} <= answer.keys():
            answer["Body"].close()
            raise CorpusError(_NOT_S3.format(f"s3://{self._bucket}/{key}"))
        return answer

    def _get_range(self, key: str, start: int, stop: int) -> Any:
        """None if the object ends before `start`."""
        try:
            return self._get(key, Range=range_header(start, stop))
        except self._client.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] != 416:
                raise
            return None

    def _sign_for_the_buckets_region(self) -> None:
        """boto3's requests follow a bucket to another region, but its presigned URLs do not."""
        with self._signer_lock:
            if self._signer is not self._client:
                return
            try:
                answer = self._client.head_bucket(Bucket=self._bucket)
            except self._client.exceptions.ClientError as error:
                answer = error.response  # A refusal names the region too.
            meta = self._client.meta
            config = copy.copy(meta.config)
            if meta.endpoint_url.endswith(".amazonaws.com"):
                # Or the URL has Amazon's global address, which does not serve its newer regions.
                config.s3 = {**(config.s3 or {}), "addressing_style": "virtual"}
            region = _header(answer, "x-amz-bucket-region") or meta.region_name
            self._signer = self._connect(region, config=config)


def _is_anonymous() -> bool:
    return os.environ.get("JAXTTS_S3_ANONYMOUS") == "1"


def _given(**options: str | None) -> dict[str, str]:
    return {name: value for name, value in options.items() if value}


def _header(answer: Any, name: str) -> str | None:
    value: str | None = answer["ResponseMetadata"]["HTTPHeaders"].get(name)
    return value


def _part(answer: Any, start: int, stop: int) -> tuple[bytes, int]:
    return part_of(answer["Body"].read(), answer.get("ContentRange"), start, stop)


def _refusal(answer: Any, what: str) -> Exception:
    status, details = answer["ResponseMetadata"]["HTTPStatusCode"], answer.get("Error", {})
    code = details.get("Code")
    cause = f"HTTP {status}, {code}: {details.get('Message') or ''}".rstrip(".: ")
    if code in _PASSING_CODES:
        return service.PassingError(cause)
    if code in _CREDENTIAL_CODES or status == 401:
        return service.CredentialsError(
            f"Access to {what} was refused ({cause}): the credentials have expired, or are wrong. "
            f"{_SIGN_IN} For a store other than Amazon's, set AWS_ENDPOINT_URL too."
        )
    if code == "RequestTimeTooSkewed":
        return CorpusError(f"A request for {what} was refused ({cause}). Set this machine's clock.")
    if status == 403:
        return service.RefusedError(
            f"Access to {what} was refused ({cause}). Reading needs s3:GetObject and "
            f"s3:ListBucket, and writing also needs s3:PutObject and s3:DeleteObject. {_SIGN_IN}"
        )
    if status == 501:
        return CorpusError(
            f"The store lacks a feature that {what} needs ({cause}). If it has no conditional "
            "writes, write the corpus to a disk, and copy it there with `aws s3 sync`."
        )
    return service.by_status(status, cause, what)
