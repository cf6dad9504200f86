"""`guard_agent`: a copy of an agent, or of a team of them, whose steps are checked before they go anywhere."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

from llama_index.core.agent.workflow import AgentOutput, AgentWorkflow, BaseWorkflowAgent, FunctionAgent, ReActAgent
from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.tools import ToolOutput

from ...adapters.tools import tool_names
from ...adapters.watching import harmless
from ...errors import SetupError
from ...guard.guard import Guard, ensure_guard
from .._private import AGENT_NAMES, AgentHooks, require, require_context_in_tools, subclassed
from ..blocks import text_in
from ..evidence.trail import HANDOFF, Trail, recording
from ..history import StandIn, exempt_notes
from ..turn import Setup
from .run import EARLY_STOP, Run, with_verdict
from .step import Step
from .structured import gate_structure
from .tools import examined

Agent = TypeVar("Agent")

_STARTED = "rag_attrib_started"  # in the context's store, if a guarded agent or team started the run
_IN_A_TEAM = "A team runs its agents' tools itself, out of this guard's reach. Call guard_agent on the AgentWorkflow."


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
    if gates:
        require(AGENT_NAMES)
        require_context_in_tools()
        if agent.early_stopping_method == "generate":
            raise SetupError(EARLY_STOP)
    steps = {"init_run": _start, "parse_agent_output": gate_structure} if gates else {}
    guarded = subclassed(agent, _Tools if isinstance(agent, AgentWorkflow) else _Steps, setup, steps)
    if isinstance(guarded, AgentWorkflow):
        guarded.agents = {name: _guarded(member, setup) for name, member in guarded.agents.items()}
    return guarded


async def _start(agent: Any, step: Callable[..., Awaitable[Any]], arguments: dict[str, Any]) -> Any:
    """Wraps the first step, which already writes to the memory."""
    store = arguments["ctx"].store
    await store.set(_STARTED, True)
    exempt_notes(await store.get("memory", default=None) or arguments["ev"].get("memory"))
    return await step()


class _Tools(AgentHooks):
    """The methods of a guarded team, which calls its agents' tools."""

    rag_attrib: ClassVar[Setup]

    async def on_tool(self, ctx: Any, tool: Any, arguments: dict[str, Any], call: Any) -> ToolOutput:
        with recording(trail := Trail()):
            output = await call(ctx, tool, arguments)
        with harmless(self.rag_attrib.guard):
            if tool.metadata.name != HANDOFF:
                run = await Run.of(self, ctx)
                output = await examined(run, tool, arguments, output, trail)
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
    """The methods of a guarded agent."""

    async def take_step(self, ctx: Any, llm_input: list[ChatMessage], tools: Sequence[Any], memory: Any) -> AgentOutput:
        if self.rag_attrib.guard.gates and not await ctx.store.get(_STARTED, default=False):
            raise SetupError(_IN_A_TEAM)
        step = Step(await Run.of(self, ctx), llm_input, tools)
        return await step.take(partial(super().take_step, tools=tools, memory=memory))  # type: ignore[misc]

    async def finalize(self, ctx: Any, output: AgentOutput, memory: Any) -> AgentOutput:
        run = await Run.of(self, ctx.original if isinstance(ctx, StandIn) else ctx)
        return await run.finish(output, super().finalize)  # type: ignore[misc]
