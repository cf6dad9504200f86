"""Turn a draft response or stream of any kind into a checked one of the same kind."""

from __future__ import annotations

import threading
from functools import partial
from typing import Any

from llama_index.core.base.response.schema import AsyncStreamingResponse, PydanticResponse, Response, StreamingResponse
from llama_index.core.chat_engine.types import StreamingAgentChatResponse
from llama_index.core.llms import ChatMessage, ChatResponse, CompletionResponse, MessageRole
from llama_index.core.schema import NodeWithScore

from ..adapters.reasoning import model_key, tell
from ..adapters.streams import Relay
from ..adapters.structure_checks import checked_field
from ..adapters.watching import defers, harmless
from ..core.verdict import METADATA_KEY, Verdict
from ..errors import SetupError
from ..runtime import off_loop
from ._private import llm_of, streams
from .evidence.nodes import mark, own_copy, text_of, without_sub_answers
from .evidence.recording import recorded_in
from .turn import RecordedTurn


class ResponseGate(Relay):
    """For one request. An engine that `answers_first` writes sub-answers, whose nodes are not all the evidence."""

    turn: RecordedTurn

    def __init__(self, turn: RecordedTurn, answers_first: bool = False) -> None:
        super().__init__(turn)
        self._answers_first, turn.recording.on_synthesis = answers_first, self._read_ahead
        self.nodes: list[NodeWithScore] = []
        self.metadata: dict[str, Any] = {}
        self._chunk: Any = ""  # the draft's last, which those that we make are like
        self._text = ""

    def _read_ahead(self, synthesizer: Any, nodes: list[NodeWithScore], more: list[NodeWithScore]) -> None:
        if more or not self._answers_first:
            self.turn.current = self.turn.recording.originals([*nodes, *more])
            self.turn.read_ahead(streams(synthesizer))

    def check(self, response: Any, stop: threading.Event | None = None) -> Any:
        if not self.guard.gates:
            return self._watched(response, stop)
        if not isinstance(response, Response | StreamingResponse | PydanticResponse):
            raise SetupError(f"A {type(response).__name__} can't be gated here.")
        self._open(response)
        if isinstance(response, StreamingResponse):
            read = response.response_txt
            pieces = self.stream(response.response_gen if read is None else [read], stop)
            return StreamingResponse(pieces, self.nodes, self.metadata)
        if isinstance(response, PydanticResponse):
            checked = checked_field(self.turn, response.response, self.turn.setup.answer_key, stop)
            return PydanticResponse(checked, self.nodes, self.metadata)
        return Response(self.turn.close(text_of(response), stop), self.nodes, self.metadata)

    async def acheck(self, response: Any) -> Any:
        if defers(self.guard):
            return self._watched(response)
        if not (isinstance(response, AsyncStreamingResponse) and self.guard.gates):
            return await off_loop(partial(self.check, response))
        self._open(response)
        return AsyncStreamingResponse(await self.astream(response.async_response_gen()), self.nodes, self.metadata)

    def reading(self) -> Any:
        return recorded_in(self.turn.recording)  # a synthesizer calls its LLM only once the stream is read

    def text_of(self, chunk: Any) -> str:
        if self.guard.gates and not isinstance(chunk, str | ChatResponse | CompletionResponse):
            raise SetupError(f"A stream of {type(chunk).__name__} can't be gated. Yield the text of each piece.")
        self._chunk = chunk
        return getattr(chunk, "delta", chunk) or ""

    def chunk_of(self, text: str) -> Any:
        self._text += text
        if isinstance(self._chunk, ChatResponse):
            return ChatResponse(message=ChatMessage(self._text, role=MessageRole.ASSISTANT), delta=text)
        return text if isinstance(self._chunk, str) else CompletionResponse(text=self._text, delta=text)

    def _watched(self, response: Any, stop: threading.Event | None = None) -> Any:
        """The app's own response. Unless the check comes later, it gets the verdict, and marked copies of its nodes."""
        with harmless(self.guard):
            self._open(response)
            if not defers(self.guard):
                copies = dict(zip(map(id, self.turn.current), self.nodes, strict=False))
                response.source_nodes = [copies.get(id(node), node) for node in response.source_nodes]
                response.metadata = self.metadata = dict(getattr(response, "metadata", None) or {})
            if isinstance(response, StreamingAgentChatResponse):
                return _WatchedChatStream(response, self)
            if isinstance(response, StreamingResponse | AsyncStreamingResponse) and response.response_txt is None:
                relay: Any = self.stream if isinstance(response, StreamingResponse) else self.arelayed
                response.response_gen = relay(response.response_gen)
            else:
                field = getattr(getattr(response, "response", None), self.turn.setup.answer_key or "", None)
                self.turn.close(field if isinstance(field, str) else text_of(response), stop)
        return response

    def _open(self, response: Any) -> None:
        turn, recording, own = self.turn, self.turn.recording, getattr(response, "metadata", None) or {}
        recording.on_synthesis = None
        found = recording.originals(response.source_nodes, response) or recording.found()  # a custom engine has none
        nodes = [item for item in found if isinstance(item, NodeWithScore)]
        turn.current = [*nodes, *(item for item in found if not isinstance(item, NodeWithScore))]
        if defers(self.guard):
            return
        self.nodes += map(own_copy, nodes)
        known = {node.node_id for node in self.nodes}
        self.metadata |= {key: value for key, value in own.items() if key in known}
        turn.listeners.append(partial(self._close, own))
        # Only a stream tells how its LLM streams. Of a whole reply, a parser may have cut the reasoning.
        for synthesizer, made in recording.syntheses:
            tokens, llm = getattr(made, "response_gen", None), llm_of(synthesizer)
            if llm and tokens and tokens is vars(response).get("response_gen"):
                tell(turn.stream, model_key(type(llm), dict(llm)))

    def _close(self, metadata: dict[str, Any], verdict: Verdict) -> None:
        """Unless the whole draft was delivered, the engine's other metadata may repeat it."""
        self.metadata |= without_sub_answers(metadata) if self.turn.whole else {}
        self.metadata[METADATA_KEY] = verdict.to_dict()
        if self.turn.given is None:
            mark(self.nodes, verdict)


class _WatchedChatStream(StreamingAgentChatResponse):
    """It shares its state with the engine's own response, which a thread or a task of the engine's is filling."""

    __slots__ = ("_gate",)

    def __init__(self, response: StreamingAgentChatResponse, gate: ResponseGate) -> None:
        self.__dict__, self._gate = vars(response), gate

    @property
    def response_gen(self) -> Any:
        return self._gate.stream(super().response_gen)

    def async_response_gen(self) -> Any:
        return self._gate.arelayed(super().async_response_gen())
