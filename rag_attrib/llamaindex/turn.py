"""One answer on its way through the guard, whichever kind of app writes it."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any

from llama_index.core.instrumentation.dispatcher import active_instrument_tags
from llama_index.core.instrumentation.span import active_span_id
from llama_index.core.llms import LLM, ChatMessage, ChatResponse, CompletionResponse, MessageRole
from llama_index.core.llms.structured_llm import StructuredLLM

from ..adapters.conversation import Preparation, chat_evidence
from ..adapters.fixed import says_something, without
from ..adapters.tools import delivered_whole
from ..adapters.watching import harmless
from ..core.sources import Source, Sources
from ..core.verdict import Verdict
from ..errors import SetupError
from ..guard.case import Trace
from ..guard.guard import Guard
from ..guard.streaming import AnswerStream
from ..runtime import off_loop, resolved
from ._private import llm_of
from .evidence.prompts import standing_text
from .evidence.trail import Trail, recording
from .repair import Rewriter

_END: Any = object()
_NOTHING_FOUND = "Empty Response"
_NO_WRITER = "'repair' needs an LLM, and no LlamaIndex LLM wrote this answer. Give the wrapper repair_with=your_llm."


@dataclass(frozen=True)
class Setup:
    """A wrapper's arguments."""

    guard: Guard
    repair_with: LLM | None = None
    metadata: Mapping[str, Any] | None = None
    answer_key: str | None = None
    sources: Iterable[Any] | Callable[[Any], Any] | None = None
    tools: frozenset[str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.repair_with, LLM | None):
            raise SetupError(f"repair_with must be a LlamaIndex LLM, not {type(self.repair_with).__name__}.")
        if not (self.sources is None or callable(self.sources)):
            object.__setattr__(self, "sources", Sources.of(self.sources))
        Trace.of(metadata=self.metadata)

    async def given(self, ctx: Any) -> list[Any]:
        """What `sources=` gives now."""
        sources = self.sources
        if callable(sources):
            return list(Sources.of(await off_loop(lambda _: resolved(sources(ctx))) or []))
        return list(sources or [])


