"""A postprocessor and a callback handler that report verdicts without changing any answer."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from llama_index.core.base.response.schema import AsyncStreamingResponse, StreamingResponse
from llama_index.core.bridge.pydantic import PrivateAttr
from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.callbacks.base_handler import BaseCallbackHandler
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import NodeWithScore, QueryBundle

from ..adapters.observer import Observer, athen, then
from ..adapters.watching import defers, harmless
from ..core.sources import Sources
from ..core.verdict import METADATA_KEY, Verdict
from ..guard.case import Case
from ..guard.guard import Guard, ensure_guard
from .evidence.nodes import mark, originals, own_copy, text_of
from .turn import trace_of

# The nodes that a postprocessor let through, by identity. They travel with their request, so they pair it with its
# answer whatever thread or task it runs on. An entry goes when it is used, or when its first node does.
_captured: dict[int, Sources] = {}


class AttributionPostprocessor(BaseNodePostprocessor):
    """Captures the nodes that reach the LLM, and starts reading them. Put it last among the postprocessors.

    Without a guard, it uses that of an `AttributionCallbackHandler` on the engine's callback manager.
    """

    _guard: Guard | None = PrivateAttr(default=None)

    def __init__(self, guard: Guard | None = None, **fields: Any) -> None:
        super().__init__(**fields)
        self._guard = guard and ensure_guard(guard)

    @classmethod
    def class_name(cls) -> str:
        return "AttributionPostprocessor"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        ours = [h.guard for h in self.callback_manager.handlers if isinstance(h, AttributionCallbackHandler)]
        guard = self._guard or next(iter(ours), None)
        if guard and defers(guard):
            return nodes
        copies = [own_copy(node) for node in nodes]
        if copies and guard:
            _captured[id(copies[0])] = guard.prepare(copies)
            weakref.finalize(copies[0], _captured.pop, id(copies[0]), None)
        return copies


class AttributionCallbackHandler(Observer, BaseCallbackHandler):
    """Reports a verdict on each answer of a query or chat engine, and marks its source nodes.

    It only observes; to gate, use `guard_query_engine`, `guard_chat_engine` or `guard_agent`. LlamaIndex calls
    handlers on the event loop, so under `aquery` the check runs in the background: `await handler.wait()` for it.
    """

    def __init__(self, guard: Guard | None = None, *, on_verdict: Callable[[Verdict], object] | None = None) -> None:
        Observer.__init__(self, guard, on_verdict)
        BaseCallbackHandler.__init__(self, [], [])
        self._open: dict[str, tuple[str, str, list[Any]]] = {}  # event: its outermost, the question, inner answers

    def start_trace(self, trace_id: str | None = None) -> None:
        """Events are paired by their parents, not by trace."""

    def end_trace(self, trace_id: str | None = None, trace_map: dict[str, list[str]] | None = None) -> None:
        """Events are paired by their parents, not by trace."""

    def on_event_start(
        self,
        event_type: CBEventType,
        payload: dict[str, Any] | None = None,
        event_id: str = "",
        parent_id: str = "",
        **_: Any,
    ) -> str:
        if parent_id in self._open and event_type != CBEventType.EXCEPTION:
            self._open[event_id] = self._open[parent_id]
        elif event_type in (CBEventType.QUERY, CBEventType.SYNTHESIZE):
            self._open[event_id] = event_id, (payload or {}).get(EventPayload.QUERY_STR, ""), []
        return event_id

    def on_event_end(
        self, event_type: CBEventType, payload: dict[str, Any] | None = None, event_id: str = "", **_: Any
    ) -> None:
        opened, response = self._open.pop(event_id, None), (payload or {}).get(EventPayload.RESPONSE)
        if opened is None or response is None or not hasattr(response, "source_nodes"):
            return
        outermost, question, inner = opened
        if outermost == event_id:
            self._observe(question, response, originals(response.source_nodes, inner))
        elif event_type == CBEventType.QUERY:
            inner.append(response)

    def _observe(self, question: str, response: Any, nodes: list[NodeWithScore]) -> None:
        sources = _captured.pop(id(nodes[0]), None) if nodes else None
        if sources is None or list(sources) != list(Sources(nodes)):
            sources = Sources(nodes)
            with harmless(self.guard):
                self.guard.prepare(sources)
        trace, later = trace_of(self.guard), defers(self.guard)
        for node in () if later else nodes:
            node.node = own_copy(node).node

        def show(verdict: Verdict) -> None:
            mark(nodes, verdict)
            response.metadata = {**(response.metadata or {}), METADATA_KEY: verdict.redacted().to_dict()}

        def check(answer: str, stop: threading.Event | None = None) -> None:
            self.observe(Case.of(question, answer, sources, trace=trace), None if later else show, stop)

        if isinstance(response, StreamingResponse):
            response.response_gen = then(response.response_gen, partial(self.beside_the_loop, check))
        elif isinstance(response, AsyncStreamingResponse):
            response.response_gen = athen(response.response_gen, check)
        else:
            self.beside_the_loop(check, text_of(response))
