"""Count what one request spends, and stop it at its cap."""

from __future__ import annotations

import threading

from ..errors import ScoringError
from ..runtime import checkpoint


class CallCapError(ScoringError):
    """The request has used all its calls."""


class Meter:
    def __init__(self, max_calls: int) -> None:
        self.max_calls, self.calls, self.tokens = max_calls, 0, 0
        self._lock = threading.Lock()

    def call(self) -> None:
        checkpoint()
        with self._lock:
            if self.calls >= self.max_calls:
                raise CallCapError(f"Scoring needs more than max_calls={self.max_calls} calls. Raise that cap.")
            self.calls += 1

    def read(self, tokens: int) -> None:
        with self._lock:
            self.tokens += tokens
