"""A wrapper's arguments, and one answer of the app that it wraps."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from llama_index.core.instrumentation.dispatcher import active_instrument_tags
from llama_index.core.instrumentation.span import active_span_id
from llama_index.core.llms import LLM
from llama_index.core.llms.structured_llm import StructuredLLM

from ..adapters.conversation import chat_evidence
from ..adapters.fixed import says_something, without
from ..adapters.turn import Turn
from ..adapters.watching import harmless
from ..core.sources import Source, Sources
from ..errors import SetupError
from ..guard.case import Trace
from ..guard.guard import Guard
from ..runtime import off_loop, resolved
from ._private import llm_of
from .evidence.recording import Recording, recorded_in
from .repair import Rewriter

_NO_WRITER = "'repair' needs an LLM, and no LlamaIndex LLM wrote this answer. Give the wrapper repair_with=your_llm."


@dataclass(frozen=True)
class Setup:
    guard: Guard
    repair_with: LLM | None = None
    metadata: Mapping[str, Any] | None = None
    answer_key: str | None = None
    sources: Iterable[Any] | Callable[[Any], Any] | None = None
    tools: frozenset[str] | None = None
    live: tuple[type, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.repair_with, LLM | None):
            raise SetupError(f"repair_with must be a LlamaIndex LLM, not {type(self.repair_with).__name__}.")
        if not all(isinstance(kind, type) for kind in self.live):
            raise SetupError("live= must be a list of event classes.")
        if not (self.sources is None or callable(self.sources)):
            object.__setattr__(self, "sources", Sources.of(self.sources))
        Trace.of(metadata=self.metadata)

    async def given(self, ctx: Any) -> list[Any]:
        """What `sources=` gives now."""
        sources = self.sources
        if callable(sources):
            return list(Sources.of(await off_loop(lambda _: resolved(sources(ctx))) or []))
        return list(sources or [])


class RecordedTurn(Turn):
    """A turn that also has the evidence, and the LLM, that were recorded while the app worked."""

    stand_in = "Empty Response"

    def __init__(self, setup: Setup, question: str, memory: Any = None, recording: Recording | None = None) -> None:
        super().__init__(setup.guard, question, trace_of(setup.guard, setup.metadata, memory))
        self.setup, self.recording = setup, recording or Recording()
        self.given: list[Any] | None = None  # from `sources=`, in the place of what was found
        self.filled_in: list[str] = []  # the user's words, where a prompt may have been built from them
        self.fallback_llm: Any = None  # for a draft whose own isn't found
        self.writer: Rewriter | None = None

    def evidence(self) -> list[Source]:
        current = [*self.current, *self.recording.searched] if self.given is None else self.given
        filled_in = list(filter(says_something, self.filled_in))
        fixed = dict.fromkeys([*self.standing, *self.recording.fixed])
        return chat_evidence(self.earlier, current, [without(text, filled_in) if filled_in else text for text in fixed])

    def rewriter(self) -> Rewriter | None:
        """Raises as soon as there is evidence and no LLM, without waiting for an answer that fails."""
        seen = self.recording
        llms = seen.llm, self.setup.repair_with, self.fallback_llm, *map(llm_of, reversed(seen.synthesizers))
        if not self.writer and (llm := next(filter(None, llms), None)):
            self.writer = Rewriter(llm.llm if isinstance(llm, StructuredLLM) else llm, seen.prompt)
        if not self.writer and self.sources():
            raise SetupError(_NO_WRITER)
        return self.writer

    def close(self, draft: str | None = None, stop: threading.Event | None = None) -> str:
        with recorded_in(None) as around:  # a judge or a repair is no part of the app's own call
            rest = super().close(draft, stop)
        for recording in around if self.guard.gates else ():
            recording.checked |= {self.verdict.text.strip(): (self.guard, self.verdict)} if self.verdict else {}
        return rest

    def free(self) -> None:
        super().free()
        self.recording.end()


def trace_of(guard: Guard, metadata: Mapping[str, Any] | None = None, memory: Any = None) -> Trace:
    """`instrument_tags` is LlamaIndex's way to say something of one request."""
    tags = active_instrument_tags.get()
    own = {key: value for key, value in tags.items() if not str(key).startswith("llamaindex.")}
    store_key = getattr(memory, "chat_store_key", None)
    thread = own.get("thread_id") or getattr(memory, "session_id", None if store_key == "chat_history" else store_key)
    run = tags.get("llamaindex.run_id") or active_span_id.get()
    with harmless(guard):
        return Trace.of(run, thread, {**(metadata or {}), **own})
    return Trace.of(run, thread, metadata)
