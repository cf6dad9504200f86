"""One call of an agent's LLM. Its events, and what it would save for the next call, are kept here until checked."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from llama_index.core.agent.react.types import ResponseReasoningStep
from llama_index.core.agent.workflow import AgentInput, AgentOutput, AgentStream, ReActAgent
from llama_index.core.llms import ChatMessage, MessageRole
from llama_index.core.tools import QueryEngineTool

from ...adapters.reasoning import model_key, note_reply, tell
from ...adapters.stand_in import StandIn
from ...adapters.tools import checked_prose
from ...adapters.usage import usage_in
from ...adapters.watching import harmless
from ...errors import SetupError
from ...runtime import off_loop
from ..evidence.history import from_history
from ..evidence.recording import recorded_in
from ..memory import for_llm, question_in, user_turns
from ..messages import text_alone, text_in, with_text, without_reasoning
from ..turn import RecordedTurn
from .run import EARLY_STOP, HANDED, THOUGHT, WITHHELD, Run, with_verdict, without_thoughts

_AGAIN = "That could not be read. Reply in the format that you were given: a Thought, and then an Action or an Answer."


class Step:
    def __init__(self, run: Run, llm_input: list[ChatMessage], tools: Sequence[Any]) -> None:
        self._run, self._input, self._tools, self._store = run, llm_input, tools, run.ctx.store
        self._guard, self._reacts = run.setup.guard, isinstance(run.agent, ReActAgent)
        self._turn = RecordedTurn(run.setup, question_in(llm_input), run.memory)
        self._events: asyncio.Queue[AgentStream | None] = asyncio.Queue()
        self._steps: list[Any] = []  # of the agent's turn so far, this one included
        self._shown, self._opened = "", False

    async def take(self, take_step: Callable[..., Awaitable[AgentOutput]]) -> AgentOutput:
        gates, key = self._guard.gates, self._run.steps_key
        if gates or not self._run.agent.streaming:
            await self._open()
        # Until the turn ends, a provider needs the reasoning that led to each tool call.
        handed, self._steps = await self._store.get(HANDED, default=[]), list(await self._store.get(key, default=[]))
        llm_input = [next((h for h in handed if without_reasoning(h).blocks == m.blocks), m) for m in self._input]
        store = StandIn(self._store, get=self._get, set=self._set) if gates else self._store
        reading = asyncio.create_task(self._read())
        try:
            with recorded_in(self._turn.recording):
                ctx = StandIn(self._run.ctx, store=store, write_event_to_stream=self._write)
                output = await take_step(ctx, for_llm(llm_input, self._guard))
            self._events.put_nowait(None)
            with harmless(self._guard):
                await reading
                await self._open()
                self._run.evidence.add(self._turn.recording.searched)
                output = await (self._gated(output) if gates else self._watched(output))
                await self._run.save()
        finally:
            reading.cancel()
            self._turn.free()
        if gates:
            await self._store.set(key, self._steps)
        return output

    async def _get(self, path: str, *args: Any, **kwargs: Any) -> Any:
        return self._steps if path == self._run.steps_key else await self._store.get(path, *args, **kwargs)

    async def _set(self, path: str, value: Any) -> None:
        if path == self._run.steps_key:
            self._steps = value
        else:
            await self._store.set(path, value)

    def _write(self, event: Any) -> None:
        if self._guard.gates and isinstance(event, AgentInput):  # ReAct's own input has its thoughts in it
            shown = map(without_thoughts, self._input if self._reacts else event.input)
            event = AgentInput(input=list(shown), current_agent_name=event.current_agent_name)
        if isinstance(event, AgentStream):
            self._events.put_nowait(event)
        if not (self._guard.gates and isinstance(event, AgentStream)):
            self._run.ctx.write_event_to_stream(event)

    async def _read(self) -> None:
        """Only `delta` means the same with every provider. `response` lags with some, and restarts with others."""
        turn, llm, model, reply, reasons_apart = self._turn, self._run.agent.llm, None, "", False
        while event := await self._events.get():
            reply, reasons_apart = reply + event.delta, reasons_apart or bool(event.thinking_delta)
            before, _, after = reply.partition("Answer:")
            answer = reply if not self._reacts else "" if "Action:" in before else after.lstrip()
            if piece := answer[len(turn.draft) :]:
                await self._open()
                tell(turn.stream, model := model or model_key(type(llm), dict(llm)), reasons_apart)
                self._shown = self._run.emit(self._shown, await turn.afeed(piece))
        note_reply(turn.stream, reply)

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
        run, messages, question = self._run, self._input, await self._store.get("user_msg_str")
        at = max((n for n, message in enumerate(messages) if message.role == MessageRole.USER), default=0)
        written = [tool.metadata.get_name() for tool in self._tools if isinstance(tool, QueryEngineTool)]
        restored = from_history(messages[:at], run.setup.tools, written)
        run.evidence = run.evidence.next_turn(run.memory, user_turns(messages[:at]), question, restored)
        run.evidence.add(from_history(messages[at:], run.setup.tools, written))
        if self._guard.gates:
            await self._store.set(WITHHELD, False)
            if await self._store.get("early_stopping_method", default=None) == "generate":
                raise SetupError(EARLY_STOP)

    def _draft(self, output: AgentOutput) -> str:
        return self._steps[-1].response if self._reacts else text_in(output.response)

    async def _watched(self, output: AgentOutput) -> AgentOutput:
        if not (output.tool_calls or output.retry_messages):
            self._steps = await self._store.get(self._run.steps_key, default=[])
            await self._turn.aclose(self._draft(output))
            await self._run.answered(self._turn)
            output.response = with_verdict(output.response, self._turn.record)
        return output

    async def _gated(self, output: AgentOutput) -> AgentOutput:
        message, made = ChatMessage("", role="assistant"), partial(AgentOutput, current_agent_name=self._run.agent.name)
        if output.retry_messages:  # they hold a reply that ReAct could not parse, and an error that quotes it
            retry = [ChatMessage("(unreadable reply)", role="assistant"), ChatMessage(_AGAIN)]
            return made(response=message, retry_messages=retry)
        if output.tool_calls:
            message = message if self._reacts else without_reasoning(await self._prose(output.response))
            return made(response=message, tool_calls=output.tool_calls, raw=usage_in(output.raw))
        message, raw = await self._answer(output)
        return made(response=with_verdict(message, self._turn.record), raw=raw)

    async def _prose(self, message: ChatMessage) -> ChatMessage:
        """What the LLM says beside its tool calls, as far as that passes."""
        turn, draft = self._turn, text_in(message)
        text = await off_loop(partial(checked_prose, self._guard, turn.question, draft, turn.sources()))
        if self._guard.unmarked(text).strip() != draft.strip() or self._guard.mark in text:
            await self._store.set(WITHHELD, True)
        self._run.emit(self._shown, text[len(self._shown) :])
        self._steps[-1] = with_text(message, text)
        return self._steps[-1]

    async def _answer(self, output: AgentOutput) -> tuple[ChatMessage, Any]:
        turn = self._turn
        for emptied in (self._run.steps_key, HANDED):  # the policy may raise, and the context outlives the run
            await self._store.set(emptied, [])
        if self._reacts:  # its own prompt would ask for a thought again
            turn.recording.prompt = [ChatMessage(turn.standing[0], role=MessageRole.SYSTEM)]
        self._run.emit(self._shown, await turn.aclose(self._draft(output)))
        assert turn.verdict is not None
        await self._run.answered(turn)
        text, message, raw = turn.verdict.text, with_text(output.response, turn.verdict.text), output.raw
        if self._reacts or await self._store.get(WITHHELD, default=False):
            message, raw = text_alone(text, message, raw, turn.writer.replies if turn.writer else [])
        self._steps[-1] = ResponseReasoningStep(thought=THOUGHT, response=text) if self._reacts else message
        return message, raw
