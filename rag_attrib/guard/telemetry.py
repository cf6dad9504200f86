"""A log line and an OpenTelemetry span for each check. Neither holds users' text."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

from ..core.verdict import Status, Verdict

logger = logging.getLogger("rag_attrib")


@cache
def _trace() -> Any:
    try:
        from opentelemetry import trace
    except ImportError:
        return None
    return trace


@contextmanager
def observe_check(method: str, model: str) -> Iterator[Callable[[Verdict], None]]:
    """Yields the function that records the check's verdict."""
    trace, started = _trace(), time.perf_counter()
    scope = (
        trace.get_tracer("rag_attrib").start_as_current_span(
            "rag_attrib.check",
            attributes={"rag_attrib.method": method, "rag_attrib.model": model},
            record_exception=False,
            set_status_on_exception=False,
        )
        if trace
        else nullcontext()
    )
    with scope as span:

        def record(verdict: Verdict) -> None:
            failed = verdict.status == Status.ERROR
            facts: dict[str, Any] = {
                "status": verdict.status.value,
                "support": round(verdict.support, 4),
                "threshold": verdict.threshold,
                "claims": len(verdict.claims),
                "unsupported_claims": sum(not claim.supported for claim in verdict.claims),
                "sources": len(verdict.sources),
                "seconds": round(time.perf_counter() - started, 3),
            }
            if verdict.attribution:
                facts |= {name: getattr(verdict.attribution, name) for name in ("path", "calls", "tokens_spent")}
            level = {Status.ERROR: logging.ERROR, Status.NO_SOURCES: logging.WARNING}.get(verdict.status, logging.INFO)
            line = " ".join(f"{name}={value}" for name, value in facts.items())
            logger.log(level, "check %s %s", line, verdict.reason or "", extra={"rag_attrib": facts})
            if span is None:
                return
            span.set_attributes({f"rag_attrib.{name}": value for name, value in facts.items()})
            result = {
                "gen_ai.evaluation.name": "groundedness",
                "gen_ai.evaluation.score.label": verdict.status.value,
                **({"error.type": "scoring_error"} if failed else {"gen_ai.evaluation.score.value": verdict.support}),
                **({"gen_ai.evaluation.explanation": verdict.reason} if verdict.reason else {}),
            }
            span.add_event("gen_ai.evaluation.result", result)
            if failed:
                span.set_status(trace.StatusCode.ERROR, verdict.reason)

        yield record
