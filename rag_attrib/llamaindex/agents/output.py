"""The step that ends an agent's run. It may make a structure from the checked answer, or write one more answer."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from llama_index.core.agent.workflow import AgentOutput, AgentStreamStructuredOutput
from llama_index.core.workflow import StopEvent

from ...adapters.structure_checks import checked_structure
from ...adapters.watching import harmless
from ...core.verdict import METADATA_KEY
from ...runtime import off_loop
from .._private import RunStep
from ..memory import EditedMemory, for_llm, with_memories
from ..messages import text_in
from ..repair import Rewriter
from .run import Run, with_verdict


async def conclude(agent: Any, step: RunStep, ctx: Any, arguments: Mapping[str, Any]) -> Any:
    def write(event: Any) -> None:
        if not isinstance(event, AgentStreamStructuredOutput):
            ctx.write_event_to_stream(event)

    guard = agent.rag_attrib.guard
    read = partial(for_llm, guard=guard)
    gated = with_memories(ctx, lambda memory, _: EditedMemory(memory, read), write_event_to_stream=write)
    stop = await step(gated if guard.gates else ctx, arguments)
    if not (isinstance(stop, StopEvent) and isinstance(output := stop.result, AgentOutput)):
        return stop
    with harmless(guard):
        run = await Run.of(agent, ctx)
        if guard.gates and output.structured_response is not None:
            await _check_structure(run, output, agent.output_cls or run.agent.output_cls)
        elif not guard.gates and output is not arguments["ev"]:  # the agent was stopped early, and wrote this then
            turn = await run.turn()
            await turn.aclose(text_in(output.response))
            output.response = with_verdict(output.response, turn.record)
    return stop


async def _check_structure(run: Run, output: AgentOutput, output_cls: Any) -> None:
    turn, key, extras = await run.turn(), run.setup.answer_key, output.response.additional_kwargs
    if output_cls and not key:
        turn.writer = Rewriter(run.agent.llm.as_structured_llm(output_cls), [])
    check = partial(checked_structure, turn, output.structured_response, key, extras[METADATA_KEY])
    output.structured_response = await off_loop(check)
    if turn.verdict:
        extras[f"{METADATA_KEY}_structured"] = turn.record
    if isinstance(output.structured_response, dict):
        run.ctx.write_event_to_stream(AgentStreamStructuredOutput(output=output.structured_response))
