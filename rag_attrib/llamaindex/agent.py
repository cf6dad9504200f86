"""`guard_agent`: a copy of an agent or a workflow whose steps are checked before they are streamed or saved."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

from llama_index.core.agent.react.types import ActionReasoningStep, ResponseReasoningStep
from llama_index.core.agent.workflow import (
    AgentInput,
    AgentOutput,
    AgentStream,
    AgentWorkflow,
    FunctionAgent,
    ReActAgent,
)
from llama_index.core.base.response.schema import Response
from llama_index.core.llms import ChatMessage, MessageRole, TextBlock
from llama_index.core.tools import ToolOutput

from ..adapters.reasoning import model_key, note_reply, tell
from ..adapters.tools import HIDDEN_ERROR, checked_prose, checked_result, tool_names
from ..core.verdict import METADATA_KEY
from ..errors import SetupError
from ..guard.case import Case
from ..guard.guard import Guard, ensure_guard
from ..guard.streaming import AnswerStream
from ..runtime import off_loop
from . import tools as evidence
from ._private import EARLY_STOP, AgentHooks, check_agent
from .history import question_in, without_markers
from .nodes import recording

Agent = TypeVar("Agent")

_VERDICT_KEY = "rag_attrib_verdict"
_THOUGHT = "I use what the tools return."  # stands in for a ReAct thought, which often states the draft


@dataclass(frozen=True)
class _Setup:
    guard: Guard
    tools: frozenset[str] | None


def guard_agent(agent: Agent, guard: Guard | None = None, *, tools: Collection[str] | None = None) -> Agent:
    """A guarded copy of a `FunctionAgent`, a `ReActAgent` or an `AgentWorkflow` of them.

    `tools` names the tools whose results are evidence; the default is all. The verdict is in
    `output.response.additional_kwargs["rag_attrib"]`.
    """
    return _guarded(agent, _Setup(ensure_guard(guard), tool_names(tools)))


def _guarded(agent: Any, setup: _Setup) -> Any:
    if not isinstance(agent, FunctionAgent | ReActAgent | AgentWorkflow):
        raise SetupError(f"guard_agent gates FunctionAgent, ReActAgent and AgentWorkflow, not {type(agent).__name__}.")
    if agent.output_cls or agent.structured_output_fn:
        raise SetupError(
            "An agent's structured output would go out unchecked. Structure the checked answer afterwards."
        )
    if agent.early_stopping_method == "generate":
        raise SetupError(EARLY_STOP)
    check_agent()
    kind: Any = type(agent)
    mixin = _GuardedTools if isinstance(agent, AgentWorkflow) else _GuardedSteps
    namespace = {"__module__": __name__, "rag_attrib": setup, "__annotations__": {"rag_attrib": ClassVar[_Setup]}}
    guarded = copy.copy(agent)
    object.__setattr__(guarded, "__class__", type(kind)(f"Guarded{kind.__name__}", (mixin, kind), namespace))
    if isinstance(guarded, AgentWorkflow):
        guarded.agents = {name: _guarded(member, setup) for name, member in guarded.agents.items()}
    return guarded


class _GuardedTools(AgentHooks):
    rag_attrib: ClassVar[_Setup]

    async def gated_tool(self, ctx: Any, tool: Any, tool_input: dict[str, Any], run: Any) -> ToolOutput:
        """Record the tool's evidence. A reply that a model wrote is checked before the agent or a stream sees it."""
        with recording() as trail:
            output = await run(ctx, tool, tool_input)
        guard, name = self.rag_attrib.guard, tool.metadata.name
        if output.is_error and trail.wrote(output.content):
            return ToolOutput(name, HIDDEN_ERROR, raw_input=tool_input, raw_output=None, is_error=True)
        if output.is_error or name == "handoff":
            return output
        nodes = evidence.behind(output, trail)
        found = evidence.plain_evidence(output, trail) if nodes is None else nodes
        if self.rag_attrib.tools is None or name in self.rag_attrib.tools:
            await evidence.remember(ctx, found)
        if tool.metadata.return_direct:
            question = await ctx.store.get("user_msg_str", default="") or ""
            case = Case.of(question, output.content, await evidence.recall(ctx))
            verdict = guard.deliverable(await off_loop(partial(guard.submit, case)))
            await ctx.store.set(_VERDICT_KEY, verdict.to_dict())
            _stream(ctx, await ctx.store.get("current_agent_name", default=getattr(self, "name", "")), "", verdict.text)
            text = verdict.text
        elif nodes is not None:
            text = await off_loop(partial(checked_result, guard, tool_input, output.content, nodes))
        else:
            return output
        raw = Response(text, nodes or [])
        return ToolOutput(content=text, tool_name=output.tool_name, raw_input=output.raw_input, raw_output=raw)


