"""The user's own functions. A fault in one of them should not cost their user the answer."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable
from dataclasses import replace

from ..core.verdict import Verdict
from ..errors import RagAttribError, SetupError, describe

logger = logging.getLogger("rag_attrib")

Callback = Callable[[Verdict], object]


def checked_callback(callback: Callback | None, name: str = "on_verdict") -> Callback | None:
    if callback is not None and (not callable(callback) or inspect.iscoroutinefunction(callback)):
        raise SetupError(f"{name} must be a plain function of one Verdict. It is never run on the event loop.")
    return callback


def notify(callback: Callback | None, verdict: Verdict) -> None:
    try:
        if callback:
            callback(verdict)
    except Exception as error:
        logger.error("on_verdict failed: %s", cause(error, verdict))


def with_refusal(refusal: Callback, verdict: Verdict) -> Verdict:
    """The function sees the question and the sources, and nothing of the draft. If it fails, the text stays."""
    try:
        text = refusal(replace(verdict.redacted(), question=verdict.question, sources=verdict.sources))
        if not isinstance(text, str):
            raise SetupError(f"It returned {type(text).__name__}, not a string.")
    except Exception as error:
        logger.error("The refusal function failed: %s", cause(error, verdict))
        return verdict
    return replace(verdict, text=text)


def cause(error: BaseException, verdict: Verdict) -> str:
    """Fit for a log: it quotes none of the verdict's text."""
    return describe(error, [verdict.question, verdict.answer, *(source.text for source in verdict.sources)])


def without_message(error: BaseException) -> str:
    """The cause, where an LLM's call failed. Another library's message may quote a reply that we never saw."""
    return str(error) if isinstance(error, RagAttribError) else f"It raised {type(error).__name__}."
