"""A ranged read as one plain GET, which the store's library has signed.

Training makes a request for each record, and the libraries spend about three times as much Python
on one as this does. They are left every answer but the expected one, so that redirects, tokens and
the meaning of errors stay their business.
"""

from collections.abc import Mapping

from jaxtts_data.files.service import CONNECTIONS, PASSING_STATUSES, SILENCE_SECONDS, PassingError


class SignedReads:
    def __init__(self, certificates: str | None = None) -> None:
        import urllib3

        self._broken = urllib3.exceptions.HTTPError
        self._pool = urllib3.PoolManager(
            maxsize=CONNECTIONS, retries=False, timeout=SILENCE_SECONDS, ca_certs=certificates
        )

    def read(
        self, url: str, headers: Mapping[str, str], start: int, stop: int
    ) -> tuple[bytes, int] | None:
        """The bytes and the whole object's size, or None if the library must be asked."""
        headers = {**headers, "Range": range_header(start, stop)}
        try:
            response = self._pool.urlopen("GET", url, headers=headers, redirect=False)
        except self._broken as error:
            raise PassingError(str(error).replace(url.partition("?")[2], "")) from None
        if response.status in PASSING_STATUSES:
            raise PassingError(f"HTTP {response.status}")
        if response.status != 206:
            return None
        return part_of(response.data, response.headers.get("Content-Range"), start, stop)


def range_header(start: int, stop: int) -> str:
    return f"bytes={start}-{stop - 1}"


def part_of(body: bytes, content_range: str | None, start: int, stop: int) -> tuple[bytes, int]:
    """From an answer to a ranged request. A server may ignore the range, and send everything."""
    if not content_range:
        return body[start:stop], len(body)
    size = int(content_range.rpartition("/")[2])
    if len(body) != min(stop, size) - start:
        raise PassingError("its answer was cut short")
    return body, size
