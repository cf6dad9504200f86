"""Run the app on uvicorn, until a signal."""

from __future__ import annotations

import signal
from typing import Any

import uvicorn

from ..errors import RagAttribError, SetupError, describe
from ..guard.guard import Guard
from ..guard.remote import api_key
from ..guard.wire import KEY_VARIABLE
from .admission import is_loopback
from .app import create_app

_KEEP_ALIVE_SECONDS = 75  # longer than clients and load balancers keep an idle connection


def serve(guard: Guard | None = None, *, host: str = "127.0.0.1", port: int = 8000, **options: Any) -> None:
    """Call it on the main thread. On SIGTERM it takes no more requests, finishes those that it has, and returns.

    `options` are those of `create_app`.
    """
    if not (is_loopback(host) or options.get("key") or api_key()):
        raise SetupError(f"Serving beyond loopback needs a key. Set {KEY_VARIABLE}, here and in the apps that call it.")
    if not 0 <= port <= 65535:
        raise SetupError("The port must be from 0 to 65535.")
    failures: list[Exception] = []

    def stop(*_: object) -> None:
        server.should_exit = True

    def fail(error: Exception) -> None:
        failures.append(error)
        stop()

    app = create_app(guard, on_failure=fail, **options)
    # No access log, since a caller may put text in a path.
    config = uvicorn.Config(app, host, port, access_log=False, ws="none", timeout_keep_alive=_KEEP_ALIVE_SECONDS)
    server = uvicorn.Server(config)
    before = signal.signal(signal.SIGTERM, stop)  # uvicorn raises the signal again once it is done
    try:
        server.run()
    except SystemExit:
        raise SetupError(f"Can't listen on {host}, port {port}. Choose another --port.") from None
    finally:
        signal.signal(signal.SIGTERM, before)
    for error in failures:
        raise error if isinstance(error, RagAttribError) else SetupError(describe(error))
