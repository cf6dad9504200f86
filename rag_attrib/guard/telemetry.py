"""For each check a log line, an OpenTelemetry span and an event, and the judge's counters. None holds users' text."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any

from ..core.verdict import Status, Verdict

logger = logging.getLogger("rag_attrib")

_LEVELS = {Status.ERROR: logging.ERROR, Status.NO_SOURCES: logging.WARNING}


@cache
def _otel(signal: str) -> Any:
    try:
        return import_module(f"opentelemetry.{signal}")
    except ImportError:
        return None


@contextmanager
def observe_check(method: str, model: str) -> Iterator[Callable[[Verdict], None]]:
    """Yields the function that records the check's verdict."""
    trace, started = _otel("trace"), time.perf_counter()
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
            facts = _facts(verdict, time.perf_counter() - started)
            _log(verdict, facts)
            ids = _given({"gen_ai.conversation.id": verdict.thread_id, "rag_attrib.run_id": verdict.run_id})
            if span is not None:
                span.set_attributes({f"rag_attrib.{name}": value for name, value in facts.items()} | ids)
                if verdict.status == Status.ERROR:
                    span.set_status(trace.StatusCode.ERROR, verdict.reason)
            if logs := _otel("logs"):
                logs.get_logger("rag_attrib").emit(
                    event_name="gen_ai.evaluation.result",
                    timestamp=time.time_ns(),
                    attributes=_evaluation(verdict) | ids,
                )

        yield record


def count_judge(outcome: str, tokens: int) -> None:
    """One request to the judge, which "ruled" or "failed"."""
    if counters := _judge_counters():
        counters[0].add(1, {"rag_attrib.outcome": outcome})
        counters[1].add(tokens)


@cache
def _judge_counters() -> tuple[Any, Any] | None:
    if not (metrics := _otel("metrics")):
        return None
    meter = metrics.get_meter("rag_attrib")
    return (
        meter.create_counter("rag_attrib.judge.requests", "{request}", "Answers that were put to the judge"),
        meter.create_counter("rag_attrib.judge.tokens", "{token}", "Tokens of the judge's prompts and replies"),
    )


def _facts(verdict: Verdict, seconds: float) -> dict[str, Any]:
    spent = ("path", "calls", "tokens_spent") if verdict.attribution else ()
    judged = ("judge_status", "judge_tokens") if verdict.judge_status else ()
    return {
        "status": verdict.status.value,
        "support": round(verdict.support, 4),
        "threshold": verdict.threshold,
        "claims": len(verdict.claims),
        "unsupported_claims": sum(not claim.supported for claim in verdict.claims),
        "sources": len(verdict.sources),
        "seconds": round(seconds, 3),
        **{name: getattr(verdict.attribution, name) for name in spent},
        **{name: getattr(verdict, name) for name in judged},
    }


def _log(verdict: Verdict, facts: Mapping[str, Any]) -> None:
    ids = _given({"run_id": verdict.run_id, "thread_id": verdict.thread_id})
    quoted = {name: repr(value) for name, value in ids.items()}  # an id may come from a client, line breaks and all
    line = " ".join(f"{name}={value}" for name, value in {**facts, **quoted}.items())
    level = _LEVELS.get(verdict.status, logging.INFO)
    logger.log(level, "check %s %s", line, verdict.reason or "", extra={"rag_attrib": {**facts, **ids}})


def _evaluation(verdict: Verdict) -> dict[str, Any]:
    """The attributes that OpenTelemetry's GenAI convention gives the event."""
    failed = verdict.status == Status.ERROR
    return _given(
        {
            "gen_ai.evaluation.name": "groundedness",
            "gen_ai.evaluation.score.label": verdict.status.value,
            "gen_ai.evaluation.score.value": None if failed else verdict.support,
            "gen_ai.evaluation.explanation": verdict.reason,
            "error.type": "scoring_error" if failed else None,
        }
    )


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
