"""Whose turn it is, and stopping work that nobody waits for any more.

Work that waits, for an API or for a model, gets a thread of its own, so a hung call holds up nothing else. Local
models run on one thread, since torch spreads each pass over every core. There, the work that is due first goes first.
"""

from __future__ import annotations

import _thread
import asyncio
import atexit
import heapq
import inspect
import itertools
import math
import os
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from .errors import DeadlineError, ScoringError

T = TypeVar("T")

# A check is due as long after it came as it would take at this rate, which is far below any machine's. So a short one
# overtakes a long one, equals go in order, and nothing waits for ever.
_CHARACTERS_A_SECOND = 300
_AT_ONCE = 2  # one prepares its next pass while the other has the model; more would only fight over the interpreter
_DEEPEST = 8
_POLL = 0.05
_SPAWNED = "rag-attrib"
_LATE = "The check ran past its deadline."

_stops: ContextVar[tuple[threading.Event, ...]] = ContextVar("rag_attrib_stops", default=())
_due: ContextVar[float | None] = ContextVar("rag_attrib_due", default=None)
_yields: ContextVar[bool] = ContextVar("rag_attrib_yields", default=False)
# The event loop that awaits the current check, if one does.
caller_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("rag_attrib_loop", default=None)
_exiting = threading.Event()


def checkpoint() -> None:
    """Raise if the request that this code works for was cancelled or ran out of time."""
    while not (_exiting.is_set() or any(stop.is_set() for stop in _stops.get())):
        if not (_yields.get() and model_thread.give_way()):
            return
    raise ScoringError("The check was cancelled.")


@contextmanager
def giving_way(allowed: bool = True) -> Iterator[None]:
    """On the model thread: work that is due sooner may run at each `checkpoint`, on the same models and sources."""
    with _setting(_yields, allowed):
        yield


@contextmanager
def stopped_by(stop: threading.Event | None) -> Iterator[None]:
    """Once `stop` is set, the next `checkpoint` of this work raises, on whichever thread it goes on."""
    with _setting(_stops, (*_stops.get(), stop) if stop else _stops.get()):
        yield


@contextmanager
def sized(characters: int) -> Iterator[None]:
    """Give the model work inside its place in the queue."""
    with _setting(_due, time.monotonic() + characters / _CHARACTERS_A_SECOND):
        yield


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _job(work: Callable[[], T], stop: threading.Event | None, context: Context) -> tuple[Future[T], Callable[[], None]]:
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


def spawn(work: Callable[[], T], stop: threading.Event | None = None, context: Context | None = None) -> Future[T]:
    """Run `work` on a new thread, in the caller's context. The interpreter's exit doesn't wait for it."""
    future, run = _job(work, stop, copy_context() if context is None else context)
    threading.Thread(target=run, name=_SPAWNED, daemon=True).start()
    return future


def until(ends: float | None, work: Callable[[], T]) -> T:
    """`work`'s result, or `DeadlineError` when the monotonic clock reaches `ends`. Work that is left is stopped."""
    stop = threading.Event()
    try:
        with stopped_by(stop):
            if ends is None:
                return work()
            if time.monotonic() >= ends:
                raise DeadlineError(_LATE)
            future = spawn(work)
        if not wait([future], max(0, ends - time.monotonic())).done:
            raise DeadlineError(_LATE)
        return future.result()
    finally:
        stop.set()


