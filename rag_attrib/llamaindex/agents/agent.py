"""`guard_agent`: a copy of an agent, or of a team of them, whose steps are checked before they go anywhere."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

from llama_index.core.agent.workflow import AgentOutput, AgentWorkflow, BaseWorkflowAgent, FunctionAgent, ReActAgent
from llama_index.core.llms import LLM, ChatMessage

from ...adapters.stand_in import StandIn
from ...adapters.tools import tool_names
from ...errors import SetupError
from ...guard.guard import Guard, ensure_guard
from .._private import Around, RunStep, guarded_copy
from ..memory import EditedMemory, with_memories
from ..turn import Setup
from .output import conclude
from .run import EARLY_STOP, Run
from .step import Step
from .tools import call_tool

Agent = TypeVar("Agent")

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
    if gates and agent.early_stopping_method == "generate":
        raise SetupError(EARLY_STOP)
    steps: dict[str, Around] = {"call_tool": call_tool, "parse_agent_output": conclude}
    steps |= dict.fromkeys(("init_run", "run_agent_step", "aggregate_tool_results") if gates else (), _uncounted)
    guarded = guarded_copy(agent, _Guarded, setup, steps)
    if isinstance(agent, AgentWorkflow) and guarded is not agent:
        guarded.agents = {name: _guarded(member, setup) for name, member in agent.agents.items()}
    return guarded


async def _uncounted(agent: Any, step: RunStep, ctx: Any, arguments: Mapping[str, Any]) -> Any:
    """Runs a step on a memory that doesn't count our notes."""
    return await step(with_memories(ctx, lambda memory, _: EditedMemory(memory)), arguments)


class _Guarded:
    """A team has these methods too, and never calls its own."""

    rag_attrib: ClassVar[Setup]

    async def take_step(self, ctx: Any, llm_input: list[ChatMessage], tools: Sequence[Any], memory: Any) -> AgentOutput:
        if self.rag_attrib.guard.gates and not isinstance(ctx, StandIn):  # a guarded run's step would have made one
            raise SetupError(_IN_A_TEAM)
        step = Step(await Run.of(self, ctx), llm_input, tools)
        return await step.take(partial(super().take_step, tools=tools, memory=memory))  # type: ignore[misc]

    async def finalize(self, ctx: Any, output: AgentOutput, memory: Any) -> AgentOutput:
        return await (await Run.of(self, ctx)).finish(output, super().finalize)  # type: ignore[misc]
