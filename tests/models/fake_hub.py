"""A model hub on loopback, which serves folders as repositories."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


def checksum(path):
    data = path.read_bytes()
    if path.suffix == ".safetensors":
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class FakeHub(ThreadingHTTPServer):
    """`stalls(method, path)` picks the requests that get no answer. `delay` comes before each piece of weights."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.requests, self.released = {}, [], threading.Event()
        self.stalls, self.delay, self.unknown_revision = lambda method, path: False, 0, 404

    def publish(self, name, folder):
        """Make it the main branch, and give its commit."""
        commit = hashlib.sha1(str(folder).encode()).hexdigest()
        self.commits[name, "main"] = self.commits[name, commit] = commit, folder
        return commit

    def downloads(self):
        return {path.rsplit("/", 1)[1] for method, path in self.requests if method == "GET" and "/resolve/" in path}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append((self.command, path))
        if hub.stalls(self.command, path):
            hub.released.wait()
            return self.reply(400)
        owner, model, kind, revision, *file = [*path.removeprefix("/api/models")[1:].split("/"), "", "", ""]
        name = f"{owner}/{model}"
        if (name, "main") not in hub.commits:
            return self.reply(404, {"X-Error-Code": "RepoNotFound"})
        if (name, revision or "main") not in hub.commits:
            return self.reply(
                hub.unknown_revision, {"X-Error-Code": "RevisionNotFound"} if hub.unknown_revision == 404 else {}
            )
        commit, folder = hub.commits[name, revision or "main"]
        if kind == "tree" and file[0]:
            return self.reply(404, {"X-Error-Code": "EntryNotFound"})
        if kind == "resolve":
            return self.serve(folder / file[0], commit)
        tree = [
            {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": checksum(f)} for f in folder.iterdir()
        ]
        self.reply(200, {}, json.dumps(tree if kind == "tree" else {"id": name, "sha": commit}).encode())

    do_HEAD = do_GET

    def serve(self, file, commit):
        if not file.is_file():
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        delay = self.server.delay if file.suffix == ".safetensors" else 0
        self.reply(200, {"X-Repo-Commit": commit, "ETag": f'"{checksum(file)}"'}, file.read_bytes(), delay)

    def reply(self, status, headers=(), body=b"", delay=0):
        self.send_response(status)
        for key, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            piece = len(body) // 10 + 1
            for start in range(0, len(body), piece):
                time.sleep(delay)
                self.wfile.write(body[start : start + piece])

    def log_message(self, *_):
        pass
