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
from typing import NamedTuple, TypeVar

from ..errors import DeadlineError
from .cancellation import LATE, checkpoint, exiting, interlude, setting, stops
from .threads import job, join_spawned, spawn

T = TypeVar("T")

# A check is due as long after it came as it would take at this rate, which is far below any machine's. So a short one
# overtakes a long one, equals go in order, and nothing waits for ever.
_CHARACTERS_A_SECOND = 300
_SHORTER = 4  # how many times, to interrupt a check that has begun. Near equals would only make each other late.
_STALE = 0.25  # the share of its time that a check may wait away, and keep its place
_SPARE = 3  # how many of the slowest recent turns a check must have time for, to begin beside another
_FADING = 0.9  # with each turn, of the slowest one's time
_DEEPEST = 8


class _Place(NamedTuple):
    due: float
    size: int = 0
    ends: float = math.inf


_place: ContextVar[_Place | None] = ContextVar("rag_attrib_place", default=None)


def _own_place() -> _Place:
    return _place.get() or _Place(time.monotonic())


@contextmanager
def sized(characters: int, ends: float | None = None) -> Iterator[None]:
    """Give the model work inside its place in the queue. It waits for a turn until the monotonic clock is at `ends`."""
    due = time.monotonic() + characters / _CHARACTERS_A_SECOND
    with setting(_place, _Place(due, characters, math.inf if ends is None else ends)):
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
            heapq.heappush(self._waiting, (_own_place().due, next(self._order), run))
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
    place: _Place
    stale_at: float
    stops: tuple[threading.Event, ...]
    called: threading.Event = field(default_factory=threading.Event)

    def rank(self, now: float) -> tuple[bool, float]:
        """Of those that are stale, the one with the most time left has the best chance to finish."""
        return (True, -self.place.ends) if self.stale_at < now else (False, self.place.due)


class Turns:
    """Decides which checks work on local models. The work on one that runs out of time is lost, so a check begins only
    when it can go straight through. The stale go last, or else under lasting overload each would begin too late."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._slowest = threading.Lock(), 0.0
        self._waiting: list[_Ticket] = []
        self._working: list[_Ticket] = []

    @property
    def overloaded(self) -> bool:
        """Whether checks are likely to run out of time, so that work done ahead of one would mostly be lost."""
        with self._lock:
            now = time.monotonic()
            return any(ticket.stale_at < now for ticket in self._waiting)

    @contextmanager
    def turn(self) -> Iterator[None]:
        now, place = time.monotonic(), _own_place()
        ticket, began = _Ticket(place, now + (place.ends - now) * _STALE, stops.get()), math.inf
        with self._lock:
            if not self._admit(ticket, now, first=not self._waiting):
                self._waiting.append(ticket)
        try:
            if not ticket.called.wait(None if place.ends == math.inf else place.ends - now):
                raise DeadlineError(LATE)
            checkpoint()
            began = time.monotonic()
            with setting(_place, ticket.place):
                yield
        finally:
            self._leave(ticket, began)

    def _admit(self, ticket: _Ticket, now: float, first: bool) -> bool:
        """Begin a check that overtakes all at work. With time to spare, the first in line may also begin behind one,
        to prepare its passes while that has the model. More would only fight over the interpreter."""
        due, size, ends = ticket.place
        others, stale = (other.place for other in self._working), ticket.stale_at < now
        ahead = [other.due for other in others if stale or other.due <= due or other.size < size * _SHORTER]
        if len(ahead) > (1 if first and ends - now > self._slowest * _SPARE else 0):
            return False
        ticket.place = ticket.place._replace(due=math.nextafter(max([due, *ahead]), math.inf))
        self._working.append(ticket)
        ticket.called.set()
        return True

    def _leave(self, ticket: _Ticket, began: float) -> None:
        with self._lock:
            if ticket not in self._working:
                if ticket in self._waiting:
                    self._waiting.remove(ticket)
                return
            self._working.remove(ticket)
            now, line, self._waiting = time.monotonic(), self._waiting, []
            self._slowest = max(now - began, self._slowest * _FADING)
            for other in sorted(line, key=partial(_Ticket.rank, now=now)):
                if any(stop.is_set() for stop in other.stops):
                    other.called.set()
                elif not self._admit(other, now, first=not self._waiting):
                    self._waiting.append(other)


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
