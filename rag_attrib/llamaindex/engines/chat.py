"""`guard_chat_engine`. Each call runs on a copy of the engine with a gate in it, ahead of the memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from llama_index.core.chat_engine import CondensePlusContextChatEngine, CondenseQuestionChatEngine, ContextChatEngine
from llama_index.core.chat_engine.types import BaseChatEngine, StreamingAgentChatResponse
from llama_index.core.llms import LLM, ChatMessage, MessageRole
from llama_index.core.schema import NodeWithScore

from ...adapters.watching import harmless
from ...core.verdict import METADATA_KEY, Verdict
from ...errors import SetupError
from ...guard.guard import Guard, ensure_guard
from .._private import ChatEngineParts
from ..evidence.ledger import Ledger, from_history
from ..evidence.prompts import fixed_lines, system_text
from ..evidence.trail import recording
from ..history import EditedMemory, exempt_notes, for_llm, noted, question_in
from ..responses import ResponseGate
from ..turn import Setup, Turn

_POLL_SECONDS = 0.02

History = list[ChatMessage] | None


def guard_chat_engine(
    engine: BaseChatEngine,
    guard: Guard | None = None,
    *,
    repair_with: LLM | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> GuardedChatEngine:
    """A chat engine whose answers are cited or refused. It shares the engine's memory, which gets what was shown.

    `repair_with` and `metadata` are as for `guard_query_engine`.
    """
    if not isinstance(engine, BaseChatEngine):
        raise SetupError(f"guard_chat_engine needs a chat engine, not {type(engine).__name__}. Try guard_agent.")
    return GuardedChatEngine(engine, Setup(ensure_guard(guard), repair_with, metadata))


class GuardedChatEngine(BaseChatEngine):
    """The verdict is in `response.metadata["rag_attrib"]`; for a stream, once it has been read."""

    def __init__(self, engine: Any, setup: Setup) -> None:
        self.engine, self.guard, self._setup = engine, setup.guard, setup
        self._parts()  # raises now if it can't be gated

    @property
    def chat_history(self) -> list[ChatMessage]:
        return self.engine.chat_history

    def reset(self) -> None:
        self.engine.reset()

    def chat(self, message: str, chat_history: History = None, **options: Any) -> Any:
        call = self._call(message, chat_history, streams=False)
        with recording(call.turn.trail):
            return call.finish(call.engine.chat(message, call.history, **options))

    async def achat(self, message: str, chat_history: History = None, **options: Any) -> Any:
        call = self._call(message, chat_history, streams=False)
        with recording(call.turn.trail):
            return await call.afinish(await call.engine.achat(message, call.history, **options))

    def stream_chat(self, message: str, chat_history: History = None, **options: Any) -> Any:
        call = self._call(message, chat_history, streams=True)
        with recording(call.turn.trail):
            response = call.finish(call.engine.stream_chat(message, call.history, **options))
        if isinstance(call, _GatedCall) and self.guard.on_ungrounded != "shadow":
            # The response polls its queue without a pause, which would take a core from the scorer.
            get = response.queue.get
            response.queue.get = lambda **_: get(timeout=_POLL_SECONDS)
        return response

    async def astream_chat(self, message: str, chat_history: History = None, **options: Any) -> Any:
        call = self._call(message, chat_history, streams=True)
        with recording(call.turn.trail):
            return call.finish(await call.engine.astream_chat(message, call.history, **options))

    def _call(self, message: str, history: History, streams: bool) -> _GatedCall | _WatchedCall:
        if parts := self._parts():
            return _GatedCall(self._setup, parts, message, history, streams)
        return _WatchedCall(self._setup, self.engine, message, history)

    def _parts(self) -> ChatEngineParts | None:
        try:
            if isinstance(self.engine, ContextChatEngine | CondensePlusContextChatEngine | CondenseQuestionChatEngine):
                return ChatEngineParts(self.engine)
            raise SetupError(
                f"guard_chat_engine gates the context, condense_plus_context and condense_question modes, not "
                f"{type(self.engine).__name__}. For an agent, use guard_agent."
            )
        except SetupError:
            if self.guard.gates:
                raise
            return None


class _GatedCall:
    """One call of a copy of the engine, in which this object stands in for the synthesizer or the query engine."""

    def __init__(self, setup: Setup, parts: ChatEngineParts, message: str, history: History, streams: bool) -> None:
        self.turn = Turn(setup, message, parts.memory)
        self._gate, self._parts, self._message = ResponseGate(self.turn), parts, message
        self._ledger = Ledger()
        self.turn.standing = ["\n".join(fixed_lines(text)) for text in system_text(parts.prefix[1:])]
        exempt_notes(parts.memory)
        memory = EditedMemory(parts.memory, self._read, self._write)
        if not parts.queries:
            self.engine, self.history = parts.replaced(memory, self._synthesizer), history
        else:
            self._writer = parts.query_engine(streams)
            self.engine, self.history = parts.replaced(memory, self), history and self._read(history)

    def _read(self, history: list[ChatMessage]) -> list[ChatMessage]:
        turn, memory = self.turn, self._parts.memory
        with harmless(turn.guard):
            self._ledger = Ledger.of(memory).next_turn(memory, history, self._message, from_history(history))
            turn.question, turn.earlier = question_in(history, self._message), self._ledger.earlier
        return for_llm(history, turn.guard.gates)

    def _write(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        if messages[-1].role != MessageRole.ASSISTANT:
            return messages
        with harmless(self.turn.guard):
            self._ledger.add([*self.turn.current, *self.turn.trail.searched])
        if not (self.turn.verdict and self.turn.guard.gates):
            return messages
        self._ledger.cite(self.turn.verdict, self.turn.sources())
        return [noted(messages[-1], self.turn.verdict.to_dict(), self._ledger.note(), self._parts.memory)]

    def _synthesizer(self, chat_history: list[ChatMessage], streaming: bool = False) -> _GatedCall:
        self._writer = self._parts.writer(chat_history, streaming)
        return self

    def synthesize(self, message: str, nodes: list[NodeWithScore]) -> Any:
        return self._kept(self._gate.check(self._writer.synthesize(message, nodes)))

    async def asynthesize(self, message: str, nodes: list[NodeWithScore]) -> Any:
        return self._kept(await self._gate.acheck(await self._writer.asynthesize(message, nodes)))

    def query(self, question: str) -> Any:
        return self._kept(self._gate.check(self._writer.query(question)))

    async def aquery(self, question: str) -> Any:
        return self._kept(await self._gate.acheck(await self._writer.aquery(question)))

    def _kept(self, response: Any) -> Any:
        self._response = response
        return response

    def finish(self, response: Any) -> Any:
        guard, retrieval = self.turn.guard, response.sources[0]
        if guard.on_ungrounded != "shadow":
            response.source_nodes, response.metadata = self._response.source_nodes, self._response.metadata
        if guard.gates and isinstance(retrieval.raw_output, list):
            retrieval.raw_output, retrieval.content = response.source_nodes, str(response.source_nodes)
        return response

    async def afinish(self, response: Any) -> Any:
        return self.finish(response)


class _WatchedCall:
    """One call of an engine that can't be gated, under a policy that only watches."""

    def __init__(self, setup: Setup, engine: Any, message: str, history: History) -> None:
        self.turn, self.engine, self.history = Turn(setup, question_in(history or [], message)), engine, history

    def finish(self, response: Any) -> Any:
        with harmless(self.turn.guard):
            self._open(response)
            if type(response) is StreamingAgentChatResponse:
                response.__class__, vars(response)["relay"] = _WatchedStream, (self.turn.relay, self.turn.arelay)
            elif not isinstance(response, StreamingAgentChatResponse):
                self.turn.close(str(response))
        return response

    async def afinish(self, response: Any) -> Any:
        with harmless(self.turn.guard):
            self._open(response)
            await self.turn.aclose(str(response))
        return response

    def _open(self, response: Any) -> None:
        def show(verdict: Verdict) -> None:
            response.metadata = {**(getattr(response, "metadata", None) or {}), METADATA_KEY: verdict.to_dict()}

        self.turn.current = self.turn.trail.nodes_of(response) or self.turn.trail.found()
        self.turn.listeners.append(show)


class _WatchedStream(StreamingAgentChatResponse):
    relay: tuple[Any, Any]

    @property
    def response_gen(self) -> Any:
        return self.relay[0](super().response_gen)

    def async_response_gen(self) -> Any:
        return self.relay[1](super().async_response_gen())
