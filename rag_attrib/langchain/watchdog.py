"""Notice guarded code that waits for the end of a model's run, which is itself held until that code returns."""

from __future__ import annotations

import threading
from collections.abc import Callable
from uuid import UUID

PATIENCE = 5.0  # seconds


class Watchdog:
    """Calls `wake` once a watched run has ended, and for a while nothing has run but the steps that started it."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake, self._lock = wake, threading.Lock()
        self._open: set[UUID] = set()
        self._parents: dict[UUID, UUID | None] = {}
        self._callers: set[UUID] = set()
        self._timer: threading.Timer | None = None
        self._stopped = False

    def start(self, run: UUID, parent: UUID | None) -> None:
        with self._lock:
            self._open.add(run)
            self._parents[run] = parent
            self._reset()

    def end(self, run: UUID) -> None:
        with self._lock:
            self._open.discard(run)
            self._reset()

    def watch(self, run: UUID | None) -> None:
        with self._lock:
            while run is not None and run not in self._callers:
                self._callers.add(run)
                run = self._parents.get(run)
            self._reset()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._reset()

    def _reset(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._callers and not self._stopped and self._open <= self._callers:
            self._timer = threading.Timer(PATIENCE, self._wake)
            self._timer.daemon = True
            self._timer.start()
