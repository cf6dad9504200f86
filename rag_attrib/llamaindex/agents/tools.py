"""The step that calls a tool: what becomes of its result before the agent, or its event stream, sees it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from llama_index.core.agent.workflow import ToolCallResult
from llama_index.core.base.response.schema import PydanticResponse, Response
from llama_index.core.schema import NodeWithScore
from llama_index.core.tools import ToolOutput
from llama_index.core.workflow import InputRequiredEvent

from ...adapters.stand_in import StandIn
from ...adapters.tools import HIDDEN_ERROR, beside_replies
from ...adapters.watching import harmless
from ...adapters.written import letters
from ...core.sources import Source
from ...runtime import off_loop
from .._private import RunStep
from ..evidence.nodes import without_sub_answers
from ..evidence.recording import HANDOFF, Recording, recorded_in
from ..payloads import has_unknown, joined, leaves, loose_text, texts_in
from ..turn import RecordedTurn
from .run import Run


async def call_tool(agent: Any, step: RunStep, ctx: Any, arguments: Mapping[str, Any]) -> Any:
    """A tool may stream events of its own. Those that follow an LLM's call may quote it, so they wait."""
    guard, recording, held = agent.rag_attrib.guard, Recording(), list[Any]()

    def write(event: Any) -> None:
        waits = guard.gates and (recording.llm or isinstance(event, ToolCallResult))
        (held.append if waits and not isinstance(event, InputRequiredEvent) else ctx.write_event_to_stream)(event)

    with recorded_in(recording):
        result = await step(StandIn(ctx, write_event_to_stream=write), arguments)
    recording.end()
    with harmless(guard):
        if result.tool_name != HANDOFF:
            run = await Run.of(agent, ctx)
            result.tool_output = await _examined(run, result, recording)
            await run.save()
    own, shown = [event for event in held if event is not result], letters(result.tool_output.content)
    unchecked = any(recording.wrote(text) and letters(text) not in shown for text in joined(own).values())
    for event in [result] if unchecked else held:
        ctx.write_event_to_stream(event)
    return result


async def _examined(run: Run, call: ToolCallResult, recording: Recording) -> ToolOutput:
    """Keep the tool's evidence, and check a result that is the answer or that a model wrote."""
    setup, evidence, output, name = run.setup, run.evidence, call.tool_output, call.tool_name
    if output.is_error:
        evidence.skipped.append(name)
        hidden = ToolOutput(name, HIDDEN_ERROR, raw_input=call.tool_kwargs, raw_output=None, is_error=True)
        return hidden if setup.guard.gates and recording.wrote(output.content) else output

    may_cut = setup.guard.gates and not (call.return_direct or recording.found())
    if may_cut and (rest := beside_replies(output.content, recording.written)) != output.content:
        output = ToolOutput(name, rest, raw_input=output.raw_input, raw_output=rest)
    question = " ".join(value for value in call.tool_kwargs.values() if isinstance(value, str))
    inner, counts = RecordedTurn(setup, question, run.memory, recording), setup.tools is None or name in setup.tools
    inner.current, written = recording.tool_evidence(output, call.tool_kwargs)
    fixed = [Source(text, standing=True) for text in recording.fixed]
    evidence.add([*inner.current, *recording.searched, *fixed] if counts else [])
    if written:
        evidence.skipped.append(name)

    if call.return_direct:
        turn = await run.turn(recording)
        text = await turn.aclose(output.content)
        await run.answered(turn)
        whole = turn.whole
        run.emit("", text)
    elif written and setup.guard.gates:
        inner.fallback_llm = run.agent.llm
        if not inner.current:  # it works from what other tools found, or from `sources=`
            await run.give_evidence(inner)
        text, verdict = await off_loop(partial(inner.check_inside, name, output.content))
        whole = verdict.passed and not verdict.repairs
        evidence.cite(verdict, verdict.sources if counts else ())
    else:
        return output
    if not setup.guard.gates:
        return output
    raw = _raw_result(output, text, inner.current, whole, written)
    return ToolOutput(output.tool_name, text, raw_input=output.raw_input, raw_output=raw)


def _raw_result(output: ToolOutput, text: str, evidence: list[Any], whole: bool, written: bool) -> Any:
    """What the tool returned, of the same type unless that would bring along a model's text that didn't pass."""
    raw, checked = output.raw_output, letters(output.content)
    if hasattr(raw, "source_nodes"):
        nodes = [node for node in evidence if isinstance(node, NodeWithScore)]
        metadata = without_sub_answers(getattr(raw, "metadata", None)) if whole else {}
        if whole and isinstance(raw, PydanticResponse):
            return PydanticResponse(raw.response, nodes, metadata)
        return Response(text, nodes, metadata)
    texts = [*texts_in(raw).values(), *(loose_text(leaf) for _, leaf in leaves(raw))] if written else []
    has_more = written and (has_unknown(raw) or any(letters(own) not in checked for own in texts))
    return raw if whole and not (has_more or isinstance(raw, str)) else text
