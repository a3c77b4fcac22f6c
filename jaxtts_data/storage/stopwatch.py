"""How long a request has gone without moving data. Only that time counts towards giving up."""

import io
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any


class Stopwatch:
    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._start, self._has_moved = time.monotonic(), False

    def note_data(self) -> None:
        self._start, self._has_moved = time.monotonic(), True

    def waited(self, timeout: float) -> float:
        """Once data moves, a silence short of the timeout may be a socket's buffer emptying."""
        seconds = time.monotonic() - self._start
        return 0.0 if self._has_moved and seconds < timeout else seconds


class _OfThisThread(threading.local):
    def __init__(self) -> None:
        self.stopwatch = Stopwatch()


this_thread = _OfThisThread()


def incoming(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The body of an answer. The stopwatch is told of each chunk."""
    for chunk in chunks:
        this_thread.stopwatch.note_data()
        yield chunk


class Outgoing(io.BufferedReader):
    """The body of a request. Its maker's stopwatch is told of each read, by whatever thread."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self._stopwatch = this_thread.stopwatch

    def read(self, size: int | None = -1, /) -> bytes:
        self._stopwatch.note_data()
        return super().read(size)