class Turn:
    """The evidence may change until the turn is closed, and is read from other threads."""

    def __init__(self, setup: Setup, question: str = "", memory: Any = None, trail: Trail | None = None) -> None:
        self.setup, self.guard, self.question, self.trail = setup, setup.guard, question, trail or Trail()
        self.current: list[Any] = []
        self.given: list[Any] | None = None  # from `sources=`, in the place of what was found
        self.earlier: list[Source] = []
        self.standing: list[str] = []
        self.filled_in: list[str] = []  # the user's words, where a prompt may have been built from them
        self.fallback_llm: Any = None  # for a draft whose own isn't found
        self.writer: Rewriter | None = None  # set where it is known; else it is looked for in the trail
        self.listeners: list[Callable[[Verdict], None]] = []
        self.verdict: Verdict | None = None  # stays None under "shadow"
        self.trace = trace_of(self.guard, setup.metadata, memory)
        self._prepared: Callable[[Iterable[Any]], Sources] = Preparation(self.guard).of
        self._prompts: dict[int, list[str]] = {}
        self.restart()

    def restart(self) -> None:
        """Forget what was fed. What was read of the sources stays."""
        self.draft, self.stream = "", self._new_stream()

    def free(self) -> None:
        """Let go of what the scorer has read. A turn is in reference cycles, and the collector may come late."""
        self._prepared, self.stream = Sources, self._new_stream()

    def _new_stream(self) -> AnswerStream:
        stream = AnswerStream(self.guard, question=lambda: self.question, sources=self.sources, **vars(self.trace))
        stream.stand_in = _NOTHING_FOUND
        return stream

    @property
    def whole(self) -> bool:
        """Whether the first draft went out as it was written. If not, whatever may repeat it has to go too."""
        return self.verdict is not None and delivered_whole(self.guard, self.verdict) and not self.verdict.repairs

    @property
    def record(self) -> dict[str, Any] | None:
        """The verdict as an app gets it."""
        return self.verdict.to_dict() if self.verdict else None

    def sources(self) -> Sources:
        """This turn's come first, so that a citation's index is that of a source node."""
        with harmless(self.guard):
            if self.current or self.draft != _NOTHING_FOUND:
                current = [*self.current, *self.trail.searched] if self.given is None else self.given
                found = chat_evidence(self.earlier, current, self.fixed_text())
                return self._prepared(sorted(found, key=lambda source: source.earlier or source.standing))
        return Sources([])

    def fixed_text(self) -> list[str]:
        """What the developer wrote into the prompts."""
        for synthesizer in list(self.trail.synthesizers):
            if id(synthesizer) not in self._prompts:
                self._prompts[id(synthesizer)] = standing_text(synthesizer)
        texts = [*self.standing, *chain.from_iterable(list(self._prompts.values()))]
        filled_in = list(filter(says_something, self.filled_in))
        return [without(text, filled_in) if filled_in else text for text in dict.fromkeys(texts)]

    def read_ahead(self, streams: bool) -> None:
        """Start on the sources as the LLM starts, unless that could hold up a token that goes out live."""
        if self.guard.gates or not (streams or self.guard.on_ungrounded == "shadow"):
            self.sources()

    def feed(self, piece: str) -> str:
        with harmless(self.guard):
            self.draft += piece
            return self.stream.feed(piece)
        return piece

    async def afeed(self, piece: str) -> str:
        if not self.guard.gates:
            return self.feed(piece)
        self.draft += piece
        return await self.stream.afeed(piece)

    def close(self, draft: str | None = None, stop: threading.Event | None = None) -> str:
        """Judge what was fed, or `draft` in its place. Returns the rest of the text to show."""
        rest = ""
        # A judge or a repair is no part of the app's own call.
        with harmless(self.guard), recording(None), ExitStack() as ending:
            ending.callback(self.free)
            self.draft = self.draft if draft is None else draft
            self.stream.repair_with = self.writer = self.rewriter()
            rest = self.stream.close(draft, stop)
            if (verdict := self.stream.verdict) and self.guard.on_ungrounded != "shadow":
                self.verdict = verdict
                for listener in self.listeners:
                    listener(verdict)
        return rest

    async def aclose(self, draft: str | None = None) -> str:
        if self.guard.on_ungrounded == "shadow":
            return self.close(draft)
        return await off_loop(lambda stop: self.close(draft, stop))

    def rewriter(self) -> Rewriter | None:
        """Raises as soon as there is evidence and no LLM, without waiting for an answer that fails."""
        if self.writer or self.guard.on_ungrounded != "repair":
            return self.writer
        of_synthesizers = map(llm_of, reversed(self.trail.synthesizers))
        llm = next(filter(None, [self.trail.llm, self.setup.repair_with, self.fallback_llm, *of_synthesizers]), None)
        if llm is not None:
            return Rewriter(llm.llm if isinstance(llm, StructuredLLM) else llm, self.trail.prompt)
        if self.sources():
            raise SetupError(_NO_WRITER)
        return None

    def relay(self, chunks: Iterable[Any], stop: threading.Event | None = None) -> Iterator[Any]:
        """The chunks to show, which are strings or an LLM's responses."""
        rest, shown = iter(chunks), _Shown()
        while True:
            with recording(self.trail):  # a synthesizer calls its LLM only once the stream is read
                chunk = next(rest, _END)
            if chunk is _END:
                break
            if not self.guard.gates:
                yield chunk
                self.feed(getattr(chunk, "delta", chunk) or "")
            elif text := self.feed(shown.read(chunk)):
                yield shown.chunk(text)
        if (text := self.close(stop=stop)) and self.guard.gates:
            yield shown.chunk(text)

    async def arelay(self, chunks: AsyncIterable[Any]) -> AsyncIterator[Any]:
        rest, shown = aiter(chunks), _Shown()
        while True:
            with recording(self.trail):
                chunk = await anext(rest, _END)
            if chunk is _END:
                break
            if not self.guard.gates:
                yield chunk
                self.feed(getattr(chunk, "delta", chunk) or "")
            elif text := await self.afeed(shown.read(chunk)):
                yield shown.chunk(text)
        if (text := await self.aclose()) and self.guard.gates:
            yield shown.chunk(text)


class _Shown:
    """Makes chunks of the kind that it has read."""

    def __init__(self) -> None:
        self._last: Any = ""
        self._text = ""

    def read(self, chunk: Any) -> str:
        if not isinstance(chunk, str | ChatResponse | CompletionResponse):
            raise SetupError(f"A stream of {type(chunk).__name__} can't be gated. Yield the text of each piece.")
        self._last = chunk
        return chunk if isinstance(chunk, str) else chunk.delta or ""

    def chunk(self, text: str) -> Any:
        self._text += text
        if isinstance(self._last, ChatResponse):
            return ChatResponse(message=ChatMessage(self._text, role=MessageRole.ASSISTANT), delta=text)
        return text if isinstance(self._last, str) else CompletionResponse(text=self._text, delta=text)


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
