"""An async HTTP client, called from a check's thread."""

from __future__ import annotations

import asyncio
import math
import os
import threading
from collections.abc import Coroutine
from functools import cache
from typing import Any, TypeVar

from ...runtime import caller_loop, has_ended
from .._private import has_default_http_client

T = TypeVar("T")


@cache
def own_loop(pid: int) -> asyncio.AbstractEventLoop:
    """For checks that nobody awaits. A forked process needs a new one."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="rag-attrib-client", daemon=True).start()
    return loop


def run_on(loop: asyncio.AbstractEventLoop, request: Coroutine[Any, Any, T], ends: float = math.inf) -> T:
    """Hangs up once this work is stopped, or with `TimeoutError` when the monotonic clock reaches `ends`."""
    future = asyncio.run_coroutine_threadsafe(request, loop)
    try:
        if not has_ended(future, ends):
            raise TimeoutError
        return future.result()
    finally:
        future.cancel()


class Blocking:
    """Sends on the event loop that awaits the check, if one does.

    A connection works only on the loop that opened it, and the app may use the same client on a loop of its own.
    """

    def __init__(self, client: Any) -> None:
        self._client = client
        self._copies: dict[asyncio.AbstractEventLoop, Any] = {}
        self._lock = threading.Lock()

    def post(self, path: str, **options: Any) -> Any:
        loop = caller_loop.get() or own_loop(os.getpid())
        with self._lock:
            if loop not in self._copies:
                self._copies = {other: copy for other, copy in self._copies.items() if not other.is_closed()}
                self._copies[loop] = self._copy()
            client = self._copies[loop]
        return run_on(loop, client.post(path, **options))

    def _copy(self) -> Any:
        import openai

        if has_default_http_client(self._client):
            return self._client.with_options(http_client=openai.DefaultAsyncHttpxClient())
        # The user's own HTTP client may hold a proxy or certificates, so it stays. Our own loop leaves nothing in it.
        return self._client if caller_loop.get() else self._client.with_options(default_headers={"Connection": "close"})
