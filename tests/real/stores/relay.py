"""A relay on 127.0.0.1 between a client and the server, where a test brings faults about."""

import http.client
from collections.abc import Mapping
from dataclasses import dataclass
from http.server import ThreadingHTTPServer
from typing import NamedTuple

from ...storage.serving import QuietHandler


class Answer(NamedTuple):
    status: int
    headers: Mapping
    body: bytes


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes
    port: int

    @property
    def is_change(self):
        return self.method in ("PUT", "DELETE")

    def send(self):
        """Passes it on to the server, and returns the server's answer."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request(self.method, self.target, self.body, self.headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()


def refusal(status, code):
    body = f"<Error><Code>{code}</Code><Message>A fault</Message></Error>".encode()
    return Answer(status, {}, body)


class Relay(ThreadingHTTPServer):
    """`answer(request)` gives the `Answer` to each request, or None to hang up."""

    request_queue_size = 256

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.answer = port, Request.send
        self.url = f"http://127.0.0.1:{self.server_port}"


class _Handler(QuietHandler):
    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, dict(self.headers), body, self.server.port)
        if (answer := self.server.answer(request)) is None:
            self.close_connection = True
            return
        self.send_response_only(answer.status)
        for name, value in ({"Content-Length": len(answer.body)} | dict(answer.headers)).items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve
