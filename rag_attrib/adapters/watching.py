"""What a policy asks of an adapter. Under one that only watches, no fault of ours reaches the app."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..core.verdict import Verdict
from ..guard.callbacks import without_message
from ..guard.case import Case, Trace
from ..guard.guard import Guard

logger = logging.getLogger("rag_attrib")


def defers(guard: Guard) -> bool:
    """Whether the check comes after the answer has gone out, so that nothing is added to the response."""
    return guard.on_ungrounded == "shadow"


def holds(guard: Guard) -> bool:
    """Whether no text goes out before the verdict."""
    return guard.on_ungrounded in ("refuse", "repair", "raise")


def repairs(guard: Guard) -> bool:
    return guard.on_ungrounded == "repair"


@contextmanager
def harmless(guard: Guard) -> Iterator[None]:
    """Logs an error and goes on, unless the guard gates."""
    try:
        yield
    except Exception as error:
        if guard.gates:
            raise
        logger.error("An answer could not be checked in full. %s", without_message(error))


def unchecked(guard: Guard, error: Exception, draft: str, trace: Trace, stop: threading.Event | None = None) -> Verdict:
    """Report that `error` kept an answer from its check, so that no answer goes without a verdict."""
    cause = f"The answer could not be checked. {without_message(error)}"
    logger.error(cause)
    return guard.submit(Case.failed(cause, draft, trace), stop).redacted()
