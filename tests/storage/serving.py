"""What the tests' own HTTP servers share."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import BaseRequestHandler, ThreadingTCPServer


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        """Keeps the output quiet."""

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # The test has killed the client.


class SlowLink(ThreadingTCPServer):
    """Leads to a port at `rate` bytes a second each way.

    `cuts` holds numbers of bytes. Each ends one connection that has carried so many one way.
    """

    daemon_threads = True

    def __init__(self, port, rate):
        super().__init__(("127.0.0.1", 0), _Carrier)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        self.port, self.rate, self.cuts = port, rate, []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"


class _Carrier(BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.port)) as far:
            threading.Thread(target=self.carry, args=(far, self.request), daemon=True).start()
            self.carry(self.request, far)

    def carry(self, source, target):
        carried, cuts = 0, self.server.cuts
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if cuts and (carried := carried + len(data)) > cuts[0]:
                    del cuts[0]
                    break
                time.sleep(len(data) / self.server.rate)
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
