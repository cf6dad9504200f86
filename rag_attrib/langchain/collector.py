"""A callback handler that records a run's inputs, retrievals and LLM calls."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langgraph.constants import START

from ..adapters.reasoning import model_key
from ..adapters.recent import Recent
from ..adapters.written import Reply, appears_in, letters
from .messages import text_in
from .replies import has_reasoning

_KEPT = 1000  # of each kind, since one run may be a batch of any size
_numbers = itertools.count()

starting: ContextVar[tuple[Any, dict[str, Any]] | None] = ContextVar("rag_attrib_model", default=None)
"""The model that is about to run, and its call's options. Callbacks are told neither."""


@dataclass(eq=False)
class Retrieval:
    query: str
    outer: Retrieval | None
    run: Run
    documents: list[Document] = field(default_factory=list)
    has_inner: bool = False

    @property
    def outermost(self) -> Retrieval:
        return self.outer.outermost if self.outer else self


@dataclass(frozen=True, eq=False)
class Run:
    parent: Run | None = None
    retrieval: Retrieval | None = None  # the nearest that it runs in
    depth: int = 0  # how many tools it runs in
    given: Any = None
    is_node: bool = False  # of a graph, so that `given` is its state
    template: Any = None  # if it is a prompt, so that `given` is its variables
    number: int = field(default_factory=lambda: next(_numbers))  # in the order of starting

    def lineage(self) -> list[Run]:
        return [self, *(self.parent.lineage() if self.parent else [])]


@dataclass(eq=False)
class Generation:
    messages: list[BaseMessage]
    run: Run
    model: bytes
    call: tuple[Any, dict[str, Any]] | None
    text: str = ""  # so far, while it streams
    reply: Any = None  # the message, or a text model's string, once it is whole
    reasons_apart: bool = False  # whether the provider sent reasoning in a field or block of its own
    calls_tools: bool = False

    @property
    def prompt(self) -> str:
        return text_in(self.messages)


