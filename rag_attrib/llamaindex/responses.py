"""Turn a draft response of any kind into a checked one of the same kind."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Any

from llama_index.core.base.response.schema import AsyncStreamingResponse, PydanticResponse, Response, StreamingResponse
from llama_index.core.schema import NodeWithScore

from ..adapters.reasoning import model_key, tell
from ..adapters.watching import harmless
from ..core.verdict import METADATA_KEY, Verdict
from ..errors import SetupError
from ..runtime import off_loop
from ._private import llm_of, streams
from .evidence.nodes import mark, originals, own_copy, text_of
from .turn import Turn


class ResponseGate:
    """For one request. A stream is read and checked before it is returned, unless its text may go out early.

    `answers_first` is for an engine that writes sub-answers, whose own nodes are not yet all the evidence.
    """

    def __init__(self, turn: Turn, answers_first: bool = False) -> None:
        self.turn, self.guard, self._answers_first = turn, turn.guard, answers_first
        self.nodes: list[NodeWithScore] = []
        self.metadata: dict[str, Any] = {}
        turn.trail.on_synthesis = self._read_ahead

    def _read_ahead(self, synthesizer: Any, nodes: list[NodeWithScore], more: list[NodeWithScore]) -> None:
        if more or not self._answers_first:
            self.turn.current = originals([*nodes, *more], self.turn.trail.responses)
            self.turn.read_ahead(streams(synthesizer))

    def check(self, response: Any, stop: threading.Event | None = None) -> Any:
        if not self.guard.gates:
            return self._watched(response, stop)
        if not isinstance(response, Response | StreamingResponse | PydanticResponse):
            raise SetupError(f"A {type(response).__name__} can't be gated here.")
        self._open(response)
        if isinstance(response, StreamingResponse):
            read = response.response_txt
            pieces = self.relayed(response.response_gen if read is None else [read], stop)
            return StreamingResponse(pieces, self.nodes, self.metadata)
        if isinstance(response, PydanticResponse):
            return PydanticResponse(self._structured(response.response, stop), self.nodes, self.metadata)
        return Response(self.turn.close(text_of(response), stop), self.nodes, self.metadata)

    async def acheck(self, response: Any) -> Any:
        if self.guard.on_ungrounded == "shadow":
            return self._watched(response)
        if not (isinstance(response, AsyncStreamingResponse) and self.guard.gates):
            return await off_loop(partial(self.check, response))
        self._open(response)
        return AsyncStreamingResponse(await self.arelayed(response.async_response_gen()), self.nodes, self.metadata)

    def relayed(self, chunks: Iterable[Any], stop: threading.Event | None = None) -> Any:
        shown = self.turn.relay(chunks, stop)
        return shown if self._lazy else (chunk for chunk in list(shown))

    async def arelayed(self, chunks: AsyncIterator[Any]) -> Any:
        shown = self.turn.arelay(chunks)
        return shown if self._lazy else _again([chunk async for chunk in shown])

    @property
    def _lazy(self) -> bool:
        return self.guard.on_ungrounded == "trim" or not self.guard.gates

    def _watched(self, response: Any, stop: threading.Event | None = None) -> Any:
        """The app's own response. Under "flag" it gets the verdict, and marked copies of its nodes."""
        with harmless(self.guard):
            self._open(response)
            if self.guard.on_ungrounded == "flag":
                copies = dict(zip(map(id, self.turn.current), self.nodes, strict=False))
                response.source_nodes = [copies.get(id(node), node) for node in response.source_nodes]
                response.metadata = self.metadata = dict(response.metadata or {})
            if isinstance(response, StreamingResponse) and response.response_txt is None:
                response.response_gen = self.turn.relay(response.response_gen)  # type: ignore[assignment]
            elif isinstance(response, AsyncStreamingResponse) and response.response_txt is None:
                response.response_gen = self.turn.arelay(response.response_gen)  # type: ignore[assignment]
            else:
                field = getattr(getattr(response, "response", None), self.turn.setup.answer_key or "", None)
                self.turn.close(field if isinstance(field, str) else text_of(response), stop)
        return response

    def _open(self, response: Any) -> None:
        turn = self.turn
        turn.trail.on_synthesis = None
        found = turn.trail.nodes_of(response) or turn.trail.found()  # a custom engine may return only a string
        nodes = [item for item in found if isinstance(item, NodeWithScore)]
        turn.current = [*nodes, *(item for item in found if not isinstance(item, NodeWithScore))]
        if self.guard.on_ungrounded == "shadow":
            return
        self.nodes += map(own_copy, nodes)
        known = {node.node_id for node in self.nodes}
        self.metadata |= {key: value for key, value in (response.metadata or {}).items() if key in known}
        turn.listeners.append(partial(self._close, response.metadata or {}))
        if llm := self._streaming_llm(response):
            tell(turn.stream, model_key(type(llm), dict(llm)))

    def _streaming_llm(self, response: Any) -> Any:
        """A whole reply doesn't tell how its LLM streams, since a parser may have cut its reasoning."""
        tokens = getattr(response, "response_gen", None)
        for synthesizer, made in self.turn.trail.syntheses:
            if tokens and getattr(made, "response_gen", None) is tokens and (llm := llm_of(synthesizer)):
                return llm
        return None

    def _structured(self, model: Any, stop: threading.Event | None) -> Any:
        key = self.turn.setup.answer_key
        draft = getattr(model, key or "", None)
        if key is None or not isinstance(draft, str):
            raise SetupError("A structured response needs its text field named: guard_query_engine(answer_key=...).")
        text = self.turn.close(draft, stop)
        emptied = () if self.turn.whole else dict(model)
        return model.model_copy(update={**dict.fromkeys(emptied), key: text})

    def _close(self, metadata: dict[str, Any], verdict: Verdict) -> None:
        """Unless the whole draft was delivered, the engine's other metadata may repeat it."""
        if self.turn.whole:
            self.metadata |= {key: value for key, value in metadata.items() if key != "sub_qa"}
        self.metadata[METADATA_KEY] = verdict.to_dict()
        if self.turn.given is None:
            mark(self.nodes, verdict)


async def _again(chunks: Iterable[Any]) -> AsyncIterator[Any]:
    for chunk in chunks:
        yield chunk
