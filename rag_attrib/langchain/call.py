"""One call of a gate, under a policy that may change or hold the answer: what the chain runs with and sends out."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.caches import BaseCache
from langchain_core.exceptions import OutputParserException
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import AddableDict, RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.retry import RunnableRetry

from ..adapters.watching import holds
from ..core.verdict import Verdict
from . import outputs
from .citations import CitedChunk
from .draft import Draft
from .evidence import Evidence
from .exposure import ExposureCheck, hiding, muted
from .graphs import enclosing
from .holdings import runnables_in
from .listeners import Listeners
from .options import Options
from .recorder import Recorder, recorded
from .replies import last_chunk
from .watch import feed_tokens

_HIDDEN_ERROR = "A step failed on the model's reply. Its error quotes that unchecked text, and is this one's __cause__."
_GOT_CHECKED_TEXT = (
    "The functions after the model got the cited answer or the refusal. If one needs the reply as it was written, "
    "put it in an output parser: class Cut(BaseOutputParser), with the function as its parse(self, text)."
)


class Call:
    """The chain runs on `given`, with `config` and in `context`. `root` is the id of the run around the gate."""

    def __init__(self, chain: Any, options: Options, given: Any, config: RunnableConfig, streams: bool, root: Any):
        outer = enclosing(config, gates=True)
        around: Draft | None = outer.draft if outer else None
        self._streams = self.in_pieces = streams
        self.listeners: Listeners | None = None
        self.verdict: Verdict | None = None
        if around and options.placed:  # a part of its chain's call, which has the evidence and holds the listeners
            evidence, recorder = around.evidence, Recorder()  # other models of the chain may run beside this gate's
            evidence.remembered += outputs.texts_in([outputs.fields_of(given).get(key) for key in options.memory_keys])
            added = muted({"callbacks": config.get("callbacks")})  # as by a binding between the two gates
            self.config, self.context = recorded(config | added, evidence.own, recorder)
        else:
            recorder = ExposureCheck(config)
            evidence = Evidence(options, given, config, recorder, around.evidence.own if around else outer, root)
            evidence.look_back()
            if callable(options.sources):
                evidence.chosen()  # a fault in the user's function shows before the model is paid for
            self.listeners = Listeners(config, recorder, ("on_retriever",))
            self.config, self.context = self.listeners.config, self.listeners.context
            self.in_pieces |= bool(self.listeners.streams) and not holds(options.guard) and _streams_alike(chain)
        self._draft = recorder.draft = draft = Draft(chain, options, given, evidence, recorder, self.context)
        self.given, self.stream = draft.given, draft.stream
        if around:
            around.enclose(draft)
        if holds(options.guard) and not (self.in_pieces or options.form):
            recorder.when_writing = feed_tokens(self.stream, evidence)

    @contextmanager
    def hiding(self) -> Iterator[None]:
        try:
            with hiding(self._draft.recorder, OutputParserException(_HIDDEN_ERROR)):
                yield
        except Exception as error:
            if any(draft.options.followed and draft.shown for draft in self._draft.inner):
                error.add_note(_GOT_CHECKED_TEXT)
            raise

    def add(self, chunk: Any) -> str:
        """Take a chunk of the chain's output. Returns the text for `stream` to read ahead."""
        text = self._draft.add(chunk)
        return text if self.in_pieces else ""

    def release(self, passed: str) -> list[Any]:
        text = self._draft.release(passed)
        return self._chunks(CitedChunk(content=text, id=self._draft.id)) if text else []

    def finish(self, stop: threading.Event | None = None) -> list[Any]:
        """The output with the checked answer, or what is left of that to stream."""
        draft = self._draft
        rest, self.verdict = draft.check(stop), draft.verdict
        chunks = self._chunks(last_chunk(CitedChunk, draft.shown, rest, bool(draft.early))) if draft.shown else []
        return chunks if chunks and draft.answer is not None else [draft.output]

    def _chunks(self, chunk: AIMessageChunk) -> list[Any]:
        """Tell the listeners of a checked chunk, and give it in the type that the chain streams."""
        if self.listeners:
            self.listeners.show(chunk, self._draft.evidence.question)
        output, named = self._draft.output, self._draft.options.answer_key
        key = outputs.answer_key(output, named)
        piece = chunk if isinstance(self._draft.answer, BaseMessage) else str(chunk.text)
        whole = outputs.with_answer(output, named, piece) if chunk.chunk_position == "last" or not key else {key: piece}
        return [AddableDict(whole) if isinstance(whole, dict) else whole] if self._streams else []

    def abandon(self, stop: threading.Event | None = None) -> None:
        """The reader has closed the stream, and so nothing more is shown."""

    def end(self) -> None:
        if self.listeners:
            self.listeners.end(self._draft.shown or AIMessage(""))
        self._draft.recorder.draft = self._draft.recorder.when_writing = None


def _streams_alike(chain: Any) -> bool:
    """Whether `stream` may stand in for the app's `invoke`. It has no retries, no cache, and no late fallback."""
    parts = list(runnables_in(chain))
    models = [part for part in parts if isinstance(part, BaseLanguageModel)]
    caches = [get_llm_cache() if model.cache in (None, True) else model.cache for model in models]
    return not any(isinstance(part, RunnableRetry | RunnableWithFallbacks | BaseCache) for part in (*parts, *caches))
