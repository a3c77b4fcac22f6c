"""As much of Cloud Storage's JSON API as the package uses, on 127.0.0.1, with faults on request."""

import base64
import gzip
import hashlib
import itertools
import json
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from ..converters.corpora import timeless
from .serving import QuietHandler

BUCKET = "my-bucket"
PAGE = 5
_CHANGES = {"POST": "upload", "PUT": "upload", "DELETE": "delete"}
_generations = itertools.count(1)


@dataclass
class Object:
    data: bytes
    generation: int = field(default_factory=lambda: next(_generations))
    updated: datetime = field(default_factory=lambda: datetime.now(UTC))
    cache_control: str | None = None
    is_gzipped: bool = False

    def resource(self, name):
        return {
            "name": name,
            "size": str(len(self.data)),
            "generation": str(self.generation),
            "md5Hash": base64.b64encode(hashlib.md5(self.data).digest()).decode(),
            "updated": self.updated.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }


@dataclass(frozen=True)
class Request:
    """`kind` is list, stat, read, range, upload or delete."""

    kind: str
    name: str
    authorization: str | None
    payer: str | None


class Emulator(ThreadingHTTPServer):
    """`fault` sees each request first. It may return a status, one with a message, or one of these:

    "drop" hangs up at once, "lose" does the work and then hangs up, "cut" sends half of the
    answer, and "garble" changes an upload.

    If `cached` is a dict, downloads are kept in it by URL, as Google keeps a public bucket's.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.requests, self.lock = {}, [], threading.Lock()
        self.fault = lambda request: None
        self.uploads, self.cached, self.range_bytes = {}, None, 0
        self.url = f"http://127.0.0.1:{self.server_port}"

    def put_folder(self, folder, prefix):
        for path in folder.rglob("*"):
            if path.is_file():
                self.objects[f"{prefix}/{path.relative_to(folder)}"] = Object(path.read_bytes())
        return f"gs://{BUCKET}/{prefix}"

    def contents(self, prefix):
        found = ((name.partition("/"), stored) for name, stored in self.objects.copy().items())
        return timeless({name: stored.data for (top, _, name), stored in found if top == prefix})

    def seen(self, kind, ending=""):
        return [r.name for r in self.requests if r.kind == kind and r.name.endswith(ending)]


class _Handler(QuietHandler):
    def serve(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        bucket, _, name = url.path.partition("/storage/v1/b/")[2].partition("/o")
        name = unquote(name[1:]) or query.get("name", "")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.about = {}
        if query.get("uploadType") == "multipart":
            boundary = b"\r\n--" + self.headers.get_boundary().encode()
            about, body = (part.partition(b"\r\n\r\n")[2] for part in body.split(boundary)[:2])
            self.about = json.loads(about)
        elif query.get("uploadType") == "resumable" and (body := self.in_parts(body)) is None:
            return
        name = self.about.get("name", name)
        reading = ("range" if "Range" in self.headers else "read") if "alt" in query else "stat"
        kind = _CHANGES.get(self.command, reading if name else "list")
        payer = query.get("userProject") or self.headers.get("x-goog-user-project")
        request = Request(kind, name, self.headers.get("Authorization"), payer)
        self.server.requests.append(request)
        fault = self.server.fault(request)
        if isinstance(fault, int | tuple) or fault == "drop":
            status, message = fault if isinstance(fault, tuple) else (fault, "A fault")
            answer, headers = {"error": {"message": message}}, {}
        elif bucket != BUCKET:
            status, answer, headers = 404, {"error": {"message": "No such bucket"}}, {}
        else:
            with self.server.lock:
                status, answer, headers = self.act(kind, name, query, body[fault == "garble" :])
        self.close_connection = fault in ("drop", "lose", "cut")
        if fault not in ("drop", "lose"):
            data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
            self.start_answer(status, {"Content-Length": len(data), **headers})
            self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def start_answer(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def in_parts(self, body):
        """Takes a step of a resumable upload. After the last, returns the whole content."""
        if self.command == "POST":
            path = f"{self.path}&upload_id={next(_generations)}"
            self.server.uploads[path] = json.loads(body), bytearray()
            return self.start_answer(200, {"Content-Length": 0, "Location": self.server.url + path})
        self.about, data = self.server.uploads[self.path]
        data += body
        if len(data) < int(self.headers["Content-Range"].rpartition("/")[2]):
            return self.start_answer(
                308, {"Content-Length": 0, "Range": f"bytes=0-{len(data) - 1}"}
            )
        return bytes(self.server.uploads.pop(self.path)[1])

    def act(self, kind, name, query, body):
        objects = self.server.objects
        if kind == "list":
            names = [n for n in sorted(objects) if n.startswith(query.get("prefix", ""))]
            if "delimiter" in query:
                start = len(query.get("prefix", ""))
                names = sorted({n[: n.find("/", start) + 1] or n for n in names})
            names = [n for n in names if n >= query.get("pageToken", "")]
            size = min(PAGE, int(query["maxResults"]))
            answer = {
                "items": [objects[n].resource(n) for n in names[:size] if n in objects],
                "prefixes": [n for n in names[:size] if n not in objects],
            }
            return 200, answer | ({"nextPageToken": names[size]} if names[size:] else {}), {}
        stored, cached = objects.get(name), self.server.cached
        if stored and int(query.get("generation", stored.generation)) != stored.generation:
            stored = None
        if kind == "read" and cached is not None:
            stored = cached.get(self.path, stored)
            if stored and stored.cache_control != "no-store":
                cached[self.path] = stored
        if stored is None and kind != "upload":
            return 404, {"error": {"message": "No such object"}}, {}
        generation = str(stored.generation if stored else 0)
        if query.get("ifGenerationMatch", generation) != generation:
            return 412, {"error": {"message": "Precondition failed"}}, {}
        if kind == "delete":
            del objects[name]
            return 204, b"", {}
        if kind == "upload":
            stored = Object(body, cache_control=self.about.get("cacheControl"))
            if stored.resource(name)["md5Hash"] != self.about["md5Hash"]:
                return 400, {"error": {"message": "Provided MD5 hash doesn't match"}}, {}
            objects[name] = stored
        if kind == "range" and stored.is_gzipped:  # Google then ignores the range.
            if "gzip" in self.headers.get("Accept-Encoding", ""):
                return 200, stored.data, {"Content-Encoding": "gzip"}
            return 200, gzip.decompress(stored.data), {}
        if kind == "range":
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            if not (data := stored.data[first : last + 1]):
                return 416, b"Not satisfiable", {}
            span = f"bytes {first}-{first + len(data) - 1}/{len(stored.data)}"
            self.server.range_bytes += len(data)
            return 206, data, {"Content-Range": span}
        return 200, stored.data if kind == "read" else stored.resource(name), {}
