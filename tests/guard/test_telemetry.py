import asyncio
import logging
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry import logs, metrics, trace
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rag_attrib import Guard, LlmJudge
from tests.facts import BAD, GOOD, QUESTION, SECRET, SOURCES
from tests.guard.doubts import PASSES, SURE, check, doubting, served_judge
from tests.models.api.replay import client
from tests.scripted import NoScorer, ScriptedGuard

MIXED = {"question": QUESTION, "answer": f"{GOOD} {BAD}", "sources": SOURCES}


class Failing(NoScorer):
    def score(self, request):
        raise RuntimeError(f"can't read {BAD}")


@pytest.fixture(scope="module")
def exporters():
    """A process can set its providers only once."""
    spans, events, tracing, logged = (
        InMemorySpanExporter(),
        InMemoryLogRecordExporter(),
        TracerProvider(),
        LoggerProvider(),
    )
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    logged.add_log_record_processor(SimpleLogRecordProcessor(events))
    trace.set_tracer_provider(tracing)
    logs.set_logger_provider(logged)
    yield spans, events
    tracing.shutdown()
    logged.shutdown()


@pytest.fixture
def exported(exporters, caplog):
    spans, events = exporters
    spans.clear()
    events.clear()
    caplog.set_level(logging.DEBUG, "rag_attrib")
    return lambda: (spans.get_finished_spans(), [event.log_record for event in events.get_finished_logs()])


def test_the_evaluation_is_a_log_event_in_the_checks_span_with_the_callers_ids(exported, caplog):
    ids = {"run_id": "run-1", "thread_id": "chat\n7"}
    with trace.get_tracer("app").start_as_current_span("request") as parent:
        verdict = asyncio.run(ScriptedGuard("refuse").acheck(answer="It is 99.", sources=SOURCES, **ids))
    (span, _), (event,) = exported()
    joined = {"gen_ai.conversation.id": "chat\n7", "rag_attrib.run_id": "run-1"}
    assert event.event_name == "gen_ai.evaluation.result" and not span.events
    assert dict(event.attributes) == {
        "gen_ai.evaluation.name": "groundedness",
        "gen_ai.evaluation.score.label": "ungrounded",
        "gen_ai.evaluation.score.value": 0.0,
        "gen_ai.evaluation.explanation": verdict.reason,
        **joined,
    }
    assert (event.trace_id, event.span_id) == (span.context.trace_id, span.context.span_id)
    assert span.parent.span_id == parent.get_span_context().span_id and joined.items() <= span.attributes.items()
    (record,) = caplog.records
    assert ids.items() <= record.rag_attrib.items() and "\n" not in record.getMessage()


def test_a_failed_check_has_an_error_and_no_score(exported):
    Guard(Failing()).check(**MIXED)
    (span,), (event,) = exported()
    assert not span.status.is_ok and event.attributes["error.type"] == "scoring_error"
    assert not {"gen_ai.evaluation.score.value", "gen_ai.conversation.id"} & set(event.attributes)


def test_no_text_or_metadata_reaches_logs_spans_or_events(exported, caplog):
    for checker in (doubting(None), Guard(Failing())):
        checker.check(**MIXED, metadata={"customer": "Mirela"})
    spans, events = exported()
    written = [*(span.to_json() for span in spans), *(f"{e.body} {dict(e.attributes)}" for e in events), caplog.text]
    everything = " ".join(written) + str([record.rag_attrib for record in caplog.records])
    assert len(spans) == len(events) == 2 and "status=ungrounded" in everything and "status=error" in everything
    assert not any(word in everything for word in (SECRET, "Karvel", "Mirela"))


def test_the_judges_requests_failures_and_tokens_are_counted(exported, caplog):
    metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
    replies = iter(['{"1": "supported"}', '{"1": "supported"}', "Hm."])
    with served_judge(lambda _: next(replies)) as (url, _):
        guard = doubting(LlmJudge("judge", client=client(url)))
        for claim in (SURE, PASSES, PASSES, PASSES):
            check(guard, claim)
    counted = {
        (metric.name, point.attributes.get("rag_attrib.outcome")): point.value
        for scope in reader.get_metrics_data().resource_metrics[0].scope_metrics
        for metric in scope.metrics
        if metric.name.startswith("rag_attrib.")
        for point in metric.data.data_points
    }
    requests = "rag_attrib.judge.requests"
    assert counted == {(requests, "ruled"): 2, (requests, "failed"): 1, ("rag_attrib.judge.tokens", None): 54}
    statuses = [span.attributes.get("rag_attrib.judge_status") for span in exported()[0]]
    assert statuses == [None, "ruled", "ruled", "failed"] and "judge_status=failed judge_tokens=18" in caplog.text


def test_a_check_needs_no_opentelemetry():
    program = (
        "import sys; sys.modules['opentelemetry'] = None; from tests.scripted import ScriptedGuard;"
        "assert ScriptedGuard().shows('Red one.') == 'Red one. [1]'"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2]).returncode == 0
