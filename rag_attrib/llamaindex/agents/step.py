"""One call of an agent's LLM, which ends in tool calls or in the answer."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from llama_index.core.agent.react.types import ResponseReasoningStep
from llama_index.core.agent.workflow import AgentOutput, ReActAgent
from llama_index.core.llms import ChatMessage, MessageRole
from llama_index.core.tools import QueryEngineTool

from ...adapters.reasoning import model_key, note_reply, tell
from ...adapters.tools import checked_prose
from ...adapters.watching import harmless
from ...cite.markers import strip_markers
from ...errors import SetupError
from ...runtime import off_loop
from ..blocks import text_alone, text_in, usage_in, with_text, without_reasoning
from ..evidence.ledger import from_history
from ..evidence.trail import recording
from ..history import for_llm, question_in
from ..turn import Turn
from .held import HeldContext, emit
from .run import EARLY_STOP, HANDED, THOUGHT, WITHHELD, Run, with_verdict


class Step:
    def __init__(self, run: Run, llm_input: list[ChatMessage], tools: Sequence[Any]) -> None:
        self._run, self._input, self._tools, self._store = run, llm_input, tools, run.ctx.store
        self._guard, self._reacts = run.setup.guard, isinstance(run.agent, ReActAgent)
        self._turn = Turn(run.setup, question_in(llm_input), run.memory)
        self._held = HeldContext(run.ctx, self._guard.gates, llm_input if self._reacts else None)
        self._shown, self._opened = "", False

    async def take(self, take_step: Callable[..., Awaitable[AgentOutput]]) -> AgentOutput:
        if self._guard.gates or not self._run.agent.streaming:
            await self._open()
        llm_input = for_llm(await self._with_reasoning(), self._guard.gates)
        releasing = asyncio.create_task(self._release())
        try:
            with recording(self._turn.trail):
                output = await take_step(self._held, llm_input)
            self._held.close()
            with harmless(self._guard):
                await releasing
        finally:
            releasing.cancel()
        with harmless(self._guard):
            await self._open()
            note_reply(self._turn.stream, self._held.reply)
            self._run.ledger.add(self._turn.trail.searched)
            output = await (self._gated(output) if self._guard.gates else self._watched(output))
            await self._run.save()
        self._turn.free()
        return output

    async def _open(self) -> None:
        """Find the evidence. Where tokens go out live, that waits until the first one has."""
        if self._opened:
            return
        self._opened = True
        with harmless(self._guard):
            if not await self._store.get("num_iterations", default=0):
                await self._begin_turn()
            await self._run.give_evidence(self._turn)
            self._turn.read_ahead(self._run.agent.streaming)

    async def _begin_turn(self) -> None:
        run, messages = self._run, self._input
        at = max((n for n, message in enumerate(messages) if message.role == MessageRole.USER), default=0)
        written = [tool.metadata.get_name() for tool in self._tools if isinstance(tool, QueryEngineTool)]
        restored = from_history(messages[:at], run.setup.tools, written)
        run.ledger = run.ledger.next_turn(run.memory, messages[:at], await self._store.get("user_msg_str"), restored)
        run.ledger.add(from_history(messages[at:], run.setup.tools, written))
        if self._guard.gates:
            await self._store.set(WITHHELD, False)
            if await self._store.get("early_stopping_method", default=None) == "generate":
                raise SetupError(EARLY_STOP)

    async def _with_reasoning(self) -> list[ChatMessage]:
        """Until the turn ends, a provider needs the reasoning that led to each tool call."""
        handed = await self._store.get(HANDED, default=[])
        return [next((h for h in handed if without_reasoning(h).blocks == m.blocks), m) for m in self._input]

    async def _release(self) -> None:
        llm = self._run.agent.llm
        model = None
        async for piece in self._held.pieces():
            await self._open()
            model = model or model_key(type(llm), dict(llm))
            tell(self._turn.stream, model, self._held.reasons_apart)
            text = await self._turn.afeed(piece)
            if self._guard.gates:
                self._emit(text)

    def _emit(self, text: str) -> None:
        self._shown = emit(self._run.ctx, self._run.agent.name, self._shown, text)

    async def _draft(self, output: AgentOutput) -> str:
        return (await self._store.get(self._run.steps_key))[-1].response if self._reacts else text_in(output.response)

    async def _watched(self, output: AgentOutput) -> AgentOutput:
        if not (output.tool_calls or output.retry_messages):
            await self._turn.aclose(await self._draft(output))
            await self._run.answered(self._turn)
            output.response = with_verdict(output.response, self._turn.record)
        return output

    async def _gated(self, output: AgentOutput) -> AgentOutput:
        message, name = ChatMessage("", role=MessageRole.ASSISTANT), self._run.agent.name
        if output.retry_messages:  # a reply that ReAct could not parse
            retry = [ChatMessage("(unreadable reply)", role=MessageRole.ASSISTANT), *output.retry_messages[1:]]
            return AgentOutput(response=message, current_agent_name=name, retry_messages=retry)
        if not output.tool_calls:
            return await self._answer(output)
        if not self._reacts:
            message = without_reasoning(await self._prose(output.response))
        return AgentOutput(
            response=message, tool_calls=output.tool_calls, current_agent_name=name, raw=usage_in(output.raw)
        )

    async def _prose(self, message: ChatMessage) -> ChatMessage:
        """What the LLM says beside its tool calls, as far as that passes."""
        turn, key, draft = self._turn, self._run.steps_key, text_in(message)
        steps = await self._store.get(key)
        text = await off_loop(partial(checked_prose, self._guard, turn.question, draft, turn.sources()))
        if strip_markers(text).strip() != draft.strip():
            await self._store.set(WITHHELD, True)
        self._emit(text[len(self._shown) :])
        await self._store.set(key, [*steps[:-1], message := with_text(message, text)])
        return message

    async def _answer(self, output: AgentOutput) -> AgentOutput:
        turn, key, draft = self._turn, self._run.steps_key, await self._draft(output)
        steps = await self._store.get(key)
        for emptied in (key, HANDED):  # the policy may raise, and the context outlives the run
            await self._store.set(emptied, [])
        if self._reacts:  # its own prompt would ask for a thought again
            turn.trail.prompt = [ChatMessage(turn.standing[0], role=MessageRole.SYSTEM)]
        self._emit(await turn.aclose(draft))
        assert turn.verdict is not None
        await self._run.answered(turn)
        text, message, raw = turn.verdict.text, output.response, output.raw
        if self._reacts or await self._store.get(WITHHELD, default=False):
            message, raw = text_alone(text, message, raw, turn.writer.replies if turn.writer else [])
        else:
            message = with_text(message, text)
        last = ResponseReasoningStep(thought=THOUGHT, response=text) if self._reacts else message
        await self._store.set(key, [*steps[:-1], last])
        return AgentOutput(
            response=with_verdict(message, turn.record), raw=raw, current_agent_name=self._run.agent.name
        )
