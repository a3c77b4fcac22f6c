"""The signatures of boto3's ranged reads, kept to be sent again with other ranges.

By the time a read succeeds, boto3 has found the bucket's region and address. A presigned URL knows
neither, and is slow to send: urllib3 encodes its long token again for each request.
"""

import time
from typing import Any, NamedTuple

# S3 takes a signature for fifteen minutes, and boto3 renews credentials ten before they end.
_KEPT_SECONDS = 300
_MOST_KEPT = 1 << 14
_RANGE, _SIGNED = "jaxtts_range", "jaxtts_signed"


class Signed(NamedTuple):
    url: str
    headers: dict[str, str]
    until: float


class Signatures:
    """For one client, whose reads it watches."""

    def __init__(self, client: Any) -> None:
        self._kept: dict[str, Signed] = {}
        client.meta.events.register("before-sign.s3.GetObject", _leave_range_unsigned)
        client.meta.events.register_last("request-created", _put_range_back)
        client.meta.events.register("after-call.s3.GetObject", _add_signature_to_answer)

    def of(self, key: str) -> Signed | None:
        signed = self._kept.get(key)
        return signed if signed and time.monotonic() < signed.until else None

    def keep(self, key: str, answer: Any) -> None:
        """From the client's answer to a ranged read."""
        if len(self._kept) >= _MOST_KEPT:
            self._kept.clear()
        self._kept[key] = answer[_SIGNED]


def _leave_range_unsigned(request: Any, **_: object) -> None:
    request.context[_RANGE] = request.headers.get("Range")
    del request.headers["Range"]


def _put_range_back(request: Any, **_: object) -> None:
    if span := request.context.get(_RANGE):
        needed = ("authorization", "x-amz-")
        headers = {n: v for n, v in request.headers.items() if n.lower().startswith(needed)}
        request.context[_SIGNED] = Signed(request.url, headers, time.monotonic() + _KEPT_SECONDS)
        request.headers["Range"] = span


def _add_signature_to_answer(parsed: Any, context: Any, **_: object) -> None:
    parsed[_SIGNED] = context.get(_SIGNED)