class _Starter:
    """Gives each job a thread, and doesn't make an event loop wait for that: on busy cores a start takes milliseconds.

    A thread that is done takes the next job that has none yet, so a crowd that has run out of time clears at once.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._starting = threading.Lock(), False
        self._jobs: deque[tuple[Future[Any], Callable[[], None]]] = deque()

    def add(self, future: Future[Any], run: Callable[[], None]) -> None:
        with self._lock:
            if not self._starting:
                _thread.start_new_thread(self._start, ())  # unlike `Thread.start`, this returns at once
                self._starting = True
            self._jobs.append((future, run))

    def _start(self) -> None:
        while True:
            with self._lock:
                self._starting = bool(self._jobs)
                if not self._starting:
                    return
                first = [self._jobs.popleft()]
            try:
                threading.Thread(target=self._work, args=(first,), name=_SPAWNED, daemon=True).start()
            except RuntimeError as error:
                if first[0][0].set_running_or_notify_cancel():
                    first[0][0].set_exception(error)

    def _work(self, jobs: list[tuple[Future[Any], Callable[[], None]]]) -> None:
        while jobs:
            jobs.pop()[1]()
            with self._lock:
                jobs += [self._jobs.popleft()] if self._jobs else []


async def off_loop(work: Callable[[threading.Event], T]) -> T:
    """Await `work` on another thread. It gets an event that is set if the waiting task is cancelled."""
    stop = threading.Event()
    with _setting(caller_loop, asyncio.get_running_loop()):
        future, run = _job(partial(work, stop), None, copy_context())
    _starter.add(future, run)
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


class ModelThread:
    """Runs passes of local models, whichever guard they belong to. It starts on first use, and again after a fork."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed, self._order = threading.Condition(), itertools.count()
        self._waiting: list[tuple[float, int, Callable[[], None]]] = []
        self._running: list[float] = []  # when each is due: the last has overtaken those before it
        self._thread: threading.Thread | None = None

    @property
    def started(self) -> bool:
        return self._thread is not None

    def submit(self, work: Callable[[], T], stop: threading.Event | None = None) -> Future[T]:
        """Work that was stopped while it waited never starts. Don't wait for the result on the model thread."""

        def unless_stopped() -> T:
            with giving_way(False):
                checkpoint()
                return work()

        future, run = _job(unless_stopped, stop, copy_context())
        with self._changed:
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="rag-attrib-model", daemon=True)
                thread.start()  # if that fails, the next call tries again
                self._thread = thread
            heapq.heappush(self._waiting, (_due.get() or time.monotonic(), next(self._order), run))
            self._changed.notify_all()
        return future

    def give_way(self) -> bool:
        """Run one job that is due before the running one, if there is one."""
        here = threading.current_thread() is self._thread
        return here and len(self._running) < _DEEPEST and self._run_next(self._running[-1])

    def finish(self, seconds: float | None = None) -> bool:
        """Wait until there is nothing to do."""
        with self._changed:
            return self._changed.wait_for(lambda: not (self._waiting or self._running), seconds)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
            self._run_next(math.inf)

    def _run_next(self, due_before: float) -> bool:
        with self._changed:
            if not self._waiting or self._waiting[0][0] >= due_before:
                return False
            due, _, run = heapq.heappop(self._waiting)
            self._running.append(due)
        run()
        del run  # it holds the request
        with self._changed:
            self._running.pop()
            self._changed.notify_all()
        return True


@dataclass(eq=False)
class _Ticket:
    due: float
    stale_at: float
    stops: tuple[threading.Event, ...]
    called: threading.Event = field(default_factory=threading.Event)

    def place(self, now: float) -> tuple[bool, float]:
        """Of those that are stale, the newest has the best chance to finish."""
        return (True, -self.stale_at) if self.stale_at < now else (False, self.due)


class Turns:
    """Lets a few checks at a time work on local models, and any that is due before them."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._waiting: list[_Ticket] = []
        self._working: list[_Ticket] = []

    @contextmanager
    def turn(self, ends: float | None = None) -> Iterator[None]:
        """Those that have waited away half of their time go last. Else, under lasting overload, none would finish."""
        now = time.monotonic()
        ticket = _Ticket(_due.get() or now, math.inf if ends is None else (now + ends) / 2, _stops.get())
        with self._lock:
            (self._working if self._has_room(ticket) else self._waiting).append(ticket)
            waits = ticket not in self._working
        try:
            if waits and not ticket.called.wait(None if ends is None else ends - now):
                raise DeadlineError(_LATE)
            checkpoint()
            yield
        finally:
            self._leave(ticket)

    def _has_room(self, ticket: _Ticket) -> bool:
        return sum(other.due <= ticket.due for other in self._working) < _AT_ONCE

    def _leave(self, ticket: _Ticket) -> None:
        with self._lock:
            if ticket not in self._working:
                if ticket in self._waiting:
                    self._waiting.remove(ticket)
                return
            self._working.remove(ticket)
            now, waiting = time.monotonic(), []
            for other in sorted(self._waiting, key=partial(_Ticket.place, now=now)):
                if any(stop.is_set() for stop in other.stops):
                    other.called.set()
                elif len(self._working) < _AT_ONCE or (other.stale_at >= now and self._has_room(other)):
                    self._working.append(other)
                    other.called.set()
                else:
                    waiting.append(other)
            self._waiting = waiting


model_thread, turns, _starter = ModelThread(), Turns(), _Starter()


@atexit.register
def _finish() -> None:
    """A thread that is inside torch when the interpreter ends aborts the process."""
    _exiting.set()
    if model_thread.started:
        model_thread.finish(30)
        ends = time.monotonic() + 1
        for thread in threading.enumerate():  # those that waited for it free their tensors now
            if thread.name == _SPAWNED and thread.is_alive():
                thread.join(max(0, ends - time.monotonic()))


if hasattr(os, "register_at_fork"):
    for _part in (model_thread, turns, _starter):
        os.register_at_fork(after_in_child=_part.reset)
