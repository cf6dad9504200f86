"""The half of an observing callback handler that is the same in every framework."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable

from ..core.verdict import Verdict
from ..guard.callbacks import checked_callback, notify
from ..guard.case import Case
from ..guard.guard import Guard, ensure_guard

_KEPT_VERDICTS = 100


class Observer:
    def __init__(self, guard: Guard | None, on_verdict: Callable[[Verdict], object] | None) -> None:
        self.guard, self.on_verdict = ensure_guard(guard), checked_callback(on_verdict)
        self.verdicts: deque[Verdict] = deque(maxlen=_KEPT_VERDICTS)

    def report(self, verdict: Verdict) -> None:
        self.verdicts.append(verdict)
        notify(self.on_verdict, verdict)

    def observe(self, case: Case) -> None:
        """Check and report: at once, or under "shadow" from the guard's queue."""

        def both(verdict: Verdict) -> None:
            notify(self.guard.on_verdict, verdict)
            self.report(verdict)

        guard = copy.copy(self.guard)  # it shares the models and the queue
        guard.on_verdict = both
        guard.submit(case)
