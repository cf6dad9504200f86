"""What happened inside one call, as LlamaIndex's instrumentation tells it.

The dispatcher swallows a handler's errors, so nothing here is a gate. What it misses is evidence that isn't found.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from inspect import BoundArguments
from typing import Any, cast

from llama_index.core.agent.workflow import AgentOutput
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.events.llm import LLMChatEndEvent, LLMCompletionEndEvent
from llama_index.core.instrumentation.events.query import QueryEndEvent
from llama_index.core.instrumentation.events.retrieval import RetrievalEndEvent
from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.llms import LLM, ChatMessage, ChatResponse, CompletionResponse
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.retrievers import BaseRetriever, RecursiveRetriever
from llama_index.core.schema import NodeWithScore
from llama_index.core.tools import BaseTool, ToolOutput

from ...adapters.fixed import says_something
from ...adapters.tools import echoes, tool_source
from ...adapters.written import Reply, appears_in, is_written, letters
from ...core.sources import Source, as_source
from ...core.verdict import Verdict
from ...guard.guard import Guard
from ..messages import documents_in, searched_by_provider, text_in
from .nodes import originals, text_of
from .prompts import standing_text

HANDOFF = "handoff"  # the tool by which a team's agents pass the turn. Its result is the agent's own reason
_LOGS = ("responses", "written", "retrieved", "syntheses", "results")


@dataclass
class Recording:
    responses: list[Any] = field(default_factory=list)  # of query engines
    written: list[Reply] = field(default_factory=list)
    retrieved: list[NodeWithScore] = field(default_factory=list)
    syntheses: list[tuple[Any, Any]] = field(default_factory=list)  # each synthesizer that is done, and its response
    results: list[Any] = field(default_factory=list)  # the evidence that tools gave
    searched: list[Source] = field(default_factory=list)  # by the LLM's provider
    synthesizers: list[Any] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)  # what the developer wrote into their prompts
    stored: dict[str, bool] = field(default_factory=dict)  # by a node's id: whether its retriever found it ready-made
    checked: dict[str, tuple[Guard, Verdict]] = field(default_factory=dict)  # by the text that a guard inside showed
    indexed: bool = False  # whether documents were embedded
    llm: Any = None  # the last that was called
    prompt: list[ChatMessage] = field(default_factory=list)
    on_synthesis: Callable[[Any, list[NodeWithScore], list[NodeWithScore]], None] | None = None
    _llm_spans: dict[str, list[ChatMessage]] = field(default_factory=dict)  # with their prompts
    _tool_spans: dict[str, dict[str, int]] = field(default_factory=dict)  # with the length of each log at their start
    end: Callable[[], object] = bool  # once it has begun, this lets our handlers go

    def wrote(self, text: str) -> bool:
        """Whether a model wrote `text`, or a part of it, in this call."""
        replies = [*self.written, *((text_of(response), "") for response in self.responses)]
        return is_written(text, replies, " ".join(node.get_content() for node in self.retrieved))

    def originals(self, nodes: list[NodeWithScore], of: Any = None) -> list[NodeWithScore]:
        """Nodes, perhaps `of` a response, with each that a model wrote replaced by those that it was written from."""
        return originals(nodes, [response for response in self.responses if response is not of], self.stored)

    def found(self) -> list[Any]:
        """The evidence for a text that comes without nodes.

        That is the nodes that reached an engine's answer or the last prompt, and the tools' results. Where we didn't
        see what the model was given, every node that was retrieved counts.
        """
        answers = [*(response for _, response in self.syntheses), *self.responses]
        read = [node for response in answers for node in self.originals(response.source_nodes, response)]
        retrieved, prompt = self.originals(self.retrieved), letters(" ".join(map(text_in, self.prompt)))
        for reply, earlier in reversed(self.written):  # a draft that is refined brings its own prompt
            prompt += letters(earlier) if says_something(reply) and appears_in(reply, prompt) else ""
        known = {node.node_id for node in read}
        read += [node for node in retrieved if node.node_id not in known and appears_in(node.get_content(), prompt)]
        nodes = read if read or self.syntheses else retrieved
        return list({as_source(item): item for item in (*nodes, *self.results)}.values())

    def tool_evidence(self, output: ToolOutput, arguments: Mapping[str, Any]) -> tuple[list[Any], bool]:
        """The evidence in a tool's result, and whether a model wrote that result. Then it is what the model read."""
        raw = output.raw_output
        if hasattr(raw, "source_nodes"):
            return self.originals(raw.source_nodes, raw) or self.found(), True
        if self.wrote(output.content):
            return self.found(), True
        if isinstance(raw, list) and raw and all(isinstance(node, NodeWithScore) for node in raw):
            return self.originals(raw), False
        return [*documents_in(output.blocks), *result_of(output.tool_name, arguments, output.content)], False

    def enter(self, span: str, parent: str | None, instance: Any, call: BoundArguments) -> None:
        if isinstance(instance, BaseSynthesizer) and "nodes" in call.arguments:
            self.synthesizers.append(instance)
            self.fixed += standing_text(instance)
            if self.on_synthesis:
                more = call.arguments.get("additional_source_nodes") or []
                self.on_synthesis(instance, call.arguments["nodes"], more)
        elif isinstance(instance, LLM) and (prompt := _prompt(call)):
            self._llm_spans[span] = prompt
            if parent not in self._llm_spans:  # one of an LLM's methods may call another
                self.llm, self.prompt = instance, prompt
        elif isinstance(instance, BaseTool):
            self._tool_spans[span] = {log: len(getattr(self, log)) for log in _LOGS}
        elif isinstance(instance, BaseEmbedding) and "texts" in call.arguments:
            self.indexed = True

    def leave(self, span: str, instance: Any, result: Any) -> None:
        """An app's own LLM class may send no events, so its replies and its agents' are taken from spans too."""
        if isinstance(instance, BaseSynthesizer) and hasattr(result, "source_nodes"):
            self.syntheses.append((instance, result))
        elif isinstance(instance, CustomQueryEngine) and hasattr(result, "source_nodes"):  # it sends no event
            self.responses += [result] if result.source_nodes or self.wrote(text_of(result)) else []
        elif isinstance(instance, BaseRetriever) and isinstance(result, list):
            for node in result:
                self.stored.setdefault(node.node_id, not isinstance(instance, RecursiveRetriever))
        elif span in self._llm_spans and isinstance(result, ChatResponse | CompletionResponse):
            self._replied(result, self._llm_spans[span])
        elif isinstance(result, AgentOutput):
            self.written.append((text_in(result.response), ""))
        elif span in self._tool_spans and not result.is_error and result.tool_name != HANDOFF:
            logs = {log: getattr(self, log)[start:] for log, start in self._tool_spans.pop(span).items()}
            inside = Recording(stored=self.stored, **logs)
            self.results += inside.tool_evidence(result, result.raw_input.get("kwargs", result.raw_input))[0]

    def note(self, event: Any) -> None:
        if isinstance(event, QueryEndEvent):
            self.responses.append(event.response)
        elif isinstance(event, RetrievalEndEvent):
            self.retrieved += event.nodes
        elif isinstance(event, LLMCompletionEndEvent):
            self._replied(event.response, [ChatMessage(event.prompt)])
        elif isinstance(event, LLMChatEndEvent) and event.response:
            self._replied(event.response, event.messages)

    def _replied(self, reply: ChatResponse | CompletionResponse, prompt: list[ChatMessage]) -> None:
        text = text_in(reply.message) if isinstance(reply, ChatResponse) else reply.text
        self.written.append((text, " ".join(map(text_in, prompt))))
        if isinstance(reply, ChatResponse):
            self.searched = list(dict.fromkeys([*self.searched, *searched_by_provider(reply)]))


