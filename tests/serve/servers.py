"""The real app on loopback, in a thread or a process of its own, around a guard that needs no model.

python -m tests.serve.servers SECONDS FLAGS... is `rag-attrib serve FLAGS...`, where each check takes SECONDS.
"""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from rag_attrib.runtime import checkpoint, model_thread
from tests.scripted import OverlapGuard

ROOT = Path(__file__).parents[2]
PATIENCE = 60


class TimedGuard(OverlapGuard):
    """Each check takes its turn, and holds the models' one thread for `seconds`."""

    def __init__(self, seconds, **options):
        super().__init__(**options)
        self.seconds, self.scorer.local = seconds, True

    def assess(self, request):
        model_thread.submit(lambda: time.sleep(self.seconds)).result()
        return super().assess(request)


class HeldGuard(OverlapGuard):
    """A check of a question waits for `released`, or until it is cancelled."""

    def __init__(self, **options):
        super().__init__(**options)
        self.begun, self.released, self.cancelled = threading.Semaphore(0), threading.Event(), threading.Event()

    def assess(self, request):
        if request.question:
            self.begun.release()
            try:
                while not self.released.wait(0.01):
                    checkpoint()
            except Exception:
                self.cancelled.set()
                raise
        return super().assess(request)


def wait_until(condition):
    ends = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < ends, "It did not happen."
        time.sleep(0.02)
    return value


_http = httpx.Client(trust_env=False, timeout=PATIENCE, limits=httpx.Limits(max_keepalive_connections=0))
get, post = _http.get, _http.post


def is_ready(url):
    try:
        return get(f"{url}/readyz").status_code == 200
    except httpx.TransportError:
        return False


def metric(url, name):
    lines = get(f"{url}/metrics").text.splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"rag_attrib_{name}"))


@contextmanager
def running(app, port=0):
    """Any ASGI app. Yields its URL."""
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, log_config=None, access_log=False, ws="none"))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        wait_until(lambda: server.started)
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join(PATIENCE)


@contextmanager
def in_thread(guard, port=0, **options):
    from rag_attrib.serve import create_app

    with running(create_app(guard, **options), port) as url:
        wait_until(lambda: is_ready(url))
        yield url


@contextmanager
def in_process(port, seconds=0.0, command=None, **options):
    """Yields the process once it is ready. `command` is a real `rag-attrib`, in place of this module."""
    start = [command, "serve"] if command else [sys.executable, "-m", __spec__.name, str(seconds)]
    environment = {name: value for name, value in os.environ.items() if not (command and name == "PYTHONPATH")}
    process = subprocess.Popen([*start, "--port", str(port)], **{"cwd": ROOT, "env": environment, **options})
    try:
        ends = time.monotonic() + 10 * PATIENCE
        while not is_ready(f"http://127.0.0.1:{port}"):
            assert process.poll() is None and time.monotonic() < ends, "The server did not start."
            time.sleep(0.1)
        yield process
    finally:
        process.kill()
        process.wait()


if __name__ == "__main__":
    from rag_attrib import cli

    cli.serve.make_guard = lambda *_: TimedGuard(float(sys.argv[1]))
    sys.exit(cli.main(["serve", *sys.argv[2:]]))
