"""Local models run on one thread, since torch spreads each pass over every core. What is due first goes first."""

from __future__ import annotations

import atexit
import heapq
import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from ..errors import DeadlineError
from .cancellation import LATE, checkpoint, exiting, interlude, setting, stops
from .threads import job, join_spawned, spawn

T = TypeVar("T")

# A check is due as long after it came as it would take at this rate, which is far below any machine's. So a short one
# overtakes a long one, equals go in order, and nothing waits for ever.
_CHARACTERS_A_SECOND = 300
_AT_ONCE = 2  # one prepares its next pass while the other has the model; more would only fight over the interpreter
_DEEPEST = 8

_due: ContextVar[float | None] = ContextVar("rag_attrib_due", default=None)


@contextmanager
def sized(characters: int) -> Iterator[None]:
    """Give the model work inside its place in the queue."""
    with setting(_due, time.monotonic() + characters / _CHARACTERS_A_SECOND):
        yield


@contextmanager
def giving_way(allowed: bool = True) -> Iterator[None]:
    """On the model thread: work that is due sooner may run at each `checkpoint`, on the same models and sources."""
    with setting(interlude, model_thread.give_way if allowed else None):
        yield


class ModelThread:
    """Runs passes of local models, whichever guard they belong to. It starts on first use, and again after a fork."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed, self._order = threading.Condition(), itertools.count()
        self._waiting: list[tuple[float, int, Callable[[], None]]] = []
        self._running: list[float] = []  # when each is due: the last has overtaken those before it
        self._thread: threading.Thread | None = None
        self.started = False

    def submit(self, work: Callable[[], T], stop: threading.Event | None = None) -> Future[T]:
        """Work that was stopped while it waited never starts. Don't wait for the result on the model thread."""

        def unless_stopped() -> T:
            with giving_way(False):
                checkpoint()
                return work()

        future, run = job(unless_stopped, stop, copy_context())
        with self._changed:
            if not self.started:
                spawn(self._serve, context=Context())  # if that fails, the next call tries again
                self.started = True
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
        self._thread = threading.current_thread()
        self._thread.name = "rag-attrib-model"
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
        ticket = _Ticket(_due.get() or now, math.inf if ends is None else (now + ends) / 2, stops.get())
        with self._lock:
            (self._working if self._has_room(ticket) else self._waiting).append(ticket)
            waits = ticket not in self._working
        try:
            if waits and not ticket.called.wait(None if ends is None else ends - now):
                raise DeadlineError(LATE)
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


model_thread, turns = ModelThread(), Turns()


@atexit.register
def _finish() -> None:
    """A thread that is inside torch when the interpreter ends aborts the process."""
    exiting.set()
    if model_thread.started:
        model_thread.finish(30)
        join_spawned(1)  # those that waited for it free their tensors now


if hasattr(os, "register_at_fork"):
    for _part in (model_thread, turns):
        os.register_at_fork(after_in_child=_part.reset)
