"""Checks that run after their answers have gone out."""

from __future__ import annotations

import contextvars
import logging
import os
import random
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from ..errors import describe
from ..runtime import caller_loop, spawn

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
        self._start()

    def __reduce__(self) -> tuple[type, tuple[float, int]]:
        return type(self), (self._sample, self._size)

    def _start(self) -> None:
        self._pid, self._changed, self._chance = os.getpid(), threading.Condition(), random.Random()
        self._queue: deque[Callable[[], Any]] = deque()
        self._checked = self._skipped = self._dropped = 0

    @property
    def counts(self) -> Counts:
        with self._own():
            return Counts(self._checked, len(self._queue), self._skipped, self._dropped)

    def add(self, check: Callable[[], object]) -> None:
        context = contextvars.copy_context()
        context.run(caller_loop.set, None)  # that loop may be closed by then
        with self._own():
            if self._chance.random() >= self._sample:
                self._skipped += 1
            elif len(self._queue) >= self._size:
                self._dropped += 1
                if self._dropped.bit_count() == 1:
                    logger.warning("The shadow queue is full. %d answers went unchecked so far.", self._dropped)
            else:
                self._queue.append(lambda: context.run(check))
                if len(self._queue) == 1:
                    spawn(self._work, context=contextvars.Context())

    def drain(self, timeout: float | None) -> bool:
        with self._own():
            return self._changed.wait_for(lambda: not self._queue, timeout)

    def _own(self) -> threading.Condition:
        """A forked process has the parent's queue, and not its worker."""
        if self._pid != os.getpid():
            self._start()
        return self._changed

    def _work(self) -> None:
        while True:
            try:
                self._queue[0]()
            except Exception as error:
                logger.error("A shadow check failed: %s", describe(error))
            with self._changed:
                self._queue.popleft()
                self._checked += 1
                self._changed.notify_all()
                if not self._queue:
                    return
