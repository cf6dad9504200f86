"""An agent's run: what its steps share through the context's store, and what it leaves in memory."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from llama_index.core.agent.react.types import ActionReasoningStep
from llama_index.core.agent.workflow import AgentOutput, AgentStream, AgentWorkflow, ReActAgent
from llama_index.core.llms import ChatMessage, MessageRole

from ...adapters.chat_evidence import ChatEvidence
from ...adapters.conversation import question_with_history
from ...adapters.stand_in import original
from ...adapters.watching import harmless
from ...core.verdict import METADATA_KEY
from ..evidence.recording import Recording
from ..memory import EditedMemory, noted
from ..messages import without_reasoning
from ..turn import RecordedTurn, Setup

EARLY_STOP = "early_stopping_method='generate' writes an answer that the guard can't reach. Use 'force'."
THOUGHT = "I use what the tools return."  # stands in for a ReAct thought, which often states the draft

# Keys in the context's store.
WITHHELD = "rag_attrib_withheld"  # whether some text of this turn was, which its reasoning may repeat
HANDED = "rag_attrib_handed"  # messages from before a handoff, with the reasoning that memory didn't get
_EVIDENCE = "rag_attrib_ledger"
_VERDICT = "rag_attrib_verdict"


@dataclass
class Run:
    """A view of the run that a context belongs to. `agent` is the one whose turn it is."""

    setup: Setup
    agent: Any
    ctx: Any
    memory: Any
    evidence: ChatEvidence

    @classmethod
    async def of(cls, agent: Any, ctx: Any) -> Run:
        if isinstance(agent, AgentWorkflow):
            agent = agent.agents[await ctx.store.get("current_agent_name")]
        ctx = original(ctx)
        memory, saved = await ctx.store.get("memory"), await ctx.store.get(_EVIDENCE, default=None)
        return cls(agent.rag_attrib, agent, ctx, memory, ChatEvidence.of(memory, saved))

    @property
    def steps_key(self) -> str:
        """Where the store has this turn's steps, until they go to memory."""
        return getattr(self.agent, "reasoning_key", None) or getattr(self.agent, "scratchpad_key", "scratchpad")

    async def save(self) -> None:
        await self.ctx.store.set(_EVIDENCE, self.evidence.to_dict())

    async def turn(self, recording: Recording | None = None) -> RecordedTurn:
        turn = RecordedTurn(self.setup, question_with_history(self.evidence.asked), self.memory, recording)
        await self.give_evidence(turn)
        return turn

    async def give_evidence(self, turn: RecordedTurn) -> None:
        context = self.agent.formatter.context if isinstance(self.agent, ReActAgent) else ""
        turn.standing, turn.fallback_llm = [context or self.agent.system_prompt or ""], self.agent.llm
        turn.earlier, turn.current = self.evidence.earlier, list(self.evidence.current)
        with harmless(turn.guard):
            turn.current += await self.setup.given(self.ctx)

    def emit(self, shown: str, text: str) -> str:
        """Stream checked `text`, which follows what was `shown`. Returns both."""
        if text and self.setup.guard.gates:
            event = AgentStream(delta=text, response=shown + text, current_agent_name=self.agent.name)
            self.ctx.write_event_to_stream(event)
        return shown + text

    async def answered(self, turn: RecordedTurn) -> None:
        if turn.verdict is None:
            return
        await self.ctx.store.set(_VERDICT, turn.record)
        if turn.guard.gates:
            self.evidence.cite(turn.verdict, turn.sources())
        if not turn.whole:
            await self.ctx.store.set(WITHHELD, True)

    async def finish(self, output: AgentOutput, finalize: Callable[..., Awaitable[AgentOutput]]) -> AgentOutput:
        """Let the agent write its memory: after the answer, or with no verdict at a handoff."""
        store = self.ctx.store
        if verdict := await store.get(_VERDICT, default=None):
            await store.set(_VERDICT, None)
        if not self.setup.guard.gates:
            output = await finalize(self.ctx, output, self.memory)
            output.response = with_verdict(output.response, verdict)
            return output

        steps = await store.get(self.steps_key, default=[])
        handed = [] if verdict else [*await store.get(HANDED, default=[]), *filter(_is_reply, steps)]
        await store.set(HANDED, handed)
        all_passed = bool(verdict) and not await store.get(WITHHELD, default=False)
        kept = [step if all_passed and _is_reply(step) else without_thoughts(step) for step in steps]
        await store.set(self.steps_key, kept)

        def write(messages: list[ChatMessage]) -> list[ChatMessage]:
            if not verdict:
                return messages
            return [*messages[:-1], noted(messages[-1], verdict, self.evidence.note(), self.memory)]

        blank = output.model_copy(update={"response": ChatMessage("")})  # ReAct would cut the text at any "Answer:"
        await finalize(self.ctx, blank, EditedMemory(self.memory, write=write))
        output.response = with_verdict(output.response, verdict)
        return output.model_copy()  # the stream has the original, which must not get an unchecked structure


def with_verdict(message: ChatMessage, verdict: Mapping[str, Any] | None) -> ChatMessage:
    if not verdict:
        return message
    return message.model_copy(update={"additional_kwargs": {**message.additional_kwargs, METADATA_KEY: verdict}})


def _is_reply(step: Any) -> bool:
    return isinstance(step, ChatMessage) and step.role == MessageRole.ASSISTANT


def without_thoughts(step: Any) -> Any:
    if isinstance(step, ActionReasoningStep):
        return step.model_copy(update={"thought": THOUGHT})
    return without_reasoning(step) if _is_reply(step) else step
