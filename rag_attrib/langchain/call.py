"""One call of a gated runnable: what it has seen, and what it may hand on."""

from __future__ import annotations

import json
import logging
import threading
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.runnables import AddableDict, RunnableConfig

from ..adapters.reasoning import tell
from ..adapters.tools import checked_prose
from ..core.verdict import METADATA_KEY, Status, Verdict
from ..errors import SetupError
from ..guard.streaming import AnswerStream
from . import outputs
from .blocks import searched
from .collector import Generation
from .evidence import record
from .hooks import install
from .options import Options
from .repair import NO_MODEL, Repair
from .replies import checked_message, renamed, with_prose, withhold
from .scene import Scene
from .shield import Shield
from .watch import feed_tokens

logger = logging.getLogger("rag_attrib")

_NO_DOCUMENTS = (
    "guard_model found no documents to check the answer against. Name them: guard_model(model, guard, "
    'sources="context") for a key of the graph\'s state, or sources= a list or a function of the messages.'
)


class Call:
    def __init__(self, options: Options, chain: Any, given: Any, config: RunnableConfig, streams: bool) -> None:
        install(options.guard)  # a wrapper that was unpickled was made in another process
        self.options, self._chain = options, chain
        self.shield = Shield(config, streams)
        self.scene = scene = Scene(options, given, config, self.shield)
        self.stream = AnswerStream(options.guard, question=scene.question, sources=scene.sources, **scene.trace())
        self.shield.when_prompted = scene.sources
        if not (streams or options.form or options.guard.on_ungrounded == "trim"):
            self.shield.when_writing = feed_tokens(self.stream, scene)
        self.id = f"lc_run--{uuid4()}"
        self.released = self._draft = ""
        self.output: Any = None  # the checked one
        self.shown = AIMessage("")
        self.verdict: Verdict | None = None
        if not isinstance(options.sources, str | None):
            scene.chosen()  # a fault in the user's function shows before the model is paid for

    def add(self, chunk: Any) -> str:
        """Take a chunk of the draft output. Returns its new answer text."""
        self.scene.output, text = outputs.added(self.scene.output, chunk, self.options.answer_key)
        self._draft += text
        self._name_writer([g for g in self.shield.answers() if g.text.startswith(self._draft)])
        return "" if self.options.form else text

    def _name_writer(self, writers: list[Generation]) -> None:
        """A draft is a model's only if it is that model's very text: a step may cut reasoning, or ask another."""
        kinds = {(writer.model, writer.reasons_apart) for writer in writers}
        tell(self.stream, *(kinds.pop() if len(kinds) == 1 else (None, False)))

    def finish(self, stop: threading.Event | None = None) -> str:
        """Judge the whole output and replace it. `stop` comes with an async call. Returns the text not yet out."""
        named, form, draft = self.options.answer_key, self.options.form, self.scene.output
        answer = outputs.require_answer(draft, named)
        calls_tools = isinstance(answer, AIMessage) and bool(answer.tool_calls or answer.invalid_tool_calls)
        self.shield.returned(str(answer) if calls_tools else outputs.text_of(answer))
        self._require_named_sources()
        if isinstance(answer, AIMessage) and calls_tools and not (form and form.read(answer)):
            rest, emptied = self._finish_tool_call(answer, stop), []
        else:
            beside, text = self._written_beside(draft), self._read(draft)
            rest, draft = self._finish_answer(stop)
            emptied = self._unfit(draft, beside, text)
        if carried := [*self.scene.carried(), *searched(answer)]:
            record(self.shown, carried)
        self.output = outputs.with_answer(draft, named, outputs.same_kind(answer, self.shown), emptied)
        return rest

    def _require_named_sources(self) -> None:
        key = self.options.sources
        if isinstance(key, str) and not self.options.may_search and self.scene.named_sources(key) is None:
            places = "the graph's state nor the prompt" if self.options.is_model else "the input nor the output"
            raise SetupError(f"sources={key!r} is a key of neither {places}.")

    def _unfit(self, output: Any, beside: list[str], draft: str) -> list[str]:
        """The fields to empty where `draft` failed: those written with it, and an earlier model's version of it."""
        assert self.verdict is not None
        key = outputs.answer_key(output, self.options.answer_key)
        if not key or (self.verdict.passed and not self.verdict.repairs):
            return []
        fit = [self.scene.given, self.verdict.text, [source.text for source in self.scene.sources()]]
        return [*([] if self.verdict.passed else beside), *outputs.written_fields(output, key, draft, fit)]

    def _written_beside(self, draft: Any) -> list[str]:
        key, last = outputs.answer_key(draft, self.options.answer_key), self.shield.answers()[-1:]
        reply = "".join(generation.text for generation in last) or self._read(draft)
        given = [self.scene.given, *(generation.messages for generation in last)]
        beside = outputs.written_fields(draft, key, reply, given) if key else []
        if beside and not self.options.answer_key:
            raise SetupError(
                f"The model also wrote the fields {beside}, which would go out unchecked. "
                f"Pass answer_key={key!r} to check that field alone and empty the others on a refusal."
            )
        return beside

    def _read(self, output: Any) -> str:
        answer = outputs.find_answer(output, self.options.answer_key)
        filled = self.options.form and self.options.form.read(answer)
        return filled.text if filled else outputs.text_of(answer)

    def _finish_answer(self, stop: threading.Event | None) -> tuple[str, Any]:
        """The text that is not out yet, and the output that the verdict is about: the draft, or its repair."""
        draft, repair = self.scene.output, None
        if self.options.guard.on_ungrounded == "repair":
            repair = Repair(self.scene, self.shield, self._chain, self._read)
            self.stream.repair_with = (repair.aask if stop else repair.ask) if repair.possible else None
        text = self._read(draft)
        self._name_writer([g for g in self.shield.answers() if g.text.strip() == text.strip()])
        rest, verdict = self.stream.close(text, stop), self.stream.verdict
        assert verdict is not None
        if repair and not repair.possible and verdict.claims:
            raise SetupError(NO_MODEL)
        self._require_documents(verdict)
        draft = repair.outputs[verdict.repairs] if repair and verdict.passed else draft
        self.verdict, self.shown = verdict, self._message(outputs.find_answer(draft, self.options.answer_key), verdict)
        if repair:
            repair.count_usage(self.shown)
        self.shown = self._identified(self.shown)
        return (str(self.shown.text) if self.options.form else rest), draft

    def _require_documents(self, verdict: Verdict) -> None:
        if self.options.is_model and not verdict.passed and not self.scene.looked():
            if verdict.status == Status.NO_SOURCES or (verdict.claims and self.scene.has_unplaced_text()):
                raise SetupError(_NO_DOCUMENTS)
            if all(source.standing for source in self.scene.sources()):
                logger.warning("Only the system prompt and facts= were evidence. %s", _NO_DOCUMENTS)

    def _message(self, answer: Any, verdict: Verdict) -> AIMessage:
        message = answer if isinstance(answer, BaseMessage) else AIMessage("")
        form = self.options.form
        filled = form and verdict.passed and form.read(message)
        if not (form and filled and isinstance(message, AIMessage)):
            return checked_message(message, verdict, verdict.text, self.options.annotations and message is answer)
        if not message.tool_calls:
            fields = filled.key and {**json.loads(message.text), filled.key: verdict.text}
            text = json.dumps(fields, ensure_ascii=False) if fields else str(message.text)
            return checked_message(message, verdict, text, False)
        whole: Any = message_chunk_to_message(message)
        whole = form.with_answer(with_prose(renamed(whole, self.id), ""), filled.key, verdict.text)
        whole.response_metadata[METADATA_KEY] = verdict.to_dict()
        return whole

    def _finish_tool_call(self, message: AIMessage, stop: threading.Event | None) -> str:
        """The calls go ahead. Prose beside them is kept only as far as it passes."""
        text = message.text and checked_prose(
            self.options.guard, self.scene.question(), str(message.text), self.scene.sources(), stop
        )
        whole: Any = message_chunk_to_message(message)
        self.shown = self._identified(whole) if text == whole.text else with_prose(renamed(whole, self.id), text)
        if self.released and text == whole.text:
            withhold(self.shown)  # the chunks will add up to plain text
        return text[len(self.released) :] if text.startswith(self.released) else ""

    def _identified(self, message: AIMessage) -> AIMessage:
        """A provider's id stays, unless text has gone out under ours: streams tell a repeated message by its id."""
        if message.id and not message.id.startswith("lc_") and not self.released:
            self.id = message.id
        return renamed(message, self.id)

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
        last = chunk.chunk_position == "last"
        output = self.output if last else self.scene.output
        key, piece = outputs.answer_key(output, self.options.answer_key), str(chunk.text)
        if isinstance(outputs.find_answer(output, self.options.answer_key), BaseMessage):
            piece = self._last_chunk(chunk) if last else chunk  # type: ignore[assignment]
        if key is None:
            return piece
        if not last:
            return AddableDict({key: piece})
        whole = outputs.with_answer(output, key, piece)
        return AddableDict(whole) if isinstance(whole, dict) else whole

    def _last_chunk(self, chunk: AIMessageChunk) -> AIMessageChunk:
        """After text that went out as plain strings, blocks would come out of order, and so the message has none."""
        names = ["usage_metadata"]
        if self.released == chunk.text:
            names += ["content", "response_metadata", "additional_kwargs"]
        return chunk.model_copy(update={name: getattr(self.shown, name) for name in names})
