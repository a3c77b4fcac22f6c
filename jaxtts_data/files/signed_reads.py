"""A ranged read as one plain GET, which the store's library has signed.

Training makes a request for each record, and the libraries spend about three times as much Python
on one as this does. They are left every answer but the expected one, so that redirects, tokens and
the meaning of errors stay their business.
"""

import threading
from collections.abc import Mapping
from typing import Any

from jaxtts_data.files.service import CONNECTIONS, PASSING_STATUSES, SILENCE_SECONDS, PassingError


class SignedReads:
    def __init__(self, certificates: str | None = None) -> None:
        import urllib3

        self._broken = urllib3.exceptions.HTTPError
        self._certificates = certificates
        self._pools: dict[str, Any] = {}
        self._lock = threading.Lock()

    def read(
        self, url: str, headers: Mapping[str, str], start: int, stop: int
    ) -> tuple[bytes, int] | None:
        """The bytes as stored and the whole object's size, or None if the library must be asked."""
        scheme, _, host, target = url.split("/", 3)
        try:
            response = self._pool(f"{scheme}//{host}").urlopen(
                "GET",
                f"/{target}",
                headers={**headers, "Range": range_header(start, stop)},
                redirect=False,
                decode_content=False,
            )
        except self._broken as error:
            raise PassingError(str(error)) from None
        if response.status in PASSING_STATUSES:
            raise PassingError(f"HTTP {response.status}")
        if response.status != 206:
            return None
        return part_of(response.data, response.headers.get("Content-Range"), start, stop)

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


def part_of(body: bytes, content_range: str | None, start: int, stop: int) -> tuple[bytes, int]:
    """From an answer to a ranged request. A server may ignore the range, and send everything."""
    if not content_range:
        return body[start:stop], len(body)
    size = int(content_range.rpartition("/")[2])
    if len(body) != min(stop, size) - start:
        raise PassingError("its answer was cut short")
    return body, size
