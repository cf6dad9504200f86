"""The half of an observing callback handler that is the same in every framework."""

from __future__ import annotations

import asyncio
import copy
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from contextlib import suppress
from functools import partial

from ..core.verdict import Verdict
from ..guard.callbacks import checked_callback, notify
from ..guard.case import Case
from ..guard.guard import Guard, ensure_guard
from ..guard.shadow import Backlog
from ..runtime import off_loop
from .watching import defers

_KEPT_VERDICTS = 100
_MOST_WAITING = 10_000

Listener = Callable[[Verdict], object]


class Observer:
    def __init__(self, guard: Guard | None, on_verdict: Listener | None) -> None:
        self.guard, self.on_verdict = ensure_guard(guard), checked_callback(on_verdict)
        self.verdicts: deque[Verdict] = deque(maxlen=_KEPT_VERDICTS)
        self._backlog = Backlog(1.0, _MOST_WAITING)  # nobody waits for these, so a thread for each would pile up

    def observe(self, case: Case, first: Listener | None = None, stop: threading.Event | None = None) -> None:
        """Check and report: at once, or under "shadow" from the guard's queue. `first` gets the verdict before that."""

        def all_of_them(verdict: Verdict) -> None:
            notify(first, verdict)
            notify(self.guard.on_verdict, verdict)
            self.verdicts.append(verdict)
            notify(self.on_verdict, verdict)

        guard = copy.copy(self.guard)  # it shares the models and the queue
        guard.on_verdict = all_of_them
        guard.submit(case, stop)

    def beside_the_loop(self, check: Callable[[str], None], answer: str) -> None:
        """For a handler that the framework may call on an event loop. There, `check` runs in the background."""
        with suppress(RuntimeError):
            if asyncio.get_running_loop() and not defers(self.guard):
                return self._backlog.add(partial(check, answer))
        check(answer)

    async def wait(self) -> None:
        """Wait for the checks that are running in the background."""
        await off_loop(lambda _: self._backlog.drain(None) and self.guard.drain())


def then(pieces: Iterable[str], check: Callable[[str], None]) -> Generator[str, None, None]:
    """The same pieces. After the last, `check` gets their text."""
    seen = []
    for piece in pieces:
        seen.append(piece)
        yield piece
    check("".join(seen))


async def athen(pieces: AsyncIterable[str], check: Callable[..., None]) -> AsyncGenerator[str, None]:
    seen = []
    async for piece in pieces:
        seen.append(piece)
        yield piece
    await off_loop(partial(check, "".join(seen)))
