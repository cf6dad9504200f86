"""An async `openai` client, called from a check's thread."""

from __future__ import annotations

import asyncio
import os
import threading
from functools import cache
from typing import Any

from ...runtime import caller_loop, has_ended
from .._private import has_default_http_client


@cache
def _own_loop(pid: int) -> asyncio.AbstractEventLoop:
    """For checks that nobody awaits. A forked process needs a new one."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="rag-attrib-client", daemon=True).start()
    return loop


class Blocking:
    """Sends on the event loop that awaits the check, if one does.

    A connection works only on the loop that opened it, and the app may use the same client on a loop of its own.
    """

    def __init__(self, client: Any) -> None:
        self._client = client
        self._copies: dict[asyncio.AbstractEventLoop, Any] = {}
        self._lock = threading.Lock()

    def post(self, path: str, **options: Any) -> Any:
        loop = caller_loop.get() or _own_loop(os.getpid())
        with self._lock:
            if loop not in self._copies:
                self._copies = {other: copy for other, copy in self._copies.items() if not other.is_closed()}
                self._copies[loop] = self._copy()
            client = self._copies[loop]
        future = asyncio.run_coroutine_threadsafe(client.post(path, **options), loop)
        try:
            has_ended(future)
            return future.result()
        finally:
            future.cancel()  # hangs up, if the check was stopped

    def _copy(self) -> Any:
        import openai

        if has_default_http_client(self._client):
            return self._client.with_options(http_client=openai.DefaultAsyncHttpxClient())
        # The user's own HTTP client may hold a proxy or certificates, so it stays. Our own loop leaves nothing in it.
        return self._client if caller_loop.get() else self._client.with_options(default_headers={"Connection": "close"})
