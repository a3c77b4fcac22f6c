"""A link to an HTTP server on 127.0.0.1, which delays each request and counts what is fetched."""

import fcntl
import multiprocessing
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

_CHUNK = 1 << 20
_METHODS = (b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")


class Traffic(NamedTuple):
    """`bytes` is what the server sent, headers included, and `largest` the most in one answer."""

    requests: int
    bytes: int
    largest: int


@dataclass(frozen=True)
class Link:
    port: int
    _counts: Any

    @property
    def endpoint(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def take_traffic(self) -> Traffic:
        """What has passed since the last call."""
        with self._counts.get_lock():
            traffic, self._counts[:] = Traffic(*self._counts), (0, 0, 0)
        return traffic


@contextmanager
def slow_link(server_port: int, delay_seconds: float) -> Iterator[Link]:
    """It runs in a process of its own, so that it never waits for its client's GIL."""
    context = multiprocessing.get_context("spawn")
    counts = context.Array("q", 3)
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        arguments = (listener, server_port, delay_seconds, counts)
        process = context.Process(target=_serve, args=arguments, daemon=True)
        process.start()
        try:
            yield Link(listener.getsockname()[1], counts)
        finally:
            process.kill()
            process.join()


def _serve(listener: socket.socket, server_port: int, delay_seconds: float, counts: Any) -> None:
    def requests(client: socket.socket, server: socket.socket, answered: list[int]) -> None:
        with suppress(OSError):
            while data := client.recv(_CHUNK // 16):
                if data.startswith(_METHODS):  # A client waits for one answer at a time.
                    with counts.get_lock():
                        counts[0] += 1
                        answered[0] = 0
                    time.sleep(delay_seconds)
                server.sendall(data)
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)

    def answers(client: socket.socket) -> None:
        """The kernel moves the bytes through a pipe, which leaves the cores to the contenders."""
        (outlet, inlet), answered = os.pipe(), [0]
        with client, suppress(OSError), socket.create_connection(address) as server:
            with suppress(PermissionError):  # A small pipe only takes more calls.
                fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _CHUNK // 2)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=requests, args=(client, server, answered), daemon=True).start()
            while size := os.splice(server.fileno(), inlet, _CHUNK):
                with counts.get_lock():
                    answered[0] += size
                    counts[1:] = counts[1] + size, max(counts[2], answered[0])
                while size:
                    size -= os.splice(outlet, client.fileno(), size)
            client.shutdown(socket.SHUT_RDWR)
        os.close(outlet)
        os.close(inlet)

    address = ("127.0.0.1", server_port)
    while True:
        threading.Thread(target=answers, args=(listener.accept()[0],), daemon=True).start()