def result_of(name: str, arguments: Mapping[str, Any], text: str) -> list[Source]:
    """A tool's plain result as a source, unless it only gives back what the model passed in."""
    return [tool_source(name, arguments, text)] if text and not echoes(arguments, text) else []


def _prompt(call: BoundArguments) -> list[ChatMessage]:
    """Empty for a method that takes a template or tools, and goes on to call one that takes the prompt."""
    first = next(iter([*call.args, *call.kwargs.values()]), None)
    if isinstance(first, list | tuple):
        return [message for message in first if isinstance(message, ChatMessage)]
    return [ChatMessage(first)] if isinstance(first, str) else []


_active: ContextVar[tuple[Recording, ...]] = ContextVar("rag_attrib_recordings", default=())


class _Events(BaseEventHandler):
    def handle(self, event: Any, **_: Any) -> None:
        for recording in _active.get():
            recording.note(event)


class _Spans(NullSpanHandler):
    """Only a span tells which object a call was made on."""

    def span_enter(
        self, id_: str, bound_args: Any, instance: Any = None, parent_id: Any = None, *_: Any, **__: Any
    ) -> None:
        for recording in _active.get():
            recording.enter(id_, parent_id, instance, bound_args)

    def span_exit(self, id_: str, bound_args: Any, instance: Any = None, result: Any = None, **_: Any) -> None:
        for recording in _active.get():
            recording.leave(id_, instance, result)


_EVENTS, _SPANS = cast(Any, _Events()), cast(Any, _Spans())
_lock = threading.RLock()  # the collector may end a recording at any time
_begun: set[int] = set()


def _listen(recording: int, begins: bool) -> None:
    """Our handlers are on the dispatcher only during a guarded call."""
    with _lock:
        (_begun.add if begins else _begun.discard)(recording)
        root = get_dispatcher()
        for handlers, ours in (root.event_handlers, _EVENTS), (root.span_handlers, _SPANS):
            if bool(_begun) != (ours in handlers):
                (handlers.append if _begun else handlers.remove)(ours)


@contextmanager
def recorded_in(recording: Recording | None) -> Iterator[list[Recording]]:
    """Add to `recording`, and to those of the calls around this one, which this gives. With None, add to none."""
    if recording and id(recording) not in _begun:
        _listen(id(recording), True)
        recording.end = weakref.finalize(recording, _listen, id(recording), False)
    around = [other for other in _active.get() if other is not recording]
    token = _active.set((*around, recording) if recording else ())
    try:
        yield around
    finally:
        _active.reset(token)
