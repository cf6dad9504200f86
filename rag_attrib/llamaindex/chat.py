"""`guard_chat_engine`. Each call runs on a copy of the engine with a gate in it, ahead of the memory."""

from __future__ import annotations

from typing import Any

from llama_index.core.chat_engine import CondensePlusContextChatEngine, CondenseQuestionChatEngine, ContextChatEngine
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.llms import ChatMessage
from llama_index.core.schema import NodeWithScore

from ..errors import SetupError
from ..guard.guard import Guard, ensure_guard
from ._private import ChatEngineParts
from .history import question_in, without_markers
from .nodes import Trail, recording
from .query import GuardedQueryEngine
from .responses import ResponseGate

_POLL_SECONDS = 0.02


def guard_chat_engine(engine: BaseChatEngine, guard: Guard | None = None) -> GuardedChatEngine:
    """A chat engine whose answers are cited or refused. It shares the engine's memory, which gets what was shown."""
    if not isinstance(engine, ContextChatEngine | CondensePlusContextChatEngine | CondenseQuestionChatEngine):
        raise SetupError(
            f"guard_chat_engine gates the context, condense_plus_context and condense_question modes, not "
            f"{type(engine).__name__}. For an agent, use guard_agent."
        )
    return GuardedChatEngine(engine, ensure_guard(guard))


class GuardedChatEngine(BaseChatEngine):
    """The verdict is in `response.metadata["rag_attrib"]`; for a stream, once it has been read."""

    def __init__(self, engine: Any, guard: Guard) -> None:
        ChatEngineParts(engine)  # raises now if one is gone
        self.engine, self.guard = engine, guard

    @property
    def chat_history(self) -> list[ChatMessage]:
        return self.engine.chat_history

    def reset(self) -> None:
        self.engine.reset()

    def chat(self, message: str, chat_history: list[ChatMessage] | None = None) -> Any:
        with recording() as trail:
            turn = _Turn(self, trail, chat_history, streams=False)
            return turn.finish(turn.engine.chat(message, turn.history))

    async def achat(self, message: str, chat_history: list[ChatMessage] | None = None) -> Any:
        with recording() as trail:
            turn = _Turn(self, trail, chat_history, streams=False)
            return turn.finish(await turn.engine.achat(message, turn.history))

    def stream_chat(self, message: str, chat_history: list[ChatMessage] | None = None) -> Any:
        with recording() as trail:
            turn = _Turn(self, trail, chat_history, streams=True)
            response = turn.finish(turn.engine.stream_chat(message, turn.history))
        # The response polls its queue without a pause, which would take a core from the scorer.
        get = response.queue.get
        response.queue.get = lambda **_: get(timeout=_POLL_SECONDS)
        return response

    async def astream_chat(self, message: str, chat_history: list[ChatMessage] | None = None) -> Any:
        with recording() as trail:
            turn = _Turn(self, trail, chat_history, streams=True)
            return turn.finish(await turn.engine.astream_chat(message, turn.history))


class _Turn:
    def __init__(
        self, owner: GuardedChatEngine, trail: Trail, history: list[ChatMessage] | None, streams: bool
    ) -> None:
        self._guard, self._trail, self._parts = owner.guard, trail, ChatEngineParts(owner.engine)
        self._gate: ResponseGate | None = None
        memory = _Unmarked(self._parts.memory)
        if isinstance(owner.engine, CondenseQuestionChatEngine):
            gated = GuardedQueryEngine(self._parts.query_engine(streams), self._guard)
            self.engine, self.history = self._parts.replaced(memory, gated), history and without_markers(history)
        else:
            self.engine, self.history = self._parts.replaced(memory, self._synthesizer), history

    def _synthesizer(self, chat_history: list[ChatMessage], streaming: bool = False) -> _Turn:
        self._inner, self._earlier = self._parts.writer(chat_history, streaming), chat_history
        return self

    def _open(self, message: str, nodes: list[NodeWithScore]) -> tuple[ResponseGate, list[NodeWithScore]]:
        self._gate = ResponseGate(self._guard, question_in(self._earlier, message))
        evidence = self._trail.originals(nodes, self._trail.responses)
        self._gate.preparation.of(evidence)
        return self._gate, evidence

    def synthesize(self, message: str, nodes: list[NodeWithScore]) -> Any:
        gate, evidence = self._open(message, nodes)
        return gate.check(gate.written_by(self._inner, self._inner.synthesize(message, nodes)), evidence)

    async def asynthesize(self, message: str, nodes: list[NodeWithScore]) -> Any:
        gate, evidence = self._open(message, nodes)
        return await gate.acheck(gate.written_by(self._inner, await self._inner.asynthesize(message, nodes)), evidence)

    def finish(self, response: Any) -> Any:
        retrieval = response.sources[0]
        if self._gate:
            response.source_nodes, response.metadata = self._gate.nodes, self._gate.metadata
            retrieval.raw_output, retrieval.content = self._gate.nodes, str(self._gate.nodes)
        else:
            response.source_nodes, response.metadata = retrieval.raw_output.source_nodes, retrieval.raw_output.metadata
        return response


class _Unmarked:
    """A memory that stores what the user was shown, and reads it back without our markers."""

    def __init__(self, memory: Any) -> None:
        self._memory = memory

    def __getattr__(self, name: str) -> Any:
        return getattr(self._memory, name)

    def get(self, *args: Any, **kwargs: Any) -> list[ChatMessage]:
        return without_markers(self._memory.get(*args, **kwargs))

    async def aget(self, *args: Any, **kwargs: Any) -> list[ChatMessage]:
        return without_markers(await self._memory.aget(*args, **kwargs))
