"""One call under "flag" or "shadow". The app runs as it would alone, and a callback looks on."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import AddableDict, RunnableConfig

from ..adapters.watching import unchecked
from ..core.verdict import METADATA_KEY, Verdict
from ..errors import SetupError
from ..guard.case import Trace
from ..guard.streaming import AnswerStream
from ..runtime import off_loop, spawn
from . import outputs
from .collector import Collector, Generation, rebuilt
from .evidence import note
from .messages import chat_in
from .options import Options
from .scene import Scene


def feed_tokens(stream: AnswerStream, scene: Scene) -> Callable[[Generation, str], None]:
    """Lets `stream` check ahead where tokens go to a callback alone. A model that rewrites the question has none of
    the evidence yet. To feed the wrong model's tokens costs only time, since the whole answer is given at the end."""
    fed: list[Generation] = []

    def feed(generation: Generation, text: str) -> None:
        has_evidence = scene.options.is_model or scene.options.sources or scene.own.retrievals or scene.own.searches
        if not fed and has_evidence and not generation.run.retrieval:
            fed.append(generation)
        if generation in fed:
            stream.feed(text)

    return feed


class Watch:
    """`config` is the one to run the app with. Nothing here raises: a fault gives a verdict that says so."""

    def __init__(self, options: Options, given: Any, config: RunnableConfig, streams: bool, on_loop: bool) -> None:
        self.options, self._flags = options, options.guard.on_ungrounded == "flag"
        marks = self._flags and options.is_model and not streams
        own = (_AsyncMarker if on_loop else _Marker)(self) if marks else Collector()
        self.config: RunnableConfig = {**config, "callbacks": rebuilt(config, lambda handlers: [own, *handlers])}
        self.scene = scene = Scene(options, given, config, own)
        self._stream = AnswerStream(options.guard, question=scene.question, sources=scene.sources)
        if self._flags and not streams and not options.form:
            own.when_writing = feed_tokens(self._stream, scene)
        self._choosing = spawn(scene.chosen) if callable(options.sources) else None  # the answer must not wait for it
        self.verdict: Verdict | None = None
        self._judged = self._has_text = False
        self._held: list[Any] = []

    @property
    def written(self) -> bool:
        """Whether the models are done. A reader may close a stream once it has the answer, as `astream_events` does."""
        answers = self.scene.own.answers()
        return bool(answers) and answers[-1].reply is not None

    def passing(self, chunk: Any) -> list[Any]:
        """The chunks to send now. One that says it is the last waits for the verdict, unless it is the whole answer."""
        text = ""
        with suppress(Exception):  # chunks that don't add up leave the model's own text to be checked
            self.scene.output, text = outputs.added(self.scene.output, chunk, self.options.answer_key)
            self._stream.feed(text)
        message = outputs.find_answer(chunk, self.options.answer_key)
        waits = self._flags and getattr(message, "chunk_position", None) == "last" and (self._has_text or not text)
        self._has_text |= bool(text)
        sent, self._held = (self._held, [chunk]) if waits else ([*self._held, chunk], [])
        return sent

    def ending(self) -> list[Any]:
        """The last chunk, with the verdict. It is an empty one, if the app's own is out already."""
        output, named = self.scene.output, self.options.answer_key
        answer, key = outputs.find_answer(output, named), outputs.answer_key(output, named)
        if not self._held and self._flags and self.verdict and isinstance(answer, AIMessageChunk):
            empty = AIMessageChunk(content=answer.content[:0], id=answer.id, chunk_position="last")
            return [self.flagged(AddableDict({key: empty}) if key else empty)]
        return [self.flagged(chunk) for chunk in self._held]

    def flagged(self, output: Any) -> Any:
        """`output`, with the verdict in its message's metadata under "flag"."""
        named = self.options.answer_key
        answer = outputs.find_answer(output, named)
        if not (self._flags and self.verdict and isinstance(answer, BaseMessage)):
            return output
        metadata = {**answer.response_metadata, METADATA_KEY: self.verdict.to_dict()}
        message = answer.model_copy(update={"response_metadata": metadata})
        return outputs.with_answer(output, named, message)

    def judge(self, output: Any, stop: threading.Event | None = None) -> None:
        if self._judged:
            return
        self._judged, self.scene.output, guard, draft = True, output, self.options.guard, ""
        early = not self._flags and self._choosing and not self._choosing.done()
        try:
            if not early and (carried := self.scene.carried()):
                note([message for message in self.scene.place.chat if message.type != "tool"][-1], carried)
            if (found := self._draft(output)) is not None:
                draft, self._stream.trace = found, Trace.of(**self.scene.trace())
                if early:
                    self._stream.defer(draft)
                else:
                    self._stream.close(draft, stop)
                self.verdict = self._stream.verdict
        except Exception as error:
            self.verdict = unchecked(guard, error, draft, self._stream.trace, stop)

    async def ajudge(self, output: Any) -> None:
        if self._flags:
            await off_loop(partial(self.judge, output))
        else:
            self.judge(output)

    def _draft(self, output: Any) -> str | None:
        """None where the model calls a tool, and so has not answered yet."""
        fields, form = outputs.fields_of(output), self.options.form
        answer = outputs.find_answer(output, self.options.answer_key)
        if form and (filled := form.read(answer)):
            return filled.text
        if answer is None and (chat := chat_in(output)):
            answer = chat[-1]
        if answer is not None:
            return None if isinstance(answer, AIMessage) and answer.tool_calls else outputs.text_of(answer)
        if written := self.scene.own.answers():
            return written[-1].text
        if fields:
            return json.dumps(dict(fields), ensure_ascii=False, default=str)
        raise SetupError(f"No answer to check was found in the output, a {type(output).__name__}.")


class _Marker(Collector):
    """Puts the verdict on a model's last chunk before the other handlers get it, as a graph's stream does."""

    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self._watch = watch
        self._chunks: dict[Any, list[AIMessageChunk]] = {}

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: Any, **_: Any) -> Any:
        if whole := self._whole(token, chunk, run_id):
            self._watch.judge(whole)
            self._mark(chunk.message)

    def _whole(self, token: Any, chunk: Any, run_id: Any) -> AIMessageChunk | None:
        generation, message = self.generations.get(run_id), getattr(chunk, "message", None)
        begun = bool(generation and generation.text)
        Collector.on_llm_new_token(self, token, chunk=chunk, run_id=run_id)
        if not (generation and isinstance(message, AIMessageChunk)):
            return None
        self._chunks.setdefault(run_id, []).append(message)
        if message.chunk_position != "last" or not begun or self._watch.verdict:
            return None
        first, *rest = self._chunks[run_id]
        generation.reply = whole = first + rest
        return whole

    def _mark(self, message: AIMessageChunk) -> None:
        message.response_metadata = self._watch.flagged(message).response_metadata


class _AsyncMarker(_Marker):
    async def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: Any, **_: Any) -> Any:  # type: ignore[override]
        if whole := self._whole(token, chunk, run_id):
            await self._watch.ajudge(whole)
            self._mark(chunk.message)
