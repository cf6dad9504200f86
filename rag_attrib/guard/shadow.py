"""Checks that run after their answers have gone out."""

from __future__ import annotations

import contextvars
import logging
import os
import random
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

from ..errors import describe
from ..runtime import caller_loop, checkpoint, spawn

logger = logging.getLogger("rag_attrib")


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
                    spawn(self._work, context=contextvars.Context())
                self._queue.append(partial(context.run, check))

    def drain(self, timeout: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._queue, timeout)

    def _work(self) -> None:
        """A check stays in the queue until it is done, so an empty queue has no worker."""
        with self._changed:
            check = self._queue[0]
        while True:
            try:
                checkpoint()  # once the interpreter exits, each would give `on_verdict` an error
                check()
            except BaseException as error:  # even an exit in `on_verdict` must not leave the queue without a worker
                logger.error("A shadow check failed: %s", describe(error))
            with self._changed:
                self._queue.popleft()
                self._checked += 1
                self._changed.notify_all()
                if not self._queue:
                    return
                check = self._queue[0]


def _forget_all() -> None:
    """A forked process has the parent's queues, and not their workers."""
    for backlog in _backlogs:
        backlog.reset()


_backlogs: WeakSet[Backlog] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
