"""One call of a gate, under a policy that may change or hold the answer."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from langchain_core.caches import BaseCache
from langchain_core.exceptions import OutputParserException
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.runnables import AddableDict, RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.retry import RunnableRetry

from ..adapters.fields import changed, with_parts
from ..adapters.fixed import says_something
from ..adapters.reasoning import tell
from ..adapters.tools import checked_prose
from ..adapters.watching import holds, repairs
from ..cite.markers import without_citations
from ..core.verdict import METADATA_KEY, Status, UngroundedError, Verdict
from ..errors import SetupError
from ..guard.case import Case
from ..guard.streaming import AnswerStream
from . import outputs, replies
from .citations import CitedChunk, cited
from .evidence import Evidence
from .exposure import ExposureCheck, hiding
from .graphs import enclosing
from .holdings import runnables_in
from .inherited import SOUND_KEY
from .listeners import Listeners
from .messages import for_the_model
from .options import Options
from .recorder import Generation, Recorder
from .repair import NO_MODEL, Repair, writer_of
from .results import record, searched
from .watch import feed_tokens

logger = logging.getLogger("rag_attrib")

_HIDDEN_ERROR = "A step failed on the model's reply. Its error quotes that unchecked text, and is this one's __cause__."
_GOT_CHECKED_TEXT = (
    "The functions after the model got the cited answer or the refusal. If one needs the reply as it was written, "
    "put it in an output parser: class Cut(BaseOutputParser), with the function as its parse(self, text)."
)
_MAYBE_STORED = (
    "An answer failed that drew on prompt text which may have come from the graph's store, and so is no evidence. "
    "If that text is yours, keep it in a constant of the node's module, or pass it as Guard(facts=...). If it is a "
    "search's, call store.as_retriever().invoke(query) in place of similarity_search."
)
_NO_DOCUMENTS = (
    'No documents were found to check the answer against. Name them: sources="context" for a key of the input or the '
    "graph's state, or sources= a list or a function. Or guard the whole chain with guard_chain, and let it search "
    "through a retriever: store.as_retriever().invoke(query) in place of store.similarity_search(query)."
)


class Call:
    """`given`, `config` and `context` are what the chain runs with. `root` is the id of the run around the gate."""

    def __init__(self, chain: Any, options: Options, given: Any, config: RunnableConfig, streams: bool, root: Any):
        guard, outer = options.guard, enclosing(config, gates=True)
        parent: Call | None = outer.call if outer else None
        owner = parent if options.placed else None  # the chain's own call
        self._chain, self.options, self._streams = chain, options, streams
        self._nested, self._at_model = bool(owner), bool(owner) and isinstance(chain, BaseLanguageModel)
        self._recorder = recorder = Recorder() if owner else ExposureCheck(config)
        self._listeners = listeners = Listeners(config, recorder, ("on_retriever",), self._nested)
        self.config, self.context = listeners.config, listeners.context
        self.in_pieces = streams or (bool(listeners.streams) and not holds(guard) and _streams_alike(chain))
        self.send, self.asend = listeners.send, listeners.asend
        self.given = given if self._at_model else for_the_model(given, guard)
        self.evidence: Evidence = owner.evidence if owner else Evidence(options, given, config, recorder, outer)
        self.evidence.remembered += outputs.texts_in([outputs.fields_of(given).get(k) for k in options.memory_keys])
        self.trace: dict[str, Any] = owner.trace if owner else self.evidence.trace(root)
        self.stream = AnswerStream(guard, question=self.evidence.question, sources=self.evidence.sources, **self.trace)
        self.inner: list[Call] = []  # the gates within, whose verdict may be this one's too
        self.early = ""  # what went out before the verdict
        self.answer = ""  # what the verdict is on
        self.shown: AIMessage | None = None
        self.verdict: Verdict | None = None
        self._draft: Any = None
        self.passed_beside: set[str] = owner.passed_beside if owner else set()  # in fields beside the answer
        self._text, self._id = "", f"lc_run--{uuid4()}"
        recorder.call, recorder.repairs, recorder.when_prompted = self, repairs(guard), self.evidence.sources
        if holds(guard) and not (self.in_pieces or options.form):
            recorder.when_writing = feed_tokens(self.stream, self.evidence, self.inner)
        judges_alike = parent and parent.options.guard is guard and (owner or parent.options.sources is None)
        if parent and judges_alike and not parent.options.form:
            parent.inner.append(self)
        self.evidence.look_back()
        if not isinstance(options.sources, str | None):
            self.evidence.chosen()  # a fault in the user's function shows before the model is paid for

    @contextmanager
    def hiding(self) -> Iterator[None]:
        try:
            with hiding(self._recorder, OutputParserException(_HIDDEN_ERROR)):
                yield
        except Exception as error:
            if any(call.options.followed and call.shown for call in self.inner):
                error.add_note(_GOT_CHECKED_TEXT)
            raise

    def add(self, chunk: Any) -> str:
        """Take a chunk of the draft output. Returns the text for the guard to read ahead."""
        self._draft, text = outputs.added(self._draft, chunk, self.options.answer_key)
        self.evidence.output, self._text = self._draft, self._text + text
        self._name_writer([g for g in self._recorder.answers() if g.text.startswith(self._text)])
        return text if self.in_pieces and not (self.options.form or self.inner) else ""

    def _name_writer(self, writers: list[Generation]) -> None:
        """A draft is a model's only if it is that model's very text: a step may cut reasoning, or ask another."""
        kinds = {(writer.model, writer.reasons_apart) for writer in writers}
        tell(self.stream, *(kinds.pop() if len(kinds) == 1 else (None, False)))

    def release(self, text: str) -> list[Any]:
        """The chunks for text that has passed, here or at a gate within."""
        if any(call.early.startswith(self._text) for call in self.inner) and self._text.startswith(self.early):
            text = self._text[len(self.early) :]
        if not text or self.options.followed:
            return []
        self.early += text
        return self._chunks(self._draft, CitedChunk(content=text, id=self._id))

    def finish(self, stop: threading.Event | None = None) -> list[Any]:
        """Judge the whole output. Returns it with the checked answer, or what is left of that to stream."""
        form, named, output = self.options.form, self.options.answer_key, self._draft
        answer = outputs.find_answer(output, named) if form else outputs.require_answer(output, named)
        calls_tools = outputs.calls_tools(answer) and not outputs.filled(form, answer)
        if self._leaves_to_the_chain(outputs.text_of(answer), calls_tools):
            return [output]
        if isinstance(key := self.options.sources, str) and not self.options.may_search and self._lacks_sources():
            places = "the graph's state nor the prompt" if self.options.is_model else "the input nor the output"
            raise SetupError(f"sources={key!r} is a key of neither {places}.")
        notes = self.evidence.settle("" if calls_tools else self._read(output))
        output, shown, rest = self._tool_call(answer, stop) if calls_tools else self._answer(stop)
        output = self._with_checked_fields(output, str(shown.text), stop)
        if shown.id and not shown.id.startswith("lc_") and not self.early:
            self._id = shown.id  # a provider's stays, unless text is out under ours: streams tell a repeat by its id
        self.shown = shown = replies.renamed(shown, self._id)
        if carried := [*self.evidence.carried(), *searched(answer)]:
            record(shown, carried)
        if notes:
            shown.response_metadata[SOUND_KEY] = notes
        if answer is not None:
            output = outputs.with_answer(output, named, outputs.same_kind(answer, shown))
        chunks = self._chunks(output, replies.last_chunk(CitedChunk, shown, rest, bool(self.early)))
        return chunks if self._streams and answer is not None else [output]

    def _lacks_sources(self) -> bool:
        return isinstance(self.options.sources, str) and self.evidence.named_sources() is None

    def _leaves_to_the_chain(self, text: str, calls_tools: bool) -> bool:
        """Where functions follow a model, it may have written data or a query. Then their output is checked."""
        is_data = calls_tools or text.lstrip().startswith(("{", "[", "<", "```json"))
        unready = self._lacks_sources() or (self.options.followed and (is_data or not self.evidence.looked()))
        return self._at_model and not self.early and unready

    def _tool_call(self, message: Any, stop: threading.Event | None) -> tuple[Any, AIMessage, str]:
        """The calls go ahead. Prose beside them is kept only as far as it passes."""
        whole: Any = message_chunk_to_message(message)
        guard, evidence = self.options.guard, self.evidence
        text = whole.text and checked_prose(guard, evidence.question(), str(whole.text), evidence.sources(), stop)
        shown = whole if text == whole.text else replies.with_prose(replies.renamed(whole, self._id), text)
        if self.early and text == whole.text:
            replies.withhold(replies.renamed(shown, self._id))  # the chunks will add up to plain text
        return self._draft, shown, text[len(self.early) :] if text.startswith(self.early) else ""

    def _answer(self, stop: threading.Event | None) -> tuple[Any, AIMessage, str]:
        """The output less what else is unfit, the message to show, and its text that is not out yet."""
        named, form, output, text = self.options.answer_key, self.options.form, self._draft, self._read(self._draft)
        beside = [] if form else self._written_beside(text)
        if done := self._checked_within(text):
            assert done.verdict and done.shown
            self.answer = text = done.answer
            self.verdict, shown, rest = self.options.guard.deliverable(done.verdict), done.shown, ""
            answer: Any = outputs.find_answer(output, named)
            if METADATA_KEY in getattr(answer, "response_metadata", ()) and answer.text == shown.text:
                shown = message_chunk_to_message(answer)  # type: ignore[assignment]  # with what a step added to it
        else:
            output, shown, rest = self._judged(self._as_drafted(text), stop)
        assert self.verdict
        if form and outputs.find_answer(output, named) is None:
            output = outputs.with_form(form, output, self.verdict)
        elif (key := outputs.answer_key(output, named)) and (self.verdict.repairs or not self.verdict.passed):
            fit = [self.evidence.given, self.verdict.text, [source.text for source in self.evidence.sources()]]
            unfit = [*([] if self.verdict.passed else beside), *outputs.written_fields(output, key, text, fit)]
            output = with_parts(output, dict.fromkeys(unfit))
        if form or self.inner or self.options.followed:
            rest = shown.text[len(self.early) :] if shown.text.startswith(self.early) else f"\n\n{shown.text}"
        return output, shown, rest

    def _with_checked_fields(self, output: Any, shown: str, stop: threading.Event | None) -> Any:
        """What other replies left beside the answer, such as an agent's steps, is kept only as far as it passes."""
        if not (key := outputs.answer_key(output, self.options.answer_key)) or self.options.form:
            return output
        question, sources = self.evidence.question(), self.evidence.sources()

        def check(text: str) -> str:
            if text in self.passed_beside or not says_something(text):
                return text
            verdict = self.options.guard.decide(Case.of(question, text, sources), stop)
            if verdict.passed:
                self.passed_beside.add(text)
                return text
            return without_citations(verdict) if any(claim.shown for claim in verdict.claims) else ""

        # `answer_key=` lets the other fields of the answer's own reply through, if that has passed.
        named = self.options.answer_key and self.verdict and self.verdict.passed
        writer = writer_of(self.answer, self._recorder) if named else None
        written = [(g.text, g.prompt) for g in self._recorder.generations if g is not writer]
        given = " ".join(outputs.texts_in([self.evidence.given, shown, [source.text for source in sources]]))
        others = {name: value for name, value in outputs.fields_of(output).items() if name != key}
        return with_parts(output, changed(others, lambda value: outputs.with_checked(value, written, given, check)))

    def _checked_within(self, text: str) -> Call | None:
        """The gate whose verdict is on this very text. A refusal at the answering model stands, whatever follows it."""
        for call in reversed(self.inner):
            if call.verdict and call.shown:
                refused = not (call.verdict.passed or any(claim.shown for claim in call.verdict.claims))
                if text.strip() == call.shown.text.strip() or (refused and call.options.placed):
                    return call
        return None

    def _as_drafted(self, text: str) -> str:
        """Where a step has added to a checked answer, all is checked again, without what the first check wrote."""
        for call in self.inner:
            if call.shown and call.shown.text and call.answer:
                text = text.replace(call.shown.text, call.answer)
        return text

    def _judged(self, text: str, stop: threading.Event | None) -> tuple[Any, AIMessage, str]:
        guard, output, repair = self.options.guard, self._draft, None
        if repairs(guard):
            repair = Repair(self._chain, self.options, self.given, self._recorder, self.context, output, self._read)
            self.stream.repair_with = repair.asker(stop)
        self._name_writer([g for g in self._recorder.answers() if g.text.strip() == text.strip()])
        try:
            rest, verdict = self.stream.close(text, stop), self.stream.verdict
        except UngroundedError as error:  # the chain's own gate raises it, or a fallback would take it for an outage
            if not self._at_model:
                raise
            rest, verdict = error.verdict.text, error.verdict
        assert verdict is not None
        if repair and not self.stream.repair_with and verdict.claims:
            raise SetupError(NO_MODEL)
        self._require_documents(verdict, text)
        output = repair.outputs[verdict.repairs] if repair and verdict.passed else output
        self.verdict, self.answer = verdict, guard.unmarked(verdict.text) if verdict.repairs else text
        answer = outputs.find_answer(output, self.options.answer_key)
        shown = outputs.checked(self.options.form, answer, verdict, self._id)
        if self.options.annotations and isinstance(answer, BaseMessage) and not self.options.form:
            shown = cited(shown, verdict)
        return output, repair.with_usage(shown) if repair else shown, rest

    def _read(self, output: Any) -> str:
        answer = outputs.find_answer(output, self.options.answer_key)
        filled = outputs.filled(self.options.form, output if answer is None else answer)
        return filled.text if filled else outputs.text_of(answer)

    def _written_beside(self, text: str) -> list[str]:
        key, last = outputs.answer_key(self._draft, self.options.answer_key), self._recorder.answers()[-1:]
        given = [self.given, *(generation.messages for generation in last), *(call.shown for call in self.inner)]
        beside = outputs.written_fields(self._draft, key, last[0].text if last else text, given) if key else []
        if beside and not self.options.answer_key:
            raise SetupError(
                f"The model also wrote the fields {beside}, which would go out unchecked. "
                f"Pass answer_key={key!r} to check that field alone and empty the others on a refusal."
            )
        return beside

    def _require_documents(self, verdict: Verdict, text: str) -> None:
        unsourced = verdict.status == Status.NO_SOURCES
        if verdict.passed or not (verdict.claims or unsourced):
            return
        beside_a_store = any(generation.own_texts is not None for generation in self._recorder.generations)
        if beside_a_store and self.evidence.rests_on_unplaced_text(text):
            logger.warning(_MAYBE_STORED)
        if self.evidence.looked():
            return
        if (self.options.is_model and unsourced) or self.evidence.rests_on_unplaced_text(text):
            raise SetupError(_NO_DOCUMENTS)
        logger.warning("Only the system prompt and facts= were evidence. %s", _NO_DOCUMENTS)

    def _chunks(self, output: Any, chunk: AIMessageChunk) -> list[Any]:
        """Tell the listeners of a checked chunk, and give it in the type that the chain streams."""
        self._listeners.show(chunk, self.evidence.question)
        named, last = self.options.answer_key, chunk.chunk_position == "last"
        key = outputs.answer_key(output, named)
        piece = chunk if isinstance(outputs.find_answer(output, named), BaseMessage) else str(chunk.text)
        whole = outputs.with_answer(output, named, piece) if last or not key else {key: piece}
        return [AddableDict(whole) if isinstance(whole, dict) else whole] if self._streams else []

    def abandon(self, stop: threading.Event | None = None) -> None:
        """The reader has closed the stream, and so nothing more is shown."""

    def end(self) -> None:
        self._listeners.end(self.shown or (None if self._nested else AIMessage("")))
        self._recorder.call = self._recorder.when_prompted = self._recorder.when_writing = None


def _streams_alike(chain: Any) -> bool:
    """Whether `stream` may stand in for the app's `invoke`. It has no retries, no cache, and no late fallback."""
    parts = list(runnables_in(chain))
    models = [part for part in parts if isinstance(part, BaseLanguageModel)]
    caches = [get_llm_cache() if model.cache in (None, True) else model.cache for model in models]
    return not any(isinstance(part, RunnableRetry | RunnableWithFallbacks | BaseCache) for part in (*parts, *caches))
