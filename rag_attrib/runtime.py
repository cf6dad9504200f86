"""Stopping a check that nobody waits for any more, and the threads that checks run on."""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from .errors import ScoringError

T = TypeVar("T")

_stop: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("rag_attrib_stop", default=None)
# The event loop that awaits the current check, if one does.
caller_loop: contextvars.ContextVar[asyncio.AbstractEventLoop | None] = contextvars.ContextVar(
    "rag_attrib_loop", default=None
)


def checkpoint() -> None:
    """Raise if the request that this code works for was cancelled or ran out of time."""
    stop = _stop.get()
    if stop is not None and stop.is_set():
        raise ScoringError("The check was cancelled.")


class Pool:
    """Threads that carry the caller's context. They start on first use, and again in a forked process."""

    def __init__(self, size: int, name: str) -> None:
        self._size, self._name = size, name
        self._executors: dict[int, ThreadPoolExecutor] = {}

    def submit(self, work: Callable[[], T], stop: threading.Event | None = None) -> Future[T]:
        """Run `work`. Once `stop` is set, its next `checkpoint` raises."""
        context = contextvars.copy_context()
        if stop is not None:
            context.run(_stop.set, stop)
        pid = os.getpid()
        if pid not in self._executors:
            self._executors.setdefault(pid, ThreadPoolExecutor(self._size, self._name))
        return self._executors[pid].submit(context.run, work)


# Torch spreads one pass over every core, so passes take turns on one thread, whichever model they belong to.
model_thread = Pool(1, "rag-attrib-model")
checks = Pool(64, "rag-attrib-check")
callers = Pool(64, "rag-attrib-caller")  # they wait on `checks`, so the two can't be one pool


async def off_loop(work: Callable[[threading.Event], T]) -> T:
    """Await `work` on another thread. It gets an event that is set if the waiting task is cancelled."""
    stop, token = threading.Event(), caller_loop.set(asyncio.get_running_loop())
    future = callers.submit(partial(work, stop))
    caller_loop.reset(token)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        stop.set()
        raise
