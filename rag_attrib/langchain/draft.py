"""What the chain or model behind a gate writes, from its first chunk to the verdict."""

from __future__ import annotations

import threading
from contextvars import Context
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import AIMessage, BaseMessage, message_chunk_to_message

from ..adapters.fields import changed, with_parts
from ..adapters.fixed import says_something
from ..adapters.reasoning import tell
from ..adapters.tools import checked_prose
from ..adapters.watching import repairs
from ..cite.markers import without_citations
from ..core.verdict import METADATA_KEY, UngroundedError, Verdict
from ..errors import SetupError
from ..guard.case import Case
from ..guard.streaming import AnswerStream
from . import missing, outputs, replies
from .citations import cited
from .evidence import Evidence
from .inherited import SOUND_KEY
from .messages import for_the_model
from .options import Options
from .recorder import Generation, Recorder
from .repair import NO_MODEL, Repair, writer_of
from .results import record, searched

_DATA = ("{", "[", "<", "```json")


class Draft:
    """`chain` writes it from `given`. After `check`, `output` is fit to go out, and `shown` is its answer."""

    def __init__(self, chain: Any, options: Options, given: Any, evidence: Evidence, seen: Recorder, context: Context):
        self._chain, self.options, self.evidence, self._context = chain, options, evidence, context
        self.recorder = seen  # of `chain` alone, while the evidence may be that of a whole chain around it
        self._at_model = options is not evidence.options and isinstance(chain, BaseLanguageModel)  # of a guarded chain
        self.given = given if self._at_model else for_the_model(given, options.guard)
        self.stream = AnswerStream(
            options.guard, question=evidence.question, sources=evidence.sources, **evidence.trace()
        )
        self.inner: list[Draft] = []  # those of the gates within, whose verdict may be this one's too
        self.output: Any = None
        self.text = ""  # so far, and then what the verdict is on
        self.early = ""  # what went out before the verdict
        self.id = f"lc_run--{uuid4()}"
        self.shown: AIMessage | None = None
        self.verdict: Verdict | None = None

    @property
    def answer(self) -> Any:
        """A structured answer that is parsed already has none, whatever its fields are called. It is read whole."""
        is_parsed = self.options.form and not isinstance(self.output, BaseMessage)
        return None if is_parsed else outputs.find_answer(self.output, self.options.answer_key)

    def enclose(self, draft: Draft) -> None:
        """If a gate within judges as this one would, it does the reading, and its verdict is taken over."""
        own, other = self.options, draft.options
        if other.guard is own.guard and (other.placed or own.sources is None) and not own.form:
            self.recorder.when_writing = None
            self.inner.append(draft)

    def add(self, chunk: Any) -> str:
        """Returns the text for `stream` to read ahead."""
        self.output, text = outputs.added(self.output, chunk, self.options.answer_key)
        self.evidence.output, self.text = self.output, self.text + text
        self._name_writer([g for g in self.recorder.answers() if g.text.startswith(self.text)])
        return "" if self.options.form or self.inner else text

    def _name_writer(self, writers: list[Generation]) -> None:
        """A draft is a model's only if it is that model's very text: a step may cut reasoning, or ask another."""
        kinds = {(writer.model, writer.reasons_apart) for writer in writers}
        tell(self.stream, *(kinds.pop() if len(kinds) == 1 else (None, False)))

    def release(self, passed: str) -> str:
        """The text that may go out now, since it has `passed` here or at a gate within."""
        if any(draft.early.startswith(self.text) for draft in self.inner) and self.text.startswith(self.early):
            passed = self.text[len(self.early) :]
        passed = "" if self.options.followed else passed
        self.early += passed
        return passed

    def check(self, stop: threading.Event | None) -> str:
        """Judge the whole output. Returns the text of `shown` that is not out yet."""
        form, named = self.options.form, self.options.answer_key
        answer = self.answer if form else outputs.require_answer(self.output, named)
        calls_tools = outputs.calls_tools(answer) and not outputs.filled(form, answer)
        if self._is_for_the_chain(outputs.text_of(answer), calls_tools):
            return ""
        self.text = drafted = "" if calls_tools else self._read(self.output)
        missing.require_key(self.evidence)
        notes = self.evidence.settle(self.text)
        own = [] if form or calls_tools else self._written_with_the_answer()
        shown, rest = self._tool_call(answer, stop) if calls_tools else self._reused() or self._judged(stop)
        if form and answer is None and self.verdict:
            self.output = outputs.with_form(form, self.output, self.verdict)
        elif key := outputs.answer_key(self.output, named):
            self.output = self._with_checked_fields(key, own, drafted, str(shown.text), stop)
        if shown.id and not shown.id.startswith("lc_") and not self.early:
            self.id = shown.id  # a provider's stays, unless text is out under ours: streams tell a repeat by its id
        self.shown = shown = replies.renamed(shown, self.id)
        if carried := [*self.evidence.carried(), *searched(answer)]:
            record(shown, carried)
        if notes:
            shown.response_metadata[SOUND_KEY] = notes
        if answer is not None:
            self.output = outputs.with_answer(self.output, named, outputs.same_kind(answer, shown))
        return shown.text[len(self.early) :] if shown.text.startswith(self.early) else rest

    def _is_for_the_chain(self, text: str, calls_tools: bool) -> bool:
        """Where functions follow a model, it may have written data or a query. Then their output is checked."""
        if not self._at_model or self.early:
            return False
        is_data = calls_tools or text.lstrip().startswith(_DATA)
        return missing.lacks_key(self.evidence) or (self.options.followed and (is_data or not self.evidence.looked()))

    def _tool_call(self, message: Any, stop: threading.Event | None) -> tuple[AIMessage, str]:
        """The calls go ahead. Prose beside them is kept only as far as it passes."""
        whole: Any = message_chunk_to_message(message)
        guard, evidence = self.options.guard, self.evidence
        text = whole.text and checked_prose(guard, evidence.question(), str(whole.text), evidence.sources(), stop)
        if text != whole.text:
            return replies.with_prose(replies.renamed(whole, self.id), text), ""
        if self.early:
            replies.withhold(replies.renamed(whole, self.id))  # the chunks will add up to plain text
        return whole, ""

    def _reused(self) -> tuple[AIMessage, str] | None:
        """What a gate within showed for this very text. A refusal at the answering model stands, whatever follows."""
        for draft in reversed(self.inner):
            if not (draft.verdict and (shown := draft.shown)):
                continue
            refused = not (draft.verdict.passed or any(claim.shown for claim in draft.verdict.claims))
            if self.text.strip() == shown.text.strip() or (refused and draft.options.placed):
                self.text, self.verdict = draft.text, self.options.guard.deliverable(draft.verdict)
                if METADATA_KEY in getattr(self.answer, "response_metadata", ()) and self.answer.text == shown.text:
                    shown = message_chunk_to_message(self.answer)  # type: ignore[assignment]  # a step may add to it
                return shown, f"\n\n{shown.text}"
        return None

    def _judged(self, stop: threading.Event | None) -> tuple[AIMessage, str]:
        """The message to show, and how to go on if it does not begin with what went out early."""
        options, recorder, text, repair = self.options, self.recorder, self.text, None
        for draft in self.inner:  # a step has added to a checked answer, and so all is checked again as it was drafted
            if draft.shown and draft.shown.text and draft.text:
                text = text.replace(draft.shown.text, draft.text)
        if repairs(options.guard):
            repair = Repair(self._chain, options, self.given, recorder, self._context, self.output, self._read)
            self.stream.repair_with = repair.asker(stop)
        self._name_writer([g for g in recorder.answers() if g.text.strip() == text.strip()])
        try:
            rest, verdict = self.stream.close(text, stop), self.stream.verdict
        except UngroundedError as error:  # the chain's own gate raises it, or a fallback would take it for an outage
            if not self._at_model:
                raise
            rest, verdict = "", error.verdict
        assert verdict is not None
        if repair and not self.stream.repair_with and verdict.claims:
            raise SetupError(NO_MODEL)
        missing.require_documents(self.evidence, verdict, text)
        self.output = repair.outputs[verdict.repairs] if repair and verdict.passed else self.output
        self.verdict, self.text = verdict, options.guard.unmarked(verdict.text) if verdict.repairs else text
        shown = outputs.checked(options.form, self.answer, verdict, self.id)
        if options.annotations and isinstance(self.answer, BaseMessage) and not options.form:
            shown = cited(shown, verdict)
        return repair.with_usage(shown) if repair else shown, f"\n\n{shown.text}" if self.inner else rest

    def _written_with_the_answer(self) -> list[str]:
        """The other fields of the answer's own reply. Only `answer_key=` lets them out unchecked."""
        key, last = outputs.answer_key(self.output, self.options.answer_key), self.recorder.answers()[-1:]
        given = [self.given, *(generation.messages for generation in last), *(draft.shown for draft in self.inner)]
        own = outputs.written_fields(self.output, key, last[0].text if last else self.text, given) if key else []
        if own and not self.options.answer_key:
            raise SetupError(
                f"The model also wrote the fields {own}, which would go out unchecked. "
                f"Pass answer_key={key!r} to check that field alone and empty the others on a refusal."
            )
        return own

    def _with_checked_fields(self, key: str, own: list[str], drafted: str, shown: str, stop: Any) -> Any:
        """What repeats a failed draft goes. What other replies left, such as an agent's steps, has to pass."""
        evidence, output, passed = self.evidence, self.output, bool(self.verdict and self.verdict.passed)
        question, sources = evidence.question(), evidence.sources()
        fit = " ".join(outputs.texts_in([evidence.given, shown, [source.text for source in sources]]))
        if self.verdict and (self.verdict.repairs or not passed):
            repeating = outputs.written_fields(output, key, drafted if self.verdict.repairs else self.text, fit)
            output = with_parts(output, dict.fromkeys(repeating if passed else [*own, *repeating]))

        def check(text: str) -> str:
            is_new = text not in evidence.passed and says_something(text)
            verdict = is_new and self.options.guard.decide(Case.of(question, text, sources), stop)
            if not verdict or verdict.passed:
                evidence.passed.add(text)
                return text
            return without_citations(verdict) if any(claim.shown for claim in verdict.claims) else ""

        writer = writer_of(self.text, self.recorder) if self.options.answer_key and passed else None
        written = [(g.text, g.prompt) for g in self.recorder.generations if g is not writer]
        others = {name: value for name, value in outputs.fields_of(output).items() if name != key}
        return with_parts(output, changed(others, lambda value: outputs.with_checked(value, written, fit, check)))

    def _read(self, output: Any) -> str:
        filled = outputs.filled(self.options.form, output)
        return filled.text if filled else outputs.text_of(outputs.find_answer(output, self.options.answer_key))
