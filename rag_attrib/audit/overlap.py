"""Check the next rows while earlier ones wait for the judge."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial

from ..core.sources import Sources
from ..guard.guard import Guard
from ..runtime import spawn
from .reading import Row
from .records import Record, check_rows

_POLL = 0.01
_MOST_HELD = 256  # results that wait behind a slow row


def check_overlapped(guard: Guard, rows: Iterable[Row], requests: int) -> Iterator[Record]:
    """`check_rows`, with up to `requests` in flight to the judge.

    A row starts once all before it are done with the local models, so that its deadline counts no time in a queue.
    """
    if guard.judge is None:
        yield from check_rows(guard, rows)
        return
    pending, previous, stop = deque[Future[list[Record]]](), Sources([]), threading.Event()
    try:
        for row in rows:
            if request := row.request:
                previous = request.sources.reusing(previous)
                row = row._replace(request=request._replace(sources=previous))
            pending.append(spawn(partial(list, check_rows(guard, [row])), stop))
            while running := [future for future in pending if not future.done()]:
                if len(running) < requests and len(running) <= guard.judge.in_flight:
                    break
                wait(running, _POLL, FIRST_COMPLETED)
            while pending and (pending[0].done() or len(pending) > _MOST_HELD):
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        stop.set()
