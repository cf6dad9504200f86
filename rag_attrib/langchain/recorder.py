"""The callback handler that records a guarded call's steps, retrievals and LLM calls. Other runs never get one."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.documents import Document
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from ..adapters.fixed import models_words, mostly_written
from ..adapters.reasoning import model_key
from ..adapters.written import Reply, appears_in, letters
from . import _private
from .holdings import texts_beside_a_store
from .messages import text_in
from .outputs import fields_of
from .replies import has_reasoning

_QUERY_BYTES = 40

_numbers = itertools.count()
current: ContextVar[Recorder | None] = ContextVar("rag_attrib_recorder", default=None)


@dataclass(eq=False)
class Run:
    parent: Run | None = None
    depth: int = 0  # how many tools it runs in
    retrieval: Run | None = None  # the nearest retriever that it runs in
    given: Any = None
    output: Any = None
    call: Any = None  # a tool's name and arguments
    returned: str = ""  # the `letters` of a tool's result
    template: Any = None  # if it is a prompt, so that `given` is its variables
    found: list[tuple[Document, list[Document]]] | None = None  # a retriever's, each with what it is evidence of
    number: int = field(default_factory=lambda: next(_numbers))  # in the order of starting

    def lineage(self) -> list[Run]:
        return [self, *(self.parent.lineage() if self.parent else [])]


@dataclass(eq=False)
class Generation:
    messages: list[BaseMessage]
    run: Run
    model: bytes
    event: dict[str, Any]  # what callbacks were told of its start
    state: dict[str, Any]  # of the graph around it
    own_texts: set[str] | None  # all that may be fixed in its prompt, where that graph has a store
    call: tuple[Any, dict[str, Any]] | None = None  # the model and its options, for a repair
    text: str = ""  # so far, while it streams
    reply: Any = None  # the message, or a text model's string, once it is whole
    reasons_apart: bool = False  # whether the provider sent reasoning in a field or block of its own

    @property
    def prompt(self) -> str:
        return text_in(self.messages)


class Recorder(BaseCallbackHandler):
    """`when_writing` is called with each token."""

    run_inline = True

    def __init__(self, root: UUID | None = None) -> None:
        self.root, self.number = root, next(_numbers)
        self.draft: Any = None  # that of the gate which it belongs to
        self.model: Any = None  # the agent's
        self.missed: dict[str, Any] = {}  # a graph's state, if its nodes had run unseen before this was made
        self.starts: dict[str, Callable[[], Any]] = {}  # the checkpoints that graphs began from
        self.when_writing: Callable[[Generation, str], object] | None = None
        self._runs: dict[UUID | None, Run] = {}
        self._generations: dict[UUID, Generation] = {}
        self._texts: dict[int, str] = {}  # by its identity, what each document said when it was retrieved
        self._tools: dict[UUID, UUID | None] = {}  # those that are running, and their parents

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """An app may copy or pickle its config."""
        return BaseCallbackHandler, ()

    @property
    def runs(self) -> list[Run]:
        return list(self._runs.values())

    @property
    def generations(self) -> list[Generation]:
        return list(self._generations.values())

    def run_of(self, run_id: UUID | None) -> Run:
        return self._runs.setdefault(run_id, Run())

    def _enter(self, run_id: UUID, parent_run_id: UUID | None = None, **_: Any) -> Run:
        above, self.root = self.run_of(parent_run_id), self.root or run_id
        # A tool that passes on the config it was given starts its work beside itself.
        depth = above.depth + (parent_run_id is not None and parent_run_id in list(self._tools.values()))
        self._runs[run_id] = run = Run(above, depth, above if above.found is not None else above.retrieval)
        return run

    def on_chain_start(self, serialized: Any, inputs: Any, **event: Any) -> None:
        run = self._enter(**event)
        run.given, run.template = inputs, serialized if event.get("run_type") == "prompt" else None

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        self.run_of(run_id).output = outputs

    def on_tool_start(self, serialized: Any, input_str: str, **event: Any) -> None:
        run, parent = self._enter(**event), event.get("parent_run_id")
        run.depth, self._tools[event["run_id"]] = self.run_of(parent).depth + 1, parent
        run.call = (serialized or {}).get("name") or "tool", event.get("inputs") or {"input": input_str}

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        self.run_of(run_id).returned = letters(str(output.text if isinstance(output, BaseMessage) else output))
        self._tools.pop(run_id, None)

    on_tool_error = on_tool_end  # type: ignore[assignment]

    def on_retriever_start(self, *_: Any, **event: Any) -> None:
        self._enter(**event).found = []

    def on_retriever_end(self, documents: Sequence[Document], *, run_id: UUID, **_: Any) -> None:
        run = self.run_of(run_id)
        written = [letters(g.text) for g in self.generations if g.run.retrieval is run and letters(g.text)]
        inner = _found_by(r for r in self.runs if r.retrieval is run)
        # A retriever that doesn't pass on its callbacks starts its models and searches beside itself.
        beside = {r for r in self.runs if r.number > run.number and not r.retrieval and run.parent in r.lineage()}
        replies = [(g.text, g.prompt) for g in self.generations if g.run in beside]
        read = [*inner, *_found_by(sorted(beside, key=lambda r: r.number))]
        run.found = [
            (d, read if mostly_written(d.page_content, replies) else _originals(d, written, inner))
            for d in documents
            if isinstance(d, Document)
        ]
        for document, _read in run.found:
            self._texts.setdefault(id(document), document.page_content)

    def on_llm_start(self, serialized: Any, prompts: list[str], **event: Any) -> None:
        self.on_chat_model_start(serialized, [[HumanMessage(prompts[0])]], **event)

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **event: Any) -> None:
        name, config = (event.get("metadata") or {}).get("ls_model_name"), var_child_runnable_config.get()
        model, run = model_key(serialized, event.get("invocation_params"), name), self._enter(**event)
        graph = state_of(config), texts_beside_a_store(_private.graph_run(config))
        told, caller = {**event, "serialized": serialized}, _private.starter(BaseLanguageModel)
        call = (caller["self"], {"stop": caller.get("stop"), **caller.get("kwargs", {})}) if caller else None
        self._generations[event["run_id"]] = Generation(messages[0], run, model, told, *graph, call)
        self.starts = self.starts or _private.start_of(_private.graph_run(config))

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: UUID, **_: Any) -> None:
        if generation := self._generations.get(run_id):
            text = chunk.text if chunk is not None else str(token)
            generation.text += text
            generation.reasons_apart |= has_reasoning(getattr(chunk, "message", None))
            if self.when_writing:
                self.when_writing(generation, text)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if (generation := self._generations.get(run_id)) and response.generations and response.generations[0]:
            result = response.generations[0][0]
            generation.reply = getattr(result, "message", result.text)
            calls = [call["args"] for call in getattr(generation.reply, "tool_calls", [])]
            generation.text = result.text + (json.dumps(calls, ensure_ascii=False, default=str) if calls else "")
            generation.reasons_apart |= has_reasoning(generation.reply)

    def answers(self) -> list[Generation]:
        """The LLM calls that are no part of a retriever."""
        return [generation for generation in self.generations if not generation.run.retrieval]

    def inside(self, tool: Run) -> list[Generation]:
        """The LLM calls that may have been part of a tool's run."""
        return [g for g in self.generations if g.run.number > tool.number and g.run.depth >= tool.depth]

    def replies(self) -> list[Reply]:
        return [(generation.text, generation.prompt) for generation in self.generations]

    def retrievals(self) -> list[Run]:
        return [run for run in self.runs if run.found is not None and not run.retrieval]

    def prompts(self) -> str:
        return " ".join(answer.prompt for answer in self.answers())

    def documents(self, flat: str = "", near: Run | None = None, sure: bool = False) -> list[Document]:
        """What the outermost retrievers returned, as far as it is in `flat`, which are the `letters` of a text.

        If none is recognised, it may hold them in a form that we can't match: then all count, unless we must be `sure`.
        `near` is the run that wants them. Of one text that several requests found, it gets the closest copy.
        """
        above = set(near.lineage() if near else ())
        runs = {r: len(above.intersection(r.lineage())) for r in self.retrievals() if not near or r.depth <= near.depth}
        best = {d.page_content: runs[r] for r in sorted(runs, key=runs.__getitem__) for d, _ in r.found or ()}
        found = [pair for r in runs for pair in r.found or () if runs[r] == best[pair[0].page_content]]
        used = [pair for pair in found if appears_in(pair[0].page_content, flat)] or ([] if sure else found)
        return list({id(d): self._as_retrieved(d) for _, originals in used for d in originals}.values())

    def _as_retrieved(self, document: Document) -> Document:
        """An app may put a model's summary into the very object."""
        text = self._texts.get(id(document), document.page_content)
        rewritten = text != document.page_content and models_words(document.page_content, self.replies())
        return document.model_copy(update={"page_content": text}) if rewritten else document


