"""Stop work that nobody waits for any more."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ..errors import ScoringError

LATE = "The check ran past its deadline."

stops: ContextVar[tuple[threading.Event, ...]] = ContextVar("rag_attrib_stops", default=())
# Runs one piece of more urgent work at a checkpoint, and says whether there was one.
interlude: ContextVar[Callable[[], bool] | None] = ContextVar("rag_attrib_interlude", default=None)
exiting = threading.Event()


def checkpoint() -> None:
    """Raise if the request that this code works for was cancelled or ran out of time."""
    while not (exiting.is_set() or any(stop.is_set() for stop in stops.get())):
        if not ((give_way := interlude.get()) and give_way()):
            return
    raise ScoringError("The check was cancelled.")


@contextmanager
def stopped_by(stop: threading.Event | None) -> Iterator[None]:
    """Once `stop` is set, the next `checkpoint` of this work raises, on whichever thread it goes on."""
    with setting(stops, (*stops.get(), stop) if stop else stops.get()):
        yield


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
