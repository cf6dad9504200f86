"""What becomes of a tool's result before the agent, or its event stream, sees it."""

from __future__ import annotations

import threading
from dataclasses import replace
from functools import partial
from typing import Any

from llama_index.core.base.response.schema import Response
from llama_index.core.schema import NodeWithScore
from llama_index.core.tools import ToolOutput

from ...adapters.tools import HIDDEN_ERROR
from ...cite.markers import strip_markers
from ...core.sources import Source
from ...core.verdict import Status, Verdict
from ...guard.callbacks import notify
from ...guard.case import Case
from ...runtime import off_loop
from ..evidence.trail import Trail
from ..turn import Turn
from .held import emit
from .run import Run


async def examined(run: Run, tool: Any, arguments: dict[str, Any], output: ToolOutput, trail: Trail) -> ToolOutput:
    """Record the tool's evidence, and check a result that is the answer or that a model wrote."""
    setup, ledger, name, gates = run.setup, run.ledger, tool.metadata.name, run.setup.guard.gates
    if output.is_error:
        ledger.skipped.append(name)
        hidden = ToolOutput(name, HIDDEN_ERROR, raw_input=arguments, raw_output=None, is_error=True)
        return hidden if gates and trail.wrote(output.content) else output

    inner = Turn(setup, " ".join(value for value in arguments.values() if isinstance(value, str)), run.memory, trail)
    inner.current, written = trail.tool_evidence(output, arguments)
    is_evidence = setup.tools is None or name in setup.tools
    if is_evidence:
        ledger.add([*inner.current, *trail.searched, *(Source(text, standing=True) for text in inner.fixed_text())])
    if written:
        ledger.skipped.append(name)

    if tool.metadata.return_direct:
        text = await _as_answer(run, trail, output.content)
    elif written and gates:
        inner.fallback_llm = run.agent.llm
        text, verdict = await off_loop(partial(_checked_inside, inner, name, output.content))
        ledger.cite(verdict, verdict.sources if is_evidence else ())
    else:
        return output
    nodes = [node for node in inner.current if isinstance(node, NodeWithScore)]
    checked = ToolOutput(output.tool_name, text, raw_input=output.raw_input, raw_output=Response(text, nodes))
    return checked if gates else output


async def _as_answer(run: Run, trail: Trail, draft: str) -> str:
    turn = await run.turn(trail)
    text = await turn.aclose(draft)
    await run.answered(turn)
    return emit(run.ctx, run.agent.name, "", text) if turn.guard.gates else draft


def _checked_inside(turn: Turn, name: str, draft: str, stop: threading.Event | None) -> tuple[str, Verdict]:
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