def _found_by(runs: Iterable[Run]) -> list[Document]:
    return [document for run in runs for _, originals in run.found or () for document in originals]


def _originals(document: Document, written: list[str], inner: list[Document]) -> list[Document]:
    """The document itself, or, if an LLM in the retriever wrote it, the `inner` ones that it was made from.

    A query or a grader's "no" stands in many a true document, so that alone must not cost one its place.
    """
    own = letters(document.page_content) if written else ""
    telling = [text for text in written if inner or len(text.encode()) > _QUERY_BYTES or 2 * len(text) > len(own)]
    if not any(text in own or own in text for text in telling) or any(own in letters(d.page_content) for d in inner):
        return [document]
    return [source for source in inner if source.metadata == document.metadata] or inner


def state_of(config: RunnableConfig | None) -> dict[str, Any]:
    channels = getattr(_private.graph_run(config), "channels", {})
    state = {key: held.get() for key, held in channels.items() if ":" not in key and held.is_available()}
    return {**state, **fields_of(_private.node_input(config))}


def recorded(config: RunnableConfig, *recorders: Recorder) -> tuple[RunnableConfig, Context]:
    """What work has to run with for `recorders` to see it. Bindings merge the context's callbacks back in."""
    callbacks = rebuilt(config.get("callbacks"), lambda all_: [*(r for r in recorders if r not in all_), *all_])
    config, context = {**config, "callbacks": callbacks}, copy_context()
    if isinstance(callbacks, BaseCallbackManager):  # two lists would be joined, not merged
        context.run(var_child_runnable_config.set, {**config, "run_id": None, "run_name": None})  # type: ignore[arg-type]
    context.run(current.set, recorders[0])
    return config, context


def unrecorded() -> Context:
    context = copy_context()
    context.run(var_child_runnable_config.set, None)
    context.run(current.set, None)
    return context


def handlers_of(callbacks: Any) -> list[Any]:
    if isinstance(callbacks, BaseCallbackManager):
        return callbacks.handlers
    return list(callbacks) if isinstance(callbacks, list | tuple) else []


def rebuilt(callbacks: Any, change: Callable[[list[Any]], list[Any]]) -> Any:
    """A list of handlers or a manager, with `change` made to the handlers."""
    if not isinstance(callbacks, BaseCallbackManager):
        return change(handlers_of(callbacks))
    manager = callbacks.copy()
    manager.handlers, manager.inheritable_handlers = change(manager.handlers), change(manager.inheritable_handlers)
    return manager
