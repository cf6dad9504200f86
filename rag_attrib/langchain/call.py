"""One call of a guarded runnable: what it has seen, and what it may hand on."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.runnables import AddableDict, RunnableConfig

from ..adapters.conversation import Preparation, question_with_history
from ..adapters.reasoning import tell
from ..adapters.tools import checked_prose, delivered_whole
from ..core.sources import Sources
from ..core.verdict import Verdict
from ..errors import SetupError
from ..guard.guard import Guard
from ..guard.streaming import AnswerStream
from . import outputs
from .collector import Generation
from .hooks import install
from .messages import checked_message, documents_in, tool_evidence, user_turns, with_prose
from .shield import Shield

SourcesOption = Callable[[Any], Iterable[Any]] | str | Iterable[Any] | None


@dataclass(frozen=True)
class Options:
    guard: Guard
    sources: SourcesOption = None
    answer_key: str | None = None
    annotations: bool = True
    question: Callable[[Any], str] | None = None


class Call:
    def __init__(self, options: Options, given: Any, config: RunnableConfig, streams: bool) -> None:
        install()  # a wrapper that was unpickled was made in another process
        self.options, self.given = options, given
        self.shield = Shield(config, streams, lambda _: self.sources())
        self.stream = AnswerStream(options.guard, question=self.question, sources=self.sources)
        self.id = f"lc_run--{uuid4()}"
        self.released = ""
        self._draft = ""
        self.output: Any = None  # the draft output while the chain runs, then the checked one
        self.shown = AIMessage("")
        self.verdict: Verdict | None = None
        self._preparation = Preparation(options.guard)
        chosen: Any = options.sources
        self._chosen = Sources.of(chosen(given) if callable(chosen) else chosen) if not _by_run(chosen) else None

    def question(self) -> str:
        if self.options.question:
            return self.options.question(self.given)
        return question_with_history([*self.shield.history, *user_turns(self.given)])

    def sources(self) -> Sources:
        key = self.options.sources
        if self._chosen is not None:
            found: Iterable[Any] = self._chosen
        elif isinstance(key, str):
            value = self._field(key)
            found = [value] if isinstance(value, str) else value or []
        else:
            tools = [s for g in self.shield.answers()[-1:] for s in tool_evidence(g.messages)]
            found = self.shield.documents() or [*documents_in(self.given)] or [*documents_in(self.output)] or tools
        return self._preparation.of(found)

    def _field(self, key: str) -> Any:
        return {**(outputs.fields_of(self.given) or {}), **(outputs.fields_of(self.output) or {})}.get(key)

    def add(self, chunk: Any) -> str:
        """Take a chunk of the draft output. Returns its new answer text."""
        adds = isinstance(chunk, str | BaseMessage | AddableDict)  # a parser's dicts each repeat the ones before
        self.output = self.output + chunk if adds and self.output is not None else chunk
        text = outputs.text_of(outputs.find_answer(chunk, self.options.answer_key)) if adds else ""
        self._draft += text
        self._name_writer([g for g in self.shield.answers() if g.text.startswith(self._draft)])
        return text

    def _name_writer(self, writers: list[Generation]) -> None:
        """A draft is a model's only if it is that model's very text: a step may cut reasoning, or ask another."""
        kinds = {(writer.model, writer.reasons_apart) for writer in writers}
        tell(self.stream, *(kinds.pop() if len(kinds) == 1 else (None, False)))

    def finish(self, stop: threading.Event | None = None) -> str:
        """Judge the whole output and replace it. Returns the answer text that is not out yet."""
        named, draft = self.options.answer_key, self.output
        answer, key = outputs.require_answer(draft, named), outputs.answer_key(draft, named)
        text = outputs.text_of(answer)
        calls_tools = isinstance(answer, AIMessage) and bool(answer.tool_calls or answer.invalid_tool_calls)
        self.shield.returned(str(answer) if calls_tools else text)
        if isinstance(self.options.sources, str) and self._field(self.options.sources) is None:
            raise SetupError(f"sources={self.options.sources!r} is a key of neither the input nor the output.")
        if isinstance(answer, AIMessage) and calls_tools:
            rest, changes = self._finish_tool_call(answer, stop), {}
        else:
            last = self.shield.answers()[-1:]
            reply = "".join(generation.text for generation in last) or text
            beside = outputs.written_fields(
                draft, key, reply, [self.given, *(generation.messages for generation in last)]
            )
            if beside and not named:
                raise SetupError(
                    f"The model also wrote the fields {beside}, which would go out unchecked. "
                    f"Pass answer_key={key!r} to check that field alone and empty the others on a refusal."
                )
            self._name_writer([g for g in self.shield.answers() if g.text.strip() == text.strip()])
            rest, self.verdict = self.stream.close(text, stop), self.stream.verdict
            assert self.verdict is not None
            message = answer if isinstance(answer, BaseMessage) else AIMessage("")
            self.shown = checked_message(message, self.verdict, self.id, self.options.annotations and message is answer)
            changes = dict.fromkeys(() if delivered_whole(self.options.guard, self.verdict) else beside)
        checked = outputs.same_kind(answer, self.shown)
        self.output = outputs.with_fields(draft, {**changes, key: checked}) if key else checked
        return rest

    def _finish_tool_call(self, message: AIMessage, stop: threading.Event | None) -> str:
        """The calls go ahead. Prose beside them is kept only as far as it passes."""
        text = checked_prose(self.options.guard, self.question(), str(message.text), self.sources(), stop)
        whole: Any = message_chunk_to_message(message)
        self.shown = (whole if text == whole.text else with_prose(whole, text)).model_copy(update={"id": self.id})
        return text[len(self.released) :] if text.startswith(self.released) else ""

    def event_chunk(self, text: str, last: bool) -> AIMessageChunk:
        """Checked text as a model's chunk. The last carries the rest of the message, but no usage."""
        self.released += text
        if not last:
            return AIMessageChunk(content=text, id=self.id)
        calls = [
            tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=index)
            for index, call in enumerate(self.shown.tool_calls)
        ]
        hidden = ("output_version", "token_usage", "usage")
        metadata = {key: value for key, value in self.shown.response_metadata.items() if key not in hidden}
        return AIMessageChunk(
            content=text,
            id=self.id,
            name=self.shown.name,
            tool_call_chunks=calls,
            response_metadata=metadata,
            chunk_position="last",
        )

    def output_chunk(self, chunk: AIMessageChunk) -> Any:
        """An event chunk in the type that the chain streams. The chunks add up to the checked output."""
        last, key = chunk.chunk_position == "last", outputs.answer_key(self.output, self.options.answer_key)
        piece: Any = str(chunk.text)
        if isinstance(outputs.find_answer(self.output, self.options.answer_key), BaseMessage):
            piece = self._message_chunk(chunk, last)
        if key is None:
            return piece
        if not last:
            return AddableDict({key: piece})
        whole = outputs.with_fields(self.output, {key: piece})
        return AddableDict(whole) if isinstance(whole, dict) else whole

    def _message_chunk(self, chunk: AIMessageChunk, last: bool) -> AIMessageChunk:
        if not last:
            return chunk
        update = {
            name: getattr(self.shown, name) for name in ("usage_metadata", "response_metadata", "additional_kwargs")
        }
        blocks = self.shown.content
        if self.released == chunk.text:
            update["content"] = blocks
        elif self.verdict and isinstance(blocks, list):  # the text so far went out as plain strings
            update["content"] = [{**blocks[0], "text": str(chunk.text)}]  # type: ignore[dict-item]
        return chunk.model_copy(update=update)


def _by_run(sources: SourcesOption) -> bool:
    return sources is None or isinstance(sources, str)
