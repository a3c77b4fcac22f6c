"""Amazon S3 and the stores that speak its protocol, through boto3."""

import copy
import functools
import json
import math
import os
import threading
import time
from contextlib import suppress
from typing import Any

from jaxtts_data.base.errors import CorpusError, import_extra
from jaxtts_data.storage import service
from jaxtts_data.storage.service import (
    Page,
    SignedReads,
    Sink,
    Stored,
    Take,
    Upload,
    deliver,
    range_header,
)

# A presigned URL ends with its credentials, which boto3 renews ten minutes before they do.
_URL_SECONDS = 300
_MOST_URLS = 1 << 14
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
_IDENTITY = ("AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_OPTIONS = ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CA_BUNDLE", "JAXTTS_S3_REQUESTER_PAYS")
_LARGEST_PUT_BYTES = 4 << 30
_LARGEST_OBJECT_BYTES = 5 << 40
_PASSING_CODES = {"BadDigest", "ConditionalRequestConflict", "IncompleteBody", "RequestTimeout"}
_CREDENTIAL_CODES = {
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
}
# The requests that boto3 makes for credentials, and the codes by which they say "not now".
_SIGNING_IN = ("AssumeRole", "CreateToken", "CreateOAuth2Token", "GetRoleCredentials")
_BUSY_CODES = {"IDPCommunicationError", "RequestLimitExceeded", "Throttling", "ThrottlingException"}
# boto3 cannot tell a machine's role that does not answer from no role at all.
_ROLE_SECONDS = 4
_PAY = "set JAXTTS_S3_REQUESTER_PAYS=1 to agree to pay for its requests and traffic"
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
    repeats_versions = True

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
        self._payment = {"x-amz-request-payer": "requester"} if _pays() else {}
        session.register("before-sign.s3", self._add_payment)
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
        except json.JSONDecodeError:
            raise  # It is of a credential_process, and not of the settings.
        except OSError as error:
            raise _unusable(error, f"s3://{bucket}") from None
        except ValueError as error:
            raise CorpusError(
                f"The S3 settings cannot be used ({error}). "
                "Write AWS_ENDPOINT_URL as https://HOST or http://HOST:PORT, and AWS_REGION as a "
                "name such as us-east-1."
            ) from None
        self._bucket = bucket
        self._reads, self._connecting = SignedReads(certificates), threading.Lock()
        # A timeout is a setting of the client.
        self._waiting = functools.cache(
            lambda seconds: self._connect(
                region,
                config=config.merge(
                    botocore.config.Config(connect_timeout=seconds, read_timeout=seconds)
                ),
            )
        )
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
        if isinstance(error, exceptions.NoCredentialsError):
            may_have_role = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "true"
            return service.NoCredentialsError(
                f"No AWS credentials were found for {what}. {_SIGN_IN}",
                _ROLE_SECONDS if may_have_role else 0,
            )
        if _source_is_down(error):
            return service.NoCredentialsError(
                f"The source of the AWS credentials for {what} fails ({str(error).strip()}). Mend "
                f"it, or wait longer by raising JAXTTS_RETRY_SECONDS. {_SIGN_IN}",
                math.inf,
            )
        if isinstance(error, exceptions.ClientError):
            is_sign_in = error.operation_name.startswith(_SIGNING_IN)
            return _unusable(error, what) if is_sign_in else _refusal(error.response, what)
        # botocore has no class of its own for credentials that say when they end, and have.
        has_expired = isinstance(error, RuntimeError) and "expired" in str(error)
        # A file that is missing here is a token's. It must not pass for a missing object.
        if has_expired or isinstance(error, exceptions.BotoCoreError | FileNotFoundError):
            return _unusable(error, what)
        return None

    def describe(self, key: str) -> Stored:
        # A refused HEAD does not say why, so the first byte is asked for. An empty object has none.
        if answer := self._get_range(key, 0, 1):
            size = _deliver(answer, 0, 1, list)
        else:
            answer = self._client.head_object(Bucket=self._bucket, Key=key)
            size = answer["ContentLength"]
        age = service.age(answer["LastModified"], _header(answer, "date"))
        return Stored(size, answer["ETag"], age, answer["LastModified"].timestamp())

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
        if version is None:  # As for each shard's table, where boto3's own work would count.
            self.read_range(key, 0, _LARGEST_OBJECT_BYTES, lambda chunks: list(map(sink, chunks)))
            return
        answer = self._get(key, IfMatch=version)
        with answer["Body"]:
            if answer["ETag"] != version:
                raise service.PassingError("it sent an old copy, perhaps from a cache")
            for chunk in answer["Body"].iter_chunks(service.CHUNK_BYTES):
                sink(chunk)

    def read_range(self, key: str, start: int, stop: int, take: Take) -> int | None:
        url = self._url(self._signer, key, time.monotonic() // _URL_SECONDS)
        if (size := self._reads.read(url, self._payment, start, stop, take)) is not None:
            return size
        if not (answer := self._get_range(key, start, stop)):
            return None
        size = _deliver(answer, start, stop, take)
        self._sign_for_the_buckets_region()
        return size

    def upload(self, key: str, upload: Upload) -> str:
        with self._connecting:
            client = self._waiting(upload.silence_seconds)
        where = {"Bucket": self._bucket, "Key": key}
        options = _given(CacheControl=upload.cache_control)
        if upload.bytes > _LARGEST_PUT_BYTES and upload.replaces is None:
            options["ChecksumAlgorithm"] = "CRC32"
            client.upload_fileobj(upload.file, self._bucket, key, options)
            return self.describe(key).version
        body = {"Body": upload.file, "ContentMD5": upload.md5}
        # An ETag comes from the content. For an upload in parts, it ends in "-" and their number.
        if upload.unlike and "-" not in upload.unlike:
            return _upload_as_one_part(client, where, options, body)
        if upload.replaces is not None:
            options |= {"IfMatch": upload.replaces} if upload.replaces else {"IfNoneMatch": "*"}
        return str(client.put_object(**where, **body, **options)["ETag"])

    def delete(self, key: str, version: str) -> None:
        try:
            self._client.delete_object(Bucket=self._bucket, Key=key, IfMatch=version)
        except self._client.exceptions.ClientError as error:
            if _status(error.response) != 501:  # Some stores take conditions only for writes.
                raise
            self._client.delete_object(Bucket=self._bucket, Key=key)

    def _add_payment(self, request: Any, **_: object) -> None:
        for name, value in self._payment.items():
            request.headers[name] = value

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
            if _status(error.response) != 416:
                raise
            return None

    def _sign_for_the_buckets_region(self) -> None:
        """boto3's requests follow a bucket to another region, but its presigned URLs do not."""
        with self._connecting:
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


def _pays() -> bool:
    return os.environ.get("JAXTTS_S3_REQUESTER_PAYS") == "1"


def _given(**options: str | None) -> dict[str, str]:
    return {name: value for name, value in options.items() if value}


def _status(answer: Any) -> int:
    return int(answer["ResponseMetadata"]["HTTPStatusCode"])


def _header(answer: Any, name: str) -> str | None:
    value: str | None = answer["ResponseMetadata"]["HTTPHeaders"].get(name)
    return value


def _deliver(answer: Any, start: int, stop: int, take: Take) -> int:
    body = answer["Body"].iter_chunks(service.CHUNK_BYTES)
    return deliver(body, answer.get("ContentRange"), start, stop, take)


def _upload_as_one_part(
    client: Any, where: dict[str, str], options: dict[str, str], body: dict[str, Any]
) -> str:
    where = where | {"UploadId": client.create_multipart_upload(**where, **options)["UploadId"]}
    try:
        tag = client.upload_part(**where, **body, PartNumber=1)["ETag"]
        parts = {"Parts": [{"ETag": tag, "PartNumber": 1}]}
        return str(client.complete_multipart_upload(**where, MultipartUpload=parts)["ETag"])
    except Exception:
        with suppress(Exception):  # The first error says more.
            client.abort_multipart_upload(**where)
        raise


def _source_is_down(error: Exception) -> bool:
    """Whether a process or a service that hands out credentials has failed, and may recover."""
    from botocore import exceptions

    if isinstance(error, exceptions.ClientError):
        return error.operation_name.startswith(_SIGNING_IN) and (
            _status(error.response) in service.PASSING_STATUSES
            or error.response.get("Error", {}).get("Code") in _BUSY_CODES
        )
    if isinstance(error, exceptions.CredentialRetrievalError):
        return error.kwargs["provider"] not in ("env", "Environment")
    return isinstance(error, exceptions.MetadataRetrievalError | json.JSONDecodeError)


def _unusable(error: Exception, what: str) -> Exception:
    return service.CredentialsError(
        f"The AWS credentials or settings cannot be used for {what} ({error}). {_SIGN_IN}"
    )


def _refusal(answer: Any, what: str) -> Exception:
    status, details = _status(answer), answer.get("Error", {})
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
    if status == 403 and not _pays() and "requester pays" in cause.lower():
        return CorpusError(f"{what} is in a requester-pays bucket ({cause}). Sign in, and {_PAY}.")
    if status == 403:
        # Amazon refuses a requester who has not agreed to pay just as it refuses a stranger.
        payment = "" if _pays() else f"If the bucket is requester-pays, {_PAY}. "
        return service.RefusedError(
            f"Access to {what} was refused ({cause}). {payment}Reading needs s3:GetObject and "
            f"s3:ListBucket, and writing also needs s3:PutObject and s3:DeleteObject. {_SIGN_IN}"
        )
    if status == 501:
        return CorpusError(
            f"The store lacks a feature that {what} needs ({cause}). If it has no conditional "
            "writes, write the corpus to a disk, and copy it there with `aws s3 sync`."
        )
    return service.by_status(status, cause, what)