class Collector(BaseCallbackHandler):
    """`when_prompted` is called as an LLM starts to write from the evidence, and `when_writing` with each token."""

    run_inline = True

    def __init__(self) -> None:
        self.when_prompted: Callable[[], object] | None = None
        self.when_writing: Callable[[Generation, str], object] | None = None
        self.root: UUID | None = None
        self.runs: Recent[UUID | None, Run] = Recent(_KEPT)
        self.generations: Recent[UUID, Generation] = Recent(_KEPT)
        self.retrievals: Recent[UUID, Retrieval] = Recent(_KEPT)
        self.searches: Recent[int, Retrieval] = Recent(_KEPT)  # of vector stores, which tell no callback
        self.recalled: Recent[int, Any] = Recent(_KEPT)  # what was read from a graph's long-term store
        self._tools: dict[UUID, UUID | None] = {}  # those that are running, and their parents
        self.history: list[str] = []  # the user's earlier turns, as read from a chat memory
        self.latest: Generation | Retrieval | Run | None = None  # the last model, retriever or tool to start

    def enter(self, run_id: UUID, parent: UUID | None, **own: Any) -> Run:
        above, self.root = self.runs.get(parent), self.root or run_id
        if above:
            self.runs[parent] = above  # a run that still starts others is no old one
        # A tool that passes on the config it was given starts its work beside itself.
        depth = (above.depth if above else 0) + (parent is not None and parent in list(self._tools.values()))
        self.runs[run_id] = run = replace(Run(above, above.retrieval if above else None, depth), **own)
        return run

    def run_of(self, run_id: UUID | None) -> Run:
        return self.runs.get(run_id) or Run()

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, parent_run_id: UUID | None = None, **run: Any
    ) -> None:
        is_node = (run.get("metadata") or {}).get("langgraph_node", False) == run.get("name") != START
        template = serialized if run.get("run_type") == "prompt" else None
        self.enter(run_id, parent_run_id, given=inputs, is_node=is_node, template=template)

    def on_tool_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **__: Any) -> None:
        self.latest = self.enter(run_id, parent_run_id, depth=self.run_of(parent_run_id).depth + 1)
        self._tools[run_id] = parent_run_id

    def on_tool_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._tools.pop(run_id, None)

    on_tool_error = on_tool_end

    def on_retriever_start(
        self, serialized: Any, query: str, *, run_id: UUID, parent_run_id: UUID | None = None, **_: Any
    ) -> None:
        above = self.run_of(parent_run_id)
        self.latest = self.retrievals[run_id] = retrieval = Retrieval(query, above.retrieval, above)
        depth = self.enter(run_id, parent_run_id, retrieval=retrieval).depth
        retrieval.run = Run(above, depth=depth)  # its own run would make a cycle, and keep the documents alive
        if above.retrieval:
            above.retrieval.has_inner = True

    def on_retriever_end(self, documents: Sequence[Document], *, run_id: UUID, **_: Any) -> None:
        if retrieval := self.retrievals.get(run_id):
            retrieval.documents = [d for d in documents if isinstance(d, Document)]

    def on_llm_start(self, serialized: Any, prompts: list[str], **run: Any) -> None:
        self.on_chat_model_start(serialized, [[HumanMessage(prompts[0])]], **run)

    def on_chat_model_start(
        self,
        serialized: Any,
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        **run: Any,
    ) -> None:
        model = model_key(serialized, run.get("invocation_params"), (run.get("metadata") or {}).get("ls_model_name"))
        generation = Generation(messages[0], self.enter(run_id, parent_run_id), model, starting.get())
        self.latest = self.generations[run_id] = generation
        if self.when_prompted and not generation.run.retrieval:
            self.when_prompted()

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **_: Any) -> None:
        if generation := self.generations.get(run_id):
            text = chunk.text if chunk is not None else str(token)
            generation.text += text
            generation.reasons_apart |= has_reasoning(getattr(chunk, "message", None))
            if self.when_writing:
                self.when_writing(generation, text)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if (generation := self.generations.get(run_id)) and response.generations and response.generations[0]:
            result = response.generations[0][0]
            generation.reply = getattr(result, "message", result.text)
            calls = [call["args"] for call in getattr(generation.reply, "tool_calls", [])]
            generation.text = result.text + (json.dumps(calls, ensure_ascii=False, default=str) if calls else "")
            generation.calls_tools = bool(calls)
            generation.reasons_apart |= has_reasoning(generation.reply)

    def answers(self) -> list[Generation]:
        """The LLM calls that are no part of a retriever."""
        return [generation for generation in self.generations.values() if not generation.run.retrieval]

    def replies(self) -> list[Reply]:
        return [(generation.text, generation.prompt) for generation in self.generations.values()]

    def retrieved_texts(self) -> list[str]:
        found = (*self.retrievals.values(), *self.searches.values())
        return [document.page_content for retrieval in found for document in retrieval.documents]

    def documents(self, seen: str | None = None, near: Run | None = None, sure: bool = False) -> list[Document]:
        """What the outermost retrievers returned, or else vector stores, as far as it is in the text `seen`.

        That is by default every prompt. If none is recognised, it may hold them in a form that we can't match: then all
        count, unless we must be `sure`. `near` is the run that wants them, where other requests share this collector.
        """
        flat = letters(" ".join(answer.prompt for answer in self.answers()) if seen is None else seen)
        found = _reachable([retrieval for retrieval in self.retrievals.values() if not retrieval.outer], near)
        used = [pair for pair in found if appears_in(pair[0].page_content, flat)] or ([] if sure else found)
        originals = [original for document, retrieval in used for original in self._originals(document, retrieval)]
        searched = [] if originals else [document for document, _ in _reachable(self.searches.values(), near)]
        originals += [d for d in searched if appears_in(d.page_content, flat) or not (flat or sure)]
        return list({id(document): document for document in originals}.values())

    def _originals(self, document: Document, run: Retrieval) -> list[Document]:
        """The document itself, or, if an LLM in the retriever wrote it, the ones that it was made from."""
        writers = [g for g in self.generations.values() if g.run.retrieval and g.run.retrieval.outermost is run]
        own = letters(document.page_content) if writers else ""
        if not any(text and (text in own or own in text) for text in (letters(writer.text) for writer in writers)):
            return [document]
        leaves = [r for r in self.retrievals.values() if r.outer and r.outermost is run and not r.has_inner]
        inner = [source for leaf in leaves for source in leaf.documents]
        if any(own in letters(source.page_content) for source in inner):
            return [document]
        return [source for source in inner if source.metadata == document.metadata] or inner


def _reachable(retrievals: list[Retrieval], near: Run | None) -> list[tuple[Document, Retrieval]]:
    """Without those in deeper tools than `near`. Of one text that several requests found, the closest copy stays."""
    above = set(near.lineage() if near else ())
    closeness = {
        r: len(above.intersection(r.run.lineage())) for r in retrievals if not near or r.run.depth <= near.depth
    }
    found = [(document, retrieval) for retrieval in closeness for document in retrieval.documents]
    best = {document.page_content: closeness[r] for document, r in sorted(found, key=lambda pair: closeness[pair[1]])}
    return [(document, r) for document, r in found if closeness[r] == best[document.page_content]]


def handlers_of(callbacks: Any) -> list[Any]:
    if isinstance(callbacks, BaseCallbackManager):
        return callbacks.handlers
    return list(callbacks) if isinstance(callbacks, list | tuple) else []


def rebuilt(config: RunnableConfig, change: Callable[[list[Any]], list[Any]]) -> Any:
    """The config's callbacks, with `change` made to their handlers."""
    callbacks = config.get("callbacks")
    if not isinstance(callbacks, BaseCallbackManager):
        return change(handlers_of(callbacks))
    manager = callbacks.copy()
    manager.handlers, manager.inheritable_handlers = change(manager.handlers), change(manager.inheritable_handlers)
    return manager
