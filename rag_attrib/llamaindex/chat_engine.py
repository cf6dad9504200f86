"""`guard_chat_engine`. Each call runs on a copy of the engine with a gate in it, ahead of the memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from llama_index.core.chat_engine import CondensePlusContextChatEngine, CondenseQuestionChatEngine, ContextChatEngine
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.llms import LLM, ChatMessage, MessageRole

from ..adapters.chat_evidence import ChatEvidence
from ..adapters.stand_in import StandIn
from ..adapters.watching import defers, harmless
from ..errors import SetupError
from ..guard.guard import Guard, ensure_guard
from ._private import ChatEngineParts
from .evidence.history import from_history
from .evidence.prompts import own_lines, system_text
from .evidence.recording import recorded_in
from .memory import EditedMemory, for_llm, noted, question_in, user_turns
from .responses import ResponseGate
from .turn import RecordedTurn, Setup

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
        _parts_of(engine, self.guard)  # raises now if it can't be gated

    @property
    def chat_history(self) -> list[ChatMessage]:
        return self.engine.chat_history

    def reset(self) -> None:
        self.engine.reset()

    def chat(self, message: str, chat_history: History = None, **options: Any) -> Any:
        call = _Call(self._setup, self.engine, message, chat_history, streams=False)
        with recorded_in(call.turn.recording):
            return call.finish(call.engine.chat(message, call.history, **options))

    async def achat(self, message: str, chat_history: History = None, **options: Any) -> Any:
        call = _Call(self._setup, self.engine, message, chat_history, streams=False)
        with recorded_in(call.turn.recording):
            return await call.afinish(await call.engine.achat(message, call.history, **options))

    def stream_chat(self, message: str, chat_history: History = None, **options: Any) -> Any:
        call = _Call(self._setup, self.engine, message, chat_history, streams=True)
        with recorded_in(call.turn.recording):
            return call.finish(call.engine.stream_chat(message, call.history, **options))

    async def astream_chat(self, message: str, chat_history: History = None, **options: Any) -> Any:
        call = _Call(self._setup, self.engine, message, chat_history, streams=True)
        with recorded_in(call.turn.recording):
            return await call.afinish(await call.engine.astream_chat(message, call.history, **options))


def _parts_of(engine: Any, guard: Guard) -> ChatEngineParts | None:
    """None for an engine that can only be watched from outside."""
    try:
        if isinstance(engine, ContextChatEngine | CondensePlusContextChatEngine | CondenseQuestionChatEngine):
            return ChatEngineParts(engine)
        raise SetupError(
            f"guard_chat_engine gates the context, condense_plus_context and condense_question modes, not "
            f"{type(engine).__name__}. For an agent, use guard_agent."
        )
    except SetupError:
        if guard.gates:
            raise
        return None


class _Call:
    """One call of a copy of the engine, in which this object stands in for the synthesizer or the query engine."""

    def __init__(self, setup: Setup, engine: Any, message: str, history: History, streams: bool) -> None:
        self.engine, self.history, self._message, parts = engine, history, message, _parts_of(engine, setup.guard)
        self._memory, self._evidence = parts and parts.memory, ChatEvidence()
        self.turn = RecordedTurn(setup, question_in(history or [], message), self._memory)
        self._gate = ResponseGate(self.turn)
        self._checked: Any = None
        if parts:
            self.turn.standing = ["\n".join(own_lines(text)) for text in system_text(parts.prefix[1:])]
            self._writer = parts.query_engine(streams) if parts.queries else parts.writer
            self.history = self._read(history) if history and parts.queries else history
            memory = EditedMemory(parts.memory, self._read, self._write)
            self.engine = parts.replaced(memory, self if parts.queries else self._synthesizer)

    def _read(self, history: list[ChatMessage]) -> list[ChatMessage]:
        turn, memory = self.turn, self._memory
        with harmless(turn.guard):
            before = ChatEvidence.of(memory)
            self._evidence = before.next_turn(memory, user_turns(history), self._message, from_history(history))
            turn.question, turn.earlier = question_in(history, self._message), self._evidence.earlier
        return for_llm(history, turn.guard)

    def _write(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        turn = self.turn
        if messages[-1].role != MessageRole.ASSISTANT:
            return messages
        if self._checked is None and turn.guard.gates:
            return []  # `finish` will raise
        with harmless(turn.guard):
            self._evidence.add([*turn.current, *turn.recording.searched])
        if not (turn.verdict and turn.guard.gates):
            return messages
        self._evidence.cite(turn.verdict, turn.sources())
        return [noted(messages[-1], turn.verdict.to_dict(), self._evidence.note(), self._memory)]

    def _synthesizer(self, chat_history: list[ChatMessage], streaming: bool = False) -> _Call:
        self._writer = self._writer(chat_history, streaming)
        return self

    def synthesize(self, *request: Any) -> Any:
        return self._kept(self._gate.check(self._writer.synthesize(*request)))

    async def asynthesize(self, *request: Any) -> Any:
        return self._kept(await self._gate.acheck(await self._writer.asynthesize(*request)))

    def query(self, question: str) -> Any:
        return self._kept(self._gate.check(self._writer.query(question)))

    async def aquery(self, question: str) -> Any:
        return self._kept(await self._gate.acheck(await self._writer.aquery(question)))

    def _kept(self, response: Any) -> Any:
        self._checked = response
        return response

    def finish(self, response: Any) -> Any:
        guard = self.turn.guard
        if self._checked is None:
            if guard.gates:
                raise SetupError("This chat engine wrote its answer past its synthesizer, where the gate stands.")
            return self._gate.check(response)
        if defers(guard):
            return response
        response.source_nodes, response.metadata = self._checked.source_nodes, self._checked.metadata
        if guard.gates and isinstance((retrieval := response.sources[0]).raw_output, list):
            retrieval.raw_output, retrieval.content = response.source_nodes, str(response.source_nodes)
        if queue := getattr(response, "queue", None):  # it is polled without a pause, which would starve the scorer
            response.queue = StandIn(queue, get=lambda **_: queue.get(timeout=_POLL_SECONDS))
        return response

    async def afinish(self, response: Any) -> Any:
        watched = self._checked is None and not self.turn.guard.gates
        return await self._gate.acheck(response) if watched else self.finish(response)
