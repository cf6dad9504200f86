"""The evidence in a tool's result."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from llama_index.core.schema import NodeWithScore
from llama_index.core.tools import ToolOutput

from ...adapters.tools import echoes, tool_source
from ...cite.markers import strip_markers
from ...core.sources import Source
from ...core.verdict import Status, Verdict
from ...guard.callbacks import notify
from ...guard.case import Case
from ..blocks import documents_in
from ..turn import Turn
from .nodes import originals
from .trail import Trail


def behind(output: ToolOutput, trail: Trail) -> list[NodeWithScore] | None:
    """The nodes that a model wrote this tool result from, or None if no model wrote it."""
    if hasattr(output.raw_output, "source_nodes"):
        return trail.evidence(output.raw_output)
    if not trail.wrote(output.content):
        return None
    return trail.evidence(trail.responses[-1]) if trail.responses else trail.retrieved


def plain_evidence(output: ToolOutput, arguments: Mapping[str, Any], trail: Trail) -> list[Any]:
    raw = output.raw_output
    if isinstance(raw, list) and raw and all(isinstance(node, NodeWithScore) for node in raw):
        return originals(raw, trail.responses)
    return [*documents_in(output.blocks), *result_of(output.tool_name, arguments, output.content)]


def result_of(name: str, arguments: Mapping[str, Any], text: str) -> list[Source]:
    return [tool_source(name, arguments, text)] if text and not echoes(arguments, text) else []


def checked_inside(turn: Turn, name: str, draft: str, stop: threading.Event | None) -> tuple[str, Verdict]:
    """What a model wrote inside a tool, as the agent may read it: without markers, which it would copy.

    It is no answer, so only a failure is reported, with the tool's name in its metadata, and none raises.
    """
    guard, trace = turn.guard, replace(turn.trace, metadata={**turn.trace.metadata, "tool": name})
    case = Case.of(turn.question, draft, turn.sources(), trace=trace)
    turn.free()
    verdict = guard.decide(case, stop)
    if verdict.passed:
        return draft, verdict
    if verdict.status == Status.UNGROUNDED and (rewriter := turn.rewriter()):
        verdict = guard.review(replace(case, repair_with=rewriter), stop)
    else:
        notify(guard.on_verdict, verdict)
    return strip_markers(verdict.text, verdict.to_dict()), verdict
