"""`guard_agent`: a copy of an agent, or of a team of them, whose steps are checked before they go anywhere."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

from llama_index.core.agent.workflow import AgentOutput, AgentWorkflow, BaseWorkflowAgent, FunctionAgent, ReActAgent
from llama_index.core.base.response.schema import Response
from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.tools import ToolOutput

from ...adapters.tools import HIDDEN_ERROR, tool_names
from ...core.sources import Source
from ...errors import SetupError
from ...guard.guard import Guard, ensure_guard
from ...runtime import off_loop
from .._private import AGENT_NAMES, AgentHooks, require, subclassed
from ..blocks import text_in
from ..evidence.tools import behind, checked_inside, plain_evidence
from ..evidence.trail import Trail, recording
from ..turn import Setup, Turn, harmless
from .held import emit
from .step import EARLY_STOP, Run, Step, with_verdict
from .structured import gate_structure

Agent = TypeVar("Agent")


def guard_agent(
    agent: Agent,
    guard: Guard | None = None,
    *,
    tools: Collection[str] | None = None,
    sources: Iterable[Any] | Callable[[Any], Any] | None = None,
    answer_key: str | None = None,
    repair_with: LLM | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Agent:
    """A guarded copy of a `FunctionAgent`, a `ReActAgent` or an `AgentWorkflow` of them.

    The verdict is in `output.response.additional_kwargs["rag_attrib"]`.

    Args:
        tools: The names of the tools whose results are evidence. The default is all.
        sources: More evidence: a list, or a plain or async function of the run's `Context`.
        answer_key: The one field of a structured output to check. The default is all.
        repair_with, metadata: As for `guard_query_engine`.
    """
    return _guarded(agent, Setup(ensure_guard(guard), repair_with, metadata, answer_key, sources, tool_names(tools)))


def _guarded(agent: Any, setup: Setup) -> Any:
    gates = setup.guard.gates
    if not isinstance(agent, (FunctionAgent | ReActAgent if gates else BaseWorkflowAgent) | AgentWorkflow):
        raise SetupError(
            f"guard_agent gates FunctionAgent, ReActAgent and AgentWorkflow, not {type(agent).__name__}. "
            f"For a Workflow of your own, use guard_workflow."
        )
    if gates and agent.early_stopping_method == "generate":
        raise SetupError(EARLY_STOP)
    require(AGENT_NAMES if gates else ())
    steps = {"parse_agent_output": gate_structure} if gates else {}
    guarded = subclassed(agent, _Tools if isinstance(agent, AgentWorkflow) else _Steps, setup, steps)
    if isinstance(guarded, AgentWorkflow):
        guarded.agents = {name: _guarded(member, setup) for name, member in guarded.agents.items()}
    return guarded


class _Tools(AgentHooks):
    rag_attrib: ClassVar[Setup]

    async def on_tool(self, ctx: Any, tool: Any, arguments: dict[str, Any], call: Any) -> ToolOutput:
        """Record the tool's evidence. A reply that a model wrote is checked before the agent or a stream sees it."""
        with recording(trail := Trail()):
            output = await call(ctx, tool, arguments)
        with harmless(self.rag_attrib.guard):
            if tool.metadata.name != "handoff":
                run = await Run.of(self, ctx)
                output = await _examined(run, tool, arguments, output, trail)
                await run.save()
        return output

    async def on_early_stop(self, ctx: Any, write: Any) -> Any:
        if self.rag_attrib.guard.gates:
            raise SetupError(EARLY_STOP)
        stop = await write()
        with harmless(self.rag_attrib.guard):
            turn = await (await Run.of(self, ctx)).turn()
            await turn.aclose(text_in(stop.result.response))
            stop.result.response = with_verdict(stop.result.response, turn.record)
        return stop


class _Steps(_Tools):
    async def take_step(self, ctx: Any, llm_input: list[ChatMessage], tools: Sequence[Any], memory: Any) -> AgentOutput:
        step = Step(await Run.of(self, ctx), llm_input, tools)
        return await step.take(partial(super().take_step, tools=tools, memory=memory))  # type: ignore[misc]

    async def finalize(self, ctx: Any, output: AgentOutput, memory: Any) -> AgentOutput:
        return await (await Run.of(self, ctx)).finish(output, super().finalize)  # type: ignore[misc]


async def _examined(run: Run, tool: Any, arguments: dict[str, Any], output: ToolOutput, trail: Trail) -> ToolOutput:
    setup, ledger, name = run.setup, run.ledger, tool.metadata.name
    if output.is_error:
        ledger.skipped.append(name)
        hidden = ToolOutput(name, HIDDEN_ERROR, raw_input=arguments, raw_output=None, is_error=True)
        return hidden if setup.guard.gates and trail.wrote(output.content) else output
    nodes, counts = behind(output, trail), setup.tools is None or name in setup.tools
    inner = Turn(setup, " ".join(value for value in arguments.values() if isinstance(value, str)), run.memory, trail)
    inner.current = plain_evidence(output, arguments, trail) if nodes is None else nodes
    if counts:
        ledger.add([*inner.current, *trail.searched, *(Source(text, standing=True) for text in inner.fixed_text())])
    ledger.skipped += [name] * (nodes is not None)
    if tool.metadata.return_direct:
        text = await _answered(run, inner, output.content)
    elif nodes is not None and setup.guard.gates:
        inner.fallback = run.agent.llm
        text, verdict = await off_loop(partial(checked_inside, inner, name, output.content))
        ledger.cite(verdict, verdict.sources if counts else ())
    else:
        return output
    checked = ToolOutput(output.tool_name, text, raw_input=output.raw_input, raw_output=Response(text, nodes or []))
    return checked if setup.guard.gates else output


async def _answered(run: Run, inner: Turn, draft: str) -> str:
    """A tool's result that is the answer."""
    turn = await run.turn(inner.trail)
    text = await turn.aclose(draft)
    await run.answered(turn)
    return emit(run.ctx, run.agent.name, "", text) if turn.guard.gates else draft
