"""Work that waits, for an API or for a model, gets a thread of its own, so a hung call holds up nothing else."""

from __future__ import annotations

import _thread
import asyncio
import inspect
import math
import os
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

from ..errors import DeadlineError, SetupError
from .cancellation import LATE, checkpoint, setting, stopped_by

T = TypeVar("T")

_POLL = 0.05
_SPAWNED = "rag-attrib"

# The event loop that awaits the current check, if one does.
caller_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("rag_attrib_loop", default=None)


def spawn(work: Callable[[], T], stop: threading.Event | None = None, context: Context | None = None) -> Future[T]:
    """Run `work` on another thread, in the caller's context. Neither this call nor the interpreter's exit waits."""
    future, run = job(work, stop, copy_context() if context is None else context)
    _starter.add(run)
    return future


def job(work: Callable[[], T], stop: threading.Event | None, context: Context) -> tuple[Future[T], Callable[[], None]]:
    future: Future[T] = Future()

    def run() -> None:
        nonlocal future
        if future.set_running_or_notify_cancel():
            try:
                with stopped_by(stop):
                    future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
                del future  # the error holds this frame, and a cycle would keep a stopped pass's tensors

    return future, partial(context.run, run)


class _Starter:
    """Gives each job a thread. `Thread.start` takes milliseconds on busy cores, which an event loop must not wait for.

    A thread that is done takes the next job that has none yet, so a crowd that has run out of time clears at once.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._starting = threading.Lock(), False
        self._jobs: deque[Callable[[], None]] = deque()

    def add(self, run: Callable[[], None]) -> None:
        """Raises if the system has no thread to give. A job that was added is never dropped."""
        with self._lock:
            if not self._starting:
                _thread.start_new_thread(self._start, ())  # unlike `Thread.start`, this returns at once
                self._starting = True
            self._jobs.append(run)

    def _start(self) -> None:
        while True:
            with self._lock:
                self._starting = bool(self._jobs)
                if not self._starting:
                    return
                first = [self._jobs.popleft()]
            try:
                threading.Thread(target=self._work, args=(first,), name=_SPAWNED, daemon=True).start()
            except RuntimeError:
                break
        with self._lock:
            self._starting = False
        self._work(first)  # this was the last thread to be had

    def _work(self, jobs: list[Callable[[], None]]) -> None:
        while jobs:
            jobs.pop()()
            with self._lock:
                jobs += [self._jobs.popleft()] if self._jobs else []


def require_real_threads(wanted: str) -> None:
    """Under gevent or eventlet a thread is a greenlet, and nothing else runs while a model computes in one."""
    if (library := _thread.get_ident.__module__.partition(".")[0]) != "_thread":
        raise SetupError(
            f"{library} has patched this process's threads, so {wanted} can't work with local models. Run them in "
            "`rag-attrib serve` and pass Guard(server=...), or use a worker with real threads, such as gthread."
        )


def join_spawned(seconds: float) -> None:
    ends = time.monotonic() + seconds
    for thread in threading.enumerate():
        if thread.name == _SPAWNED and thread.is_alive():
            thread.join(max(0, ends - time.monotonic()))


def until(ends: float | None, work: Callable[[], T]) -> T:
    """`work`'s result, or `DeadlineError` when the monotonic clock reaches `ends`. Work that is left is stopped."""
    stop = threading.Event()
    try:
        with stopped_by(stop):
            if ends is None:
                return work()
            if time.monotonic() >= ends:
                raise DeadlineError(LATE)
            future = spawn(work)
        if not wait([future], max(0, ends - time.monotonic())).done:
            raise DeadlineError(LATE)
        return future.result()
    finally:
        stop.set()


async def off_loop(work: Callable[[threading.Event], T]) -> T:
    """Await `work` on another thread. It gets an event that is set if the waiting task is cancelled."""
    stop = threading.Event()
    with setting(caller_loop, asyncio.get_running_loop()):
        future = spawn(partial(work, stop))
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        stop.set()
        raise


def has_ended(future: Future[Any], ends: float = math.inf) -> bool:
    """Wait for `future`, at most until the monotonic clock reaches `ends`. Raises once this work is stopped."""
    while not wait([future], min(_POLL, ends - time.monotonic())).done:
        checkpoint()
        if time.monotonic() >= ends:
            return False
    return True


def resolved(value: T | Awaitable[T]) -> T:
    """What a plain or an async function returned. A coroutine runs on the loop that awaits the check, if one does,
    and is cancelled when the check is."""
    if not inspect.isawaitable(value):
        return value

    async def awaited() -> T:
        caller_loop.set(None)  # a plain `check` in here blocks that loop, so it must not send its calls there
        task = asyncio.ensure_future(value)
        try:
            while not (await asyncio.wait([task], timeout=_POLL))[0]:
                checkpoint()
            return task.result()
        finally:
            task.cancel()

    loop = caller_loop.get()
    future = asyncio.run_coroutine_threadsafe(awaited(), loop) if loop else spawn(lambda: asyncio.run(awaited()))
    has_ended(future)
    return future.result()


_starter = _Starter()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_starter.reset)
