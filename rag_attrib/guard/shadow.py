"""Checks that run after their answers have gone out."""

from __future__ import annotations

import atexit
import contextvars
import logging
import os
import random
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

from ..errors import describe
from ..runtime import caller_loop, spawn, stopped_by
from ._private import before_executors_close

logger = logging.getLogger("rag_attrib")

_exit_seconds = 30.0  # how long the exit may still wait for checks

_given_up: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("rag_attrib_given_up", default=None)


class _Lost(BaseException):
    """Ends a check that has been counted as lost, past every handler that would make a verdict of it."""


def end_if_lost() -> None:
    if (given_up := _given_up.get()) and given_up.is_set():
        raise _Lost


class Counts(NamedTuple):
    """Answers so far. `skipped` were not in the sample, `dropped` met a full queue, and `waiting` are not done."""

    checked: int = 0
    waiting: int = 0
    skipped: int = 0
    dropped: int = 0


class Backlog:
    """A queue of at most `size` checks, run one at a time. Adding to it never waits."""

    def __init__(self, sample: float, size: int) -> None:
        self._sample, self._size = sample, size
        self.reset()
        _backlogs.add(self)

    def __reduce__(self) -> tuple[type, tuple[float, int]]:
        return type(self), (self._sample, self._size)

    def reset(self) -> None:
        self._changed, self._chance = threading.Condition(), random.Random()
        self._queue: deque[Callable[[], Any]] = deque()
        self._given_up = threading.Event()
        self._checked = self._skipped = self._dropped = 0

    @property
    def counts(self) -> Counts:
        with self._changed:
            return Counts(self._checked, len(self._queue), self._skipped, self._dropped)

    def add(self, check: Callable[[], object]) -> None:
        context = contextvars.copy_context()
        context.run(caller_loop.set, None)  # that loop may be closed by then
        with self._changed:
            if self._chance.random() >= self._sample:
                self._skipped += 1
            elif len(self._queue) >= self._size:
                self._dropped += 1
                if self._dropped.bit_count() == 1:
                    logger.warning("The shadow queue is full. %d answers went unchecked so far.", self._dropped)
            else:
                if not self._queue:
                    spawn(partial(self._work, self._queue, self._given_up), context=contextvars.Context())
                self._queue.append(partial(context.run, _run, check, self._given_up))

    def drain(self, timeout: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._queue, timeout)

    def give_up(self) -> int:
        """Stop the running check and drop the rest, with no verdicts. Returns how many there were."""
        with self._changed:
            lost = len(self._queue)
            self._given_up.set()
            self._queue, self._given_up = deque(), threading.Event()
            self._changed.notify_all()
        return lost

    def _work(self, queue: deque[Callable[[], Any]], given_up: threading.Event) -> None:
        """A check stays in the queue until it is done, so an empty queue has no worker."""
        with self._changed:
            check = queue[0]
        while True:
            try:
                check()
            except _Lost:
                return
            except BaseException as error:  # even an exit in `on_verdict` must not leave the queue without a worker
                logger.error("A shadow check failed: %s", describe(error))
            with self._changed:
                queue.popleft()
                self._checked += 1
                self._changed.notify_all()
                if not queue or given_up.is_set():
                    return
                check = queue[0]


def _run(check: Callable[[], object], given_up: threading.Event) -> None:
    _given_up.set(given_up)
    with stopped_by(given_up):
        check()


def _finish_all() -> None:
    """At exit. It runs twice, since the app's other threads may add checks after the main one has ended."""
    global _exit_seconds
    started = time.monotonic()
    try:
        for backlog in list(_backlogs):
            backlog.drain(max(0, started + _exit_seconds - time.monotonic()))
    finally:
        _exit_seconds -= time.monotonic() - started
        if lost := sum(backlog.give_up() for backlog in list(_backlogs)):
            logger.warning("The process exits, and %d shadow checks are lost. guard.drain() waits for them.", lost)


def _forget_all() -> None:
    """A forked process has the parent's queues, and not their workers."""
    for backlog in _backlogs:
        backlog.reset()


_backlogs: WeakSet[Backlog] = WeakSet()
before_executors_close(_finish_all)
atexit.register(_finish_all)  # after the runtime's, so it runs before the models are stopped
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
