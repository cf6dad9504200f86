"""What happened inside one call, as LlamaIndex's instrumentation tells it.

The dispatcher swallows a handler's errors, so nothing here is a gate. What it misses is evidence that isn't found.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from inspect import BoundArguments
from typing import Any

from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.events.llm import LLMChatEndEvent, LLMCompletionEndEvent
from llama_index.core.instrumentation.events.query import QueryEndEvent
from llama_index.core.instrumentation.events.retrieval import RetrievalEndEvent
from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import NodeWithScore
from llama_index.core.tools import ToolOutput

from ...adapters.written import Reply, is_written
from ...core.sources import Source
from ..blocks import searched_by_provider
from .nodes import originals, text_of


@dataclass
class Trail:
    responses: list[Any] = field(default_factory=list)
    written: list[Reply] = field(default_factory=list)
    retrieved: list[NodeWithScore] = field(default_factory=list)
    searched: list[Source] = field(default_factory=list)  # by the LLM's provider
    synthesizers: list[Any] = field(default_factory=list)
    syntheses: list[tuple[Any, Any]] = field(default_factory=list)  # each synthesizer that is done, and its response
    llm: Any = None  # the last that was called
    prompt: list[ChatMessage] = field(default_factory=list)
    on_synthesis: Callable[[Any, list[NodeWithScore], list[NodeWithScore]], None] | None = None
    on_tool: Callable[[ToolOutput], None] | None = None
    calls: set[str] = field(default_factory=set)  # the spans of LLMs

    def wrote(self, text: str) -> bool:
        """Whether a model wrote `text`, or a part of it, in this call."""
        replies = [*self.written, *((text_of(response), "") for response in self.responses)]
        return is_written(text, replies, " ".join(node.get_content() for node in self.retrieved))

    def evidence(self, response: Any) -> list[NodeWithScore]:
        """A response's nodes, with each that a model wrote replaced by the nodes that it was written from."""
        return originals(response.source_nodes, [r for r in self.responses if r is not response])

    def enter(self, span: str, parent: str | None, instance: Any, call: BoundArguments) -> None:
        if isinstance(instance, BaseSynthesizer) and "nodes" in call.arguments:
            self.synthesizers.append(instance)
            if self.on_synthesis:
                self.on_synthesis(
                    instance, call.arguments["nodes"], call.arguments.get("additional_source_nodes") or []
                )
        elif isinstance(instance, LLM) and (prompt := _prompt(call)):
            self.calls.add(span)
            if parent not in self.calls:  # one of an LLM's methods may call another
                self.llm, self.prompt = instance, prompt

    def leave(self, instance: Any, result: Any) -> None:
        if isinstance(instance, BaseSynthesizer) and hasattr(result, "source_nodes"):
            self.syntheses.append((instance, result))
        elif isinstance(result, ToolOutput) and self.on_tool:
            self.on_tool(result)

    def note(self, event: Any) -> None:
        if isinstance(event, QueryEndEvent):
            self.responses.append(event.response)
        elif isinstance(event, RetrievalEndEvent):
            self.retrieved += event.nodes
        elif isinstance(event, LLMCompletionEndEvent):
            self.written.append((event.response.text, event.prompt))
        elif isinstance(event, LLMChatEndEvent) and event.response:
            prompt = " ".join(message.content or "" for message in event.messages)
            self.written.append((event.response.message.content or "", prompt))
            self.searched += [source for source in searched_by_provider(event.response) if source not in self.searched]


def _prompt(call: BoundArguments) -> list[ChatMessage]:
    """Empty for a method that takes a template or tools, and goes on to call one that takes the prompt."""
    first = next(iter([*call.args, *call.kwargs.values()]), None)
    if isinstance(first, list | tuple):
        return [message for message in first if isinstance(message, ChatMessage)]
    return [ChatMessage(first)] if isinstance(first, str) else []


_trails: ContextVar[tuple[Trail, ...]] = ContextVar("rag_attrib_trails", default=())


class _Events(BaseEventHandler):
    def handle(self, event: Any, **_: Any) -> None:
        for trail in _trails.get():
            trail.note(event)


class _Spans(NullSpanHandler):
    """Only a span tells which object a call was made on."""

    def span_enter(
        self, id_: str, bound_args: Any, instance: Any = None, parent_id: Any = None, *_: Any, **__: Any
    ) -> None:
        for trail in _trails.get():
            trail.enter(id_, parent_id, instance, bound_args)

    def span_exit(self, id_: str, bound_args: Any, instance: Any = None, result: Any = None, **_: Any) -> None:
        for trail in _trails.get():
            trail.leave(instance, result)


get_dispatcher().add_event_handler(_Events())
get_dispatcher().add_span_handler(_Spans())


@contextmanager
def recording(trail: Trail | None) -> Iterator[None]:
    """Add to `trail`, and to those of the calls around this one. With None, to no trail."""
    token = _trails.set((*(other for other in _trails.get() if other is not trail), trail) if trail else ())
    try:
        yield
    finally:
        _trails.reset(token)
