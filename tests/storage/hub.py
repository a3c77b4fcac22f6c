"""As much of the Hugging Face Hub as huggingface_hub asks of it here, on 127.0.0.1."""

import hashlib
import json
import re
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

PAGE = 5
_PATH = re.compile(r"(?:/api)?/datasets/([^/]+/[^/]+)/(tree|resolve|content)/([^/]+)/?(.*)")


@dataclass(frozen=True)
class Request:
    """`kind` is list, stat, resolve, read, range or other. A resolve leads on to `files_url`."""

    kind: str
    name: str
    authorization: str | None


class Hub(ThreadingHTTPServer):
    """`fault` sees each request first. It may return "drop", or a status and an error code."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.data_sets, self.requests = {}, []
        self.fault = lambda request: None
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files_url = f"http://localhost:{self.server_port}"  # To a client, another host.

    def put_folder(self, folder, prefix="", name="owner/speech", revision="main"):
        """Returns its URL. `data_sets[name][revision]` holds the bytes of each file."""
        files = self.data_sets.setdefault(name, {}).setdefault(revision, {})
        for path in folder.rglob("*"):
            if path.is_file():
                files[f"{prefix}/{path.relative_to(folder)}".lstrip("/")] = path.read_bytes()
        at = "" if revision == "main" else f"@{revision}"
        return f"hf://datasets/{name}{at}/{prefix}".rstrip("/")

    def seen(self, kind, ending=""):
        return [r.name for r in self.requests if r.kind == kind and r.name.endswith(ending)]


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        """Keeps the output quiet."""

    def serve(self):
        url = urlsplit(self.path)
        if not (parts := _PATH.fullmatch(url.path)):
            self.server.requests.append(Request("other", url.path, None))
            return self.refuse(404, "")
        name, action, revision, path = map(unquote, parts.groups())
        kinds = {"tree": "list", "content": "range" if "Range" in self.headers else "read"}
        kind = "stat" if self.command == "HEAD" else kinds.get(action, action)
        request = Request(kind, path, self.headers.get("Authorization"))
        self.server.requests.append(request)
        revisions = self.server.data_sets.get(name, {})
        commits = {hashlib.sha1(known.encode()).hexdigest(): known for known in revisions}
        files = revisions.get(commits.get(revision, revision))
        if fault := self.server.fault(request):
            return None if fault == "drop" else self.refuse(*fault)
        if files is None:
            return self.refuse(*(404, "RevisionNotFound") if revisions else (401, "RepoNotFound"))
        if kind == "list":
            return self.list(files, path, dict(parse_qsl(url.query)))
        if (data := files.get(path)) is None:
            return self.refuse(404, "EntryNotFound")
        if action == "resolve":
            content = f"/datasets/{name}/content/{quote(revision, safe='')}/{quote(path)}"
            about = {
                "X-Repo-Commit": hashlib.sha1(revision.encode()).hexdigest(),
                "X-Linked-Size": len(data),
                "Location": self.server.files_url + content,
            }
            return self.answer(302, b"", about)
        if kind == "range":
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            part = data[first : last + 1]
            span = f"bytes {first}-{first + len(part) - 1}/{len(data)}"
            return self.answer(206 if part else 416, part, {"Content-Range": span})
        return self.answer(200, data, {})

    do_GET = do_HEAD = serve

    def list(self, files, folder, query):
        prefix, items = f"{folder}/".lstrip("/"), {}
        for path in sorted(path for path in files if path.startswith(prefix)):
            parts = path.removeprefix(prefix).split("/")
            for depth in range(1, 1 + (len(parts) if query["recursive"] == "true" else 1)):
                name = prefix + "/".join(parts[:depth])
                data, kind = files.get(name, b""), "file" if name in files else "directory"
                oid = hashlib.sha1(data).hexdigest()
                items[name] = {"type": kind, "path": name, "size": len(data), "oid": oid}
        if not items:
            return self.refuse(404, "EntryNotFound")
        stop = int(query.get("cursor", 0)) + PAGE
        following = f"{self.server.url}{self.path.partition('&cursor')[0]}&cursor={stop}"
        link = {"Link": f'<{following}>; rel="next"'} if stop < len(items) else {}
        return self.answer(200, json.dumps([*items.values()][stop - PAGE : stop]).encode(), link)

    def refuse(self, status, code):
        self.answer(status, b"", {"X-Error-Code": code})

    def answer(self, status, data, headers):
        self.send_response(status)
        for header in {"Content-Length": len(data), **headers}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)
