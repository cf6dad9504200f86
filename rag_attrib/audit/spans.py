"""OpenTelemetry's spans and events as rows: in OTLP's JSON, or as the console exporter prints them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..errors import InputError
from .lines import Entry
from .messages import read_chat
from .printed import decoded
from .rows import Layout

_BATCHES = {"resourceSpans": ("scopeSpans", "spans"), "resourceLogs": ("scopeLogs", "logRecords")}
_ASKED, _SAID = "gen_ai.input.messages", "gen_ai.output.messages"


def with_spans(entries: Iterable[Entry], layout: Layout) -> Iterator[Entry]:
    """Each span that ends in an answer, or should have, is a row of its attributes. Other entries pass as they are."""
    traced = kept = False
    for entry in entries:
        try:
            spans = _spans(entry.data)
        except (AttributeError, KeyError, TypeError, ValueError):
            spans, entry = None, Entry(entry.line, error="The line starts like OTLP's JSON, and is not in that form.")
        traced = traced or spans is not None
        for row in [entry] if spans is None else [Entry(entry.line, s) for s in spans if _is_row(s, layout)]:
            kept = True
            yield row
    if traced and not kept:
        raise InputError(
            f"No span has an answer in {_SAID}. Have the instrumentation capture the messages' content, "
            "or name another attribute with --field answer=NAME."
        )


def _spans(data: Any) -> list[dict[str, Any]] | None:
    if not isinstance(data, Mapping):
        return None
    for batch, (scopes, items) in _BATCHES.items():
        if batch in data:
            found = (item for part in data[batch] for scope in part.get(scopes, ()) for item in scope.get(items, ()))
            return [_row(item.get("spanId"), _attributes(item.get("attributes", ()))) for item in found]
    if isinstance(context := data.get("context"), Mapping) and "span_id" in context and "attributes" in data:
        rest = {name: value for name, value in data.items() if name != "context"}  # which is no source
        return [rest | _row(context["span_id"], data["attributes"] or {})]
    return None


def _row(span_id: str | None, attributes: Mapping[str, Any]) -> dict[str, Any]:
    failed = {_SAID: None} if _ASKED in attributes else {}  # a call that failed has no output
    return {"id": span_id, "attributes": attributes, **failed, **attributes}


def _attributes(pairs: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    return {pair["key"]: _any_value(pair.get("value", {})) for pair in pairs}


def _any_value(value: Mapping[str, Any]) -> Any:
    if "arrayValue" in value:
        return [_any_value(item) for item in value["arrayValue"].get("values", ())]
    if "kvlistValue" in value:
        return _attributes(value["kvlistValue"].get("values", ()))
    return int(value["intValue"]) if "intValue" in value else next(iter(value.values()), None)


def _is_row(span: Mapping[str, Any], layout: Layout) -> bool:
    """A step that calls a tool is none: the span of the agent's last step has the whole run."""
    if "answer" in layout.fields:
        return layout.has(span, "answer")
    if chat := read_chat(decoded(span.get(_SAID))):
        return bool(chat[-1].results) or not chat[-1].calls
    return any(layout.holds(name, "answer") for name in span)
