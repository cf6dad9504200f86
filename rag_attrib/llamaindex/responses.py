"""Turn a draft response of any kind into a checked one of the same kind."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Any

from llama_index.core.base.response.schema import AsyncStreamingResponse, PydanticResponse, Response, StreamingResponse
from llama_index.core.schema import NodeWithScore

from ..adapters.conversation import Preparation
from ..adapters.reasoning import model_key, tell
from ..adapters.tools import delivered_whole
from ..core.verdict import METADATA_KEY
from ..errors import SetupError
from ..guard.guard import Guard
from ..guard.streaming import AnswerStream
from ..runtime import off_loop
from ._private import llm_of
from .nodes import mark, own_copy, text_of


class ResponseGate:
    """For one request. Unless the policy is "trim", a stream is read and checked before it is returned."""

    def __init__(self, guard: Guard, question: str, answer_key: str | None = None) -> None:
        self.guard, self.question, self.answer_key = guard, question, answer_key
        self.preparation = Preparation(guard)
        self.nodes: list[NodeWithScore] = []
        self.metadata: dict[str, Any] = {}
        self._writers: list[tuple[Any, bytes]] = []  # each stream of tokens, and its LLM

    def written_by(self, synthesizer: Any, response: Any) -> Any:
        """Note which LLM writes a stream. A whole reply doesn't count, since a parser may have cut its reasoning."""
        if isinstance(response, StreamingResponse | AsyncStreamingResponse) and (llm := llm_of(synthesizer)):
            self._writers.append((response.response_gen, model_key(type(llm), dict(llm))))
        return response

    def check(self, response: Any, evidence: list[NodeWithScore], stop: threading.Event | None = None) -> Any:
        stream = self._open(response, evidence)
        if isinstance(response, StreamingResponse):
            pieces = self._pieces(stream, response, stop)
            return StreamingResponse(pieces if self._trims else _again(list(pieces)), self.nodes, self.metadata)
        if isinstance(response, PydanticResponse):
            return PydanticResponse(self._structured(stream, response, stop), self.nodes, self.metadata)
        if not isinstance(response, Response):
            raise SetupError(f"A {type(response).__name__} can't be gated here.")
        text = stream.close(text_of(response), stop)
        self._close(stream, response)
        return Response(text, self.nodes, self.metadata)

    async def acheck(self, response: Any, evidence: list[NodeWithScore]) -> Any:
        if not isinstance(response, AsyncStreamingResponse):
            return await off_loop(partial(self.check, response, evidence))
        stream = self._open(response, evidence)

        async def checked() -> AsyncIterator[str]:
            async for piece in stream.agate(response.async_response_gen()):
                yield piece
            self._close(stream, response)

        pieces: Any = checked() if self._trims else _async_again([piece async for piece in checked()])
        return AsyncStreamingResponse(pieces, self.nodes, self.metadata)

    @property
    def _trims(self) -> bool:
        return self.guard.on_ungrounded == "trim"

    def _open(self, response: Any, evidence: list[NodeWithScore]) -> AnswerStream:
        self.nodes += map(own_copy, evidence)
        known = {node.node_id for node in evidence}
        self.metadata |= {key: value for key, value in (response.metadata or {}).items() if key in known}
        sources = self.preparation.of(evidence)
        stream = AnswerStream(self.guard, question=self.question, sources=lambda: sources)
        stream.stand_in = "Empty Response"
        tokens = getattr(response, "response_gen", None)
        tell(stream, next((model for written, model in self._writers if written is tokens), None))
        return stream

    def _pieces(self, stream: AnswerStream, response: StreamingResponse, stop: threading.Event | None) -> Any:
        for piece in [response.response_txt] if response.response_txt is not None else response.response_gen:
            if text := stream.feed(piece):
                yield text
        rest = stream.close(stop=stop)
        self._close(stream, response)
        yield rest

    def _structured(self, stream: AnswerStream, response: PydanticResponse, stop: threading.Event | None) -> Any:
        model = response.response
        draft = getattr(model, self.answer_key or "", None)
        if model is None or self.answer_key is None or not isinstance(draft, str):
            raise SetupError("A structured response needs its text field named: guard_query_engine(answer_key=...).")
        text = stream.close(draft, stop)
        emptied = () if self._close(stream, response) else dict(model)
        return model.model_copy(update={**dict.fromkeys(emptied), self.answer_key: text})

    def _close(self, stream: AnswerStream, response: Any) -> bool:
        """Returns whether the whole draft was delivered. If not, the engine's other metadata may repeat it."""
        assert stream.verdict is not None
        whole = delivered_whole(self.guard, stream.verdict)
        if whole:
            self.metadata |= {key: value for key, value in (response.metadata or {}).items() if key != "sub_qa"}
        self.metadata[METADATA_KEY] = stream.verdict.to_dict()
        mark(self.nodes, stream.verdict)
        return whole


def _again(pieces: Iterable[str]) -> Any:
    yield from pieces


async def _async_again(pieces: Iterable[str]) -> AsyncIterator[str]:
    for piece in pieces:
        yield piece