class _GuardedSteps(_GuardedTools):
    name: str
    llm: Any

    async def take_step(self, ctx: Any, llm_input: list[ChatMessage], tools: Sequence[Any], memory: Any) -> AgentOutput:
        guard, reacts = self.rag_attrib.guard, isinstance(self, ReActAgent)
        question, sources = question_in(llm_input), guard.prepare(await self._evidence(ctx, llm_input, tools))
        stream = AnswerStream(guard, question=question, sources=lambda: sources)
        held = _HeldContext(ctx, llm_input if reacts else None)
        model = model_key(type(self.llm), dict(self.llm))

        async def release() -> str:
            shown = ""
            async for piece in held.pieces():
                tell(stream, model, held.reasons_apart)
                shown = _stream(ctx, self.name, shown, await stream.afeed(piece))
            return shown

        releasing = asyncio.create_task(release())
        try:
            output = await super().take_step(held, without_markers(llm_input), tools, memory)  # type: ignore[misc]
            held.close()
            shown = await releasing
        finally:
            releasing.cancel()
        note_reply(stream, held.reply)
        message = ChatMessage(role=MessageRole.ASSISTANT, content="")
        if output.retry_messages:  # a reply that ReAct could not parse
            retry = [ChatMessage(role=MessageRole.ASSISTANT, content="(unreadable reply)"), *output.retry_messages[1:]]
            return AgentOutput(response=message, current_agent_name=self.name, retry_messages=retry)
        steps_key = self.reasoning_key if reacts else self.scratchpad_key  # type: ignore[attr-defined]
        steps = await ctx.store.get(steps_key)
        if not output.tool_calls:
            draft = steps[-1].response if reacts else output.response.content or ""
            await ctx.store.set(steps_key, steps[:-1])  # the policy may raise, and the context outlives the run
            _stream(ctx, self.name, shown, await stream.aclose(draft))
            assert stream.verdict is not None
            message.content = stream.verdict.text
            await ctx.store.set(_VERDICT_KEY, stream.verdict.to_dict())
            last = ResponseReasoningStep(thought=_THOUGHT, response=stream.verdict.text) if reacts else message
        elif reacts:
            last = steps[-1]
        else:
            text = await off_loop(partial(checked_prose, guard, question, output.response.content or "", sources))
            blocks = [block for block in output.response.blocks if not isinstance(block, TextBlock)]
            message = last = output.response.model_copy(update={"blocks": [TextBlock(text=text)] * bool(text) + blocks})
            _stream(ctx, self.name, shown, text[len(shown) :])
        await ctx.store.set(steps_key, [*steps[:-1], last])
        return AgentOutput(response=message.model_copy(), tool_calls=output.tool_calls, current_agent_name=self.name)

    async def finalize(self, ctx: Any, output: AgentOutput, memory: Any) -> AgentOutput:
        if isinstance(self, ReActAgent):
            steps = await ctx.store.get(self.reasoning_key, default=[])
            quiet = [
                s.model_copy(update={"thought": _THOUGHT}) if isinstance(s, ActionReasoningStep) else s for s in steps
            ]
            await ctx.store.set(self.reasoning_key, quiet)
        shown = output.response.model_copy(deep=True)  # ReAct would cut the text at any "Answer:" in it
        output = await super().finalize(ctx, output, memory)  # type: ignore[misc]
        if verdict := await ctx.store.get(_VERDICT_KEY, default=None):
            await ctx.store.set(_VERDICT_KEY, None)
            shown.additional_kwargs = {METADATA_KEY: verdict}
        output.response = shown
        return output

    async def _evidence(self, ctx: Any, llm_input: list[ChatMessage], tools: Sequence[Any]) -> list[Any]:
        steps_key = getattr(self, "reasoning_key", None) or self.scratchpad_key  # type: ignore[attr-defined]
        spoken = any(message.role == MessageRole.ASSISTANT for message in llm_input)
        if not spoken and not await ctx.store.get(steps_key, default=None):  # a new conversation
            if not await ctx.store.get("current_tool_calls", default=None):
                await evidence.remember(ctx, [], replace=True)
        elif not await evidence.recall(ctx) and self.rag_attrib.tools is None:
            await evidence.remember(ctx, evidence.from_history(llm_input, tools))
        return await evidence.recall(ctx)


def _stream(ctx: Any, agent: str, shown: str, text: str) -> str:
    if text:
        ctx.write_event_to_stream(AgentStream(delta=text, response=shown + text, current_agent_name=agent))
    return shown + text


class _HeldContext:
    """The workflow's context, with the draft's stream events turned aside. `react_input` is set for ReAct."""

    def __init__(self, ctx: Any, react_input: list[ChatMessage] | None) -> None:
        self._ctx, self._react_input = ctx, react_input
        self._queue: asyncio.Queue[str | None] = asyncio.Queue()
        self._taken = 0
        self.reply, self.reasons_apart = "", False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ctx, name)

    def write_event_to_stream(self, event: Any) -> None:
        if isinstance(event, AgentStream):
            self.reply = answer = event.response
            self.reasons_apart |= bool(event.thinking_delta)
            if self._react_input is not None:
                before, _, answer = answer.partition("Answer:")
                answer = "" if "Action:" in before else answer.lstrip()
            self._queue.put_nowait(answer[self._taken :])
            self._taken = len(answer)
        elif isinstance(event, AgentInput) and self._react_input is not None:
            self._ctx.write_event_to_stream(
                AgentInput(input=self._react_input, current_agent_name=event.current_agent_name)
            )
        else:
            self._ctx.write_event_to_stream(event)

    def close(self) -> None:
        self._queue.put_nowait(None)

    async def pieces(self) -> AsyncIterator[str]:
        while (piece := await self._queue.get()) is not None:
            yield piece
