"""A callback handler that records one run's retrievals and LLM calls, and tells which documents are evidence."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.outputs import LLMResult

from ..adapters.reasoning import model_key
from ..adapters.written import Reply, appears_in, is_written, letters
from .messages import has_reasoning, tool_evidence


@dataclass
class Generation:
    messages: list[BaseMessage]
    retriever: UUID | None  # the outermost retriever that it runs in
    in_tool: bool
    model: bytes
    text: str = ""  # so far, while it streams
    reasons_apart: bool = False  # whether the provider sent reasoning in a field or block of its own
    calls_tools: bool = False

    @property
    def prompt(self) -> str:
        return " ".join(str(message.text) for message in self.messages)


@dataclass
class Retrieval:
    query: str
    outermost: UUID
    documents: list[Document] = field(default_factory=list)
    has_inner: bool = False


class Collector(BaseCallbackHandler):
    """`on_prompt` is called as an LLM starts to write from the evidence."""

    run_inline = True

    def __init__(self, on_prompt: Callable[[Generation], object] | None = None) -> None:
        self.on_prompt = on_prompt
        self.generations: dict[UUID, Generation] = {}
        self.retrievals: dict[UUID, Retrieval] = {}
        self._scope: dict[UUID | None, tuple[UUID | None, bool]] = {}  # each run's nearest retriever, and if in a tool
        self._lock = threading.Lock()

    def enter(self, run_id: UUID, parent: UUID | None) -> tuple[UUID | None, bool]:
        self._scope[run_id] = self._scope.get(parent, (None, False))
        return self._scope[run_id]

    def on_chain_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **__: Any) -> None:
        self.enter(run_id, parent_run_id)

    def on_tool_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **__: Any) -> None:
        self._scope[run_id] = self.enter(run_id, parent_run_id)[0], True

    def on_retriever_start(
        self, serialized: Any, query: str, *, run_id: UUID, parent_run_id: UUID | None = None, **_: Any
    ) -> None:
        outer, in_tool = self.enter(run_id, parent_run_id)
        self._scope[run_id] = run_id, in_tool
        with self._lock:
            self.retrievals[run_id] = Retrieval(query, self.retrievals[outer].outermost if outer else run_id)
            if outer:
                self.retrievals[outer].has_inner = True

    def on_retriever_end(self, documents: Sequence[Document], *, run_id: UUID, **_: Any) -> None:
        self.retrievals[run_id].documents = [d for d in documents if isinstance(d, Document)]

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
        retriever, in_tool = self.enter(run_id, parent_run_id)
        model = model_key(serialized, run.get("invocation_params"), (run.get("metadata") or {}).get("ls_model_name"))
        generation = Generation(messages[0], retriever and self.retrievals[retriever].outermost, in_tool, model)
        with self._lock:
            self.generations[run_id] = generation
        if self.on_prompt and not retriever:
            self.on_prompt(generation)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        generation, result = self.generations[run_id], response.generations[0][0]
        calls = [call["args"] for call in getattr(getattr(result, "message", None), "tool_calls", [])]
        generation.text = result.text + (json.dumps(calls, ensure_ascii=False, default=str) if calls else "")
        generation.calls_tools = bool(calls)
        generation.reasons_apart |= has_reasoning(getattr(result, "message", None))

    def answers(self) -> list[Generation]:
        """The LLM calls that are no part of a retriever."""
        with self._lock:
            return [generation for generation in self.generations.values() if not generation.retriever]

    def replies(self) -> list[Reply]:
        return [(generation.text, generation.prompt) for generation in list(self.generations.values())]

    def evidence(self, generation: Generation | None = None) -> list[Any]:
        """The documents and plain tool results that an LLM call read. By default, those of the whole run."""
        writers = list(self.generations.values())
        reader = generation or next(reversed(self.answers()), None)
        written = [(w.text, w.prompt) for w in writers if w.in_tool and w.text and w is not reader]
        documents = self.documents([generation] if generation and not written else None)
        retrieved = " ".join(document.page_content for document in documents)
        results = tool_evidence(reader.messages if reader else [])
        known = letters(retrieved) if results else ""
        plain = [source for source in results if not is_written(source.text, written, retrieved)]
        return [*documents, *(source for source in plain if not documents or not appears_in(source.text, known))]

    def documents(self, readers: Sequence[Generation] | None = None) -> list[Document]:
        """What the outermost retrievers returned, less what never reached the prompts of `readers`."""
        with self._lock:
            runs, writers = dict(self.retrievals), list(self.generations.values())
        found: list[tuple[Document, list[Document]]] = []
        for run_id, run in runs.items():
            if run.outermost == run_id:
                inner = [d for r in runs.values() if r.outermost == run_id and not r.has_inner for d in r.documents]
                written = [letters(writer.text) for writer in writers if writer.retriever == run_id]
                found += [(d, _originals(d, inner if run.has_inner else [], written)) for d in run.documents]
        readers = self.answers() if readers is None else readers
        prompts = letters(" ".join(reader.prompt for reader in readers))
        # If none is recognised, the prompt holds them in a form that we can't match.
        used = [pair for pair in found if appears_in(pair[0].page_content, prompts)] or found
        return list({id(original): original for _, originals in used for original in originals}.values())


def _originals(document: Document, inner: list[Document], written: list[str]) -> list[Document]:
    """The document itself, or, if an LLM in the retriever wrote it, the ones that it was made from."""
    own = letters(document.page_content)
    if not written or any(own in letters(source.page_content) for source in inner):
        return [document]
    if not any(text and (text in own or own in text) for text in written):
        return [document]
    return [source for source in inner if source.metadata == document.metadata] or inner
