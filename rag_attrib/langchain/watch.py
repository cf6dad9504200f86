"""One call under "flag" or "shadow". The app runs as it would alone, and a callback looks on."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.runnables import AddableDict, RunnableConfig

from ..adapters.watching import defers, unchecked
from ..core.verdict import METADATA_KEY, Verdict
from ..errors import SetupError
from ..guard.case import Trace
from ..guard.streaming import AnswerStream
from ..runtime import off_loop, spawn
from . import outputs
from .evidence import Evidence
from .graphs import enclosing
from .messages import chat_in
from .options import Options
from .recorder import Generation, Recorder, recorded
from .results import note


def feed_tokens(stream: AnswerStream, evidence: Evidence) -> Callable[[Generation, str], None]:
    """Lets `stream` check ahead where tokens go to a callback alone. A model that rewrites the question has no
    evidence yet. To feed the wrong one costs only time: the whole answer is given at the end."""
    fed: list[Generation] = []

    def feed(generation: Generation, text: str) -> None:
        has_evidence = evidence.options.is_model or evidence.options.sources or fed or evidence.own.retrievals()
        if has_evidence and not (fed or generation.run.retrieval):
            fed.append(generation)
        if generation in fed:
            stream.feed(text)

    return feed


class Watch:
    """It has the methods of a gated `Call`. None of them raises: a fault gives a verdict that says so."""

    hiding, listeners = nullcontext, None

    def __init__(self, options: Options, given: Any, config: RunnableConfig, streams: bool, on_loop: bool) -> None:
        self.options, self.given, self.in_pieces, self._flags = options, given, streams, not defers(options.guard)
        marks = self._flags and options.is_model and not streams
        own = (_AsyncMarker if on_loop else _Marker)(self) if marks else Recorder()
        self.config, self.context = recorded(config, own)
        self.evidence = evidence = Evidence(options, given, config, own, enclosing(config))
        self.stream = AnswerStream(options.guard, question=evidence.question, sources=evidence.sources)
        if self._flags and not streams and not options.form:
            own.when_writing = feed_tokens(self.stream, evidence)
        self._choosing = spawn(evidence.chosen) if callable(options.sources) else None  # no answer waits for it
        self.verdict: Verdict | None = None
        self._judged = self._has_text = self._waits = False
        self._held: list[Any] = []

    def add(self, chunk: Any) -> str:
        """A chunk that says it is the last waits for the verdict, unless it is the whole answer."""
        text = ""
        with suppress(Exception):  # chunks that don't add up leave the model's own text to be checked
            self.evidence.output, text = outputs.added(self.evidence.output, chunk, self.options.answer_key)
        last = getattr(outputs.find_answer(chunk, self.options.answer_key), "chunk_position", None) == "last"
        self._waits = not self.in_pieces or (self._flags and last and (self._has_text or not text))
        self._has_text |= bool(text)
        self._held.append(chunk)
        return text if self.in_pieces else ""

    def release(self, text: str) -> list[Any]:
        ready = len(self._held) - self._waits
        sent, self._held = self._held[:ready], self._held[ready:]
        return sent

    def finish(self, stop: threading.Event | None = None) -> list[Any]:
        """The last chunk, with the verdict. It is an empty one, if the app's own is out already."""
        output, named = self.evidence.output, self.options.answer_key
        self.judge(output, stop)
        answer, key = outputs.find_answer(output, named), outputs.answer_key(output, named)
        if not self._held and self._flags and self.verdict and isinstance(answer, AIMessageChunk):
            empty = AIMessageChunk(content=answer.content[:0], id=answer.id, chunk_position="last")
            self._held = [AddableDict({key: empty}) if key else empty]
        return [self.flagged(chunk) for chunk in self._held]

    def abandon(self, stop: threading.Event | None = None) -> None:
        """A reader may close a stream once it has the answer, as `astream_events` does."""
        if any(last.reply is not None for last in self.evidence.own.answers()[-1:]):
            self.judge(self.evidence.output, stop)

    def end(self) -> None:
        """Nothing is held from any listener."""

    def flagged(self, output: Any) -> Any:
        """`output`, with the verdict in its message's metadata under "flag"."""
        answer = outputs.find_answer(output, self.options.answer_key)
        if not (self._flags and self.verdict and isinstance(answer, BaseMessage)):
            return output
        metadata = {**answer.response_metadata, METADATA_KEY: self.verdict.to_dict()}
        return outputs.with_answer(
            output, self.options.answer_key, answer.model_copy(update={"response_metadata": metadata})
        )

    def judge(self, output: Any, stop: threading.Event | None = None) -> None:
        if self._judged:
            return
        self._judged, self.evidence.output, draft = True, output, ""
        early = not self._flags and self._choosing and not self._choosing.done()
        try:
            self.evidence.look_back()
            if not early and (carried := self.evidence.carried()):
                note([message for message in self.evidence.chat if message.type != "tool"][-1], carried)
            if (found := self._draft(output)) is not None:
                draft, self.stream.trace = found, Trace.of(**self.evidence.trace())
                self.evidence.settle(draft)
                self.stream.defer(draft) if early else self.stream.close(draft, stop)
                self.verdict = self.stream.verdict
        except Exception as error:
            self.verdict = unchecked(self.options.guard, error, draft, self.stream.trace, stop)

    def _draft(self, output: Any) -> str | None:
        """None where the model calls a tool, and so has not answered yet."""
        if filled := outputs.filled(self.options.form, output):
            return filled.text
        answer = outputs.find_answer(output, self.options.answer_key)
        if (answer := next(iter(chat_in(output)[-1:]), None) if answer is None else answer) is not None:
            return None if outputs.calls_tools(answer) else outputs.text_of(answer)
        if written := self.evidence.own.answers():
            return written[-1].text
        if fields := outputs.fields_of(output):
            return json.dumps(dict(fields), ensure_ascii=False, default=str)
        raise SetupError(f"No answer to check was found in the output, a {type(output).__name__}.")


class _Marker(Recorder):
    """Puts the verdict on a model's last chunk before the other handlers get it, as a graph's stream does."""

    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self._watch = watch
        self._chunks: dict[Any, list[AIMessageChunk]] = {}

    def on_llm_new_token(self, token: Any, **event: Any) -> Any:  # type: ignore[override]
        if chunks := self._completed(token, **event):
            self._mark(chunks)

    def _completed(self, token: Any, *, chunk: Any = None, run_id: Any, **_: Any) -> list[AIMessageChunk]:
        Recorder.on_llm_new_token(self, token, chunk=chunk, run_id=run_id)
        chunks = self._chunks.setdefault(run_id, [])
        chunks += [chunk.message] if isinstance(getattr(chunk, "message", None), AIMessageChunk) else []
        return chunks if chunks and chunks[-1].chunk_position == "last" and any(c.text for c in chunks[:-1]) else []

    def _mark(self, chunks: list[AIMessageChunk], stop: threading.Event | None = None) -> None:
        self.generations[-1].reply = whole = chunks[0] + chunks[1:]
        self._watch.judge(whole, stop)
        chunks[-1].response_metadata = self._watch.flagged(chunks[-1]).response_metadata
        chunks.clear()  # a second last chunk must not add the verdict to itself


class _AsyncMarker(_Marker):
    async def on_llm_new_token(self, token: Any, **event: Any) -> Any:  # type: ignore[override]
        if chunks := self._completed(token, **event):
            await off_loop(partial(self._mark, chunks))
