"""A loopback server that records a real server's replies, or plays them back, with faults on request."""

import gzip
import hashlib
import json
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from openai import OpenAI

RECORDINGS = Path(__file__).parent / "recordings"
KEY = "sk-test-do-not-print"


def client(url, **options):
    return OpenAI(base_url=url, api_key=KEY, **{"max_retries": 0, **options})


@contextmanager
def loopback(respond):
    """`respond(path, body)` gives a status and a reply, or None to drop the connection. Yields the base URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # connections stay open, as a real server's do
        disable_nagle_algorithm = True

        def do_POST(self):
            answer = respond(self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.close_connection |= answer is None
            if answer is not None:
                payload = json.dumps(answer[1]).encode()
                self.send_response(answer[0])
                for header in (
                    ("Content-Type", "application/json"),
                    ("Content-Length", len(payload)),
                    ("retry-after-ms", 1),
                ):
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(payload)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def _key(path, body):
    return hashlib.sha256(json.dumps([path, body], sort_keys=True).encode()).hexdigest()[:16]


def played(name):
    replies = json.loads(gzip.decompress((RECORDINGS / f"{name}.json.gz").read_bytes()))
    return lambda path, body: json.loads(replies[_key(path, body)])


def passed_on(url, path, body):
    """The status and the reply of the server at `url`."""
    request = urllib.request.Request(
        url.removesuffix("/v1") + path, json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    try:
        with urllib.request.urlopen(request) as reply:
            return reply.status, json.load(reply)
    except urllib.error.HTTPError as error:
        return error.code, {"error": error.read().decode()[:300]}


@contextmanager
def recorded(name, url):
    """Pass requests on to `url`, and save its replies when the block ends."""
    replies = {}

    def forward(path, body):
        return json.loads(replies.setdefault(_key(path, body), json.dumps(passed_on(url, path, body))))

    with loopback(forward) as proxy:
        yield proxy
    RECORDINGS.mkdir(exist_ok=True)
    (RECORDINGS / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(replies, sort_keys=True).encode(), mtime=0))
