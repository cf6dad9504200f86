"""Gate an answer that arrives in pieces."""

from __future__ import annotations

import re
import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from typing import Any

from ..core.limits import at_most_too_many, check_request
from ..core.request import Request
from ..core.sources import Sources
from ..core.verdict import Status, Verdict
from ..errors import LimitError, SetupError
from ..runtime import off_loop, spawn
from ..text.reasoning import CLOSING_TAG, OPENING_TAG, answer_start
from ..text.verbatim import verbatim_mask
from .callbacks import without_message
from .case import Case, Rewrite, Trace
from .guard import Guard
from .policy import BY_SENTENCE

_MAY_END = re.compile(r"[.!?\n。！？।؟|]")
_LOOKAHEAD = 60  # characters after a stop within which the splitter makes up its mind
# Each look at the draft goes over what came before, though no model reads that again. Looking only once the draft
# has grown by this share keeps the sum linear, and holds back less than a sentence of an ordinary answer.
_GROWTH = 1 / 32


class AnswerStream:
    """Checks each claim as soon as it is written, and holds the draft until all are. Under "trim" and "mark", each
    sentence is let out as soon as it is sure to stay, once the draft is known not to start inside a reasoning block,
    and up to the first that is for a judge to decide. Under "flag" and "shadow", every piece goes straight through.

    Args:
        question, sources: These may be functions, where they are only known once the draft has begun.
        reasoning: As for `Guard`, whose setting is the default. Set the attribute to False on seeing that the
            provider sends reasoning in a field of its own.
        model: Whatever tells this LLM and its reasoning settings from the others that the guard serves. After one
            grounded reply that did not start inside reasoning, its streams are not held.
        repair_with, metadata, run_id, thread_id: As for `Guard.check`.
    """

    def __init__(
        self,
        guard: Guard,
        *,
        question: str | Callable[[], str] = "",
        sources: Iterable[Any] | Callable[[], Sources],
        reasoning: bool | None = None,
        model: Hashable | None = None,
        repair_with: Rewrite | None = None,
        metadata: Mapping[str, Any] | None = None,
        run_id: object = None,
        thread_id: object = None,
    ) -> None:
        if not isinstance(reasoning, bool | None) or not isinstance(model, Hashable):
            raise SetupError("reasoning must be True, False or None, and model a name or another hashable value.")
        self.guard, self.model = guard, model
        self.repair_with, self.trace = repair_with, Trace.of(run_id, thread_id, metadata)
        self.reasoning = guard.reasoning if reasoning is None else reasoning
        self._question, self._sources = question, sources if callable(sources) else guard.prepare(sources)
        self._pieces: list[str] = []
        self._length, self._looked, self._stop_at = 0, 0, -_LOOKAHEAD
        self._released = ""
        self._shown: tuple[Sources, Verdict] | None = None  # what the released text was written from
        self._settled: Request | None = None
        self._known: Sources | None = None
        self._ahead: Future[None] | None = None
        self._reading, self._closed = False, threading.Event()  # whether the work ahead has its turn
        # CAMAB would spend its whole budget again on each sentence, and the paper's gate judges only whole answers.
        self._looking = guard.scorer.incremental and guard.on_ungrounded != "shadow"
        self._flows = guard.on_ungrounded in BY_SENTENCE and guard.gate != "paper"
        self.stand_in: str | None = None
        """What a framework writes when nothing was retrieved. It makes no claim, but is no answer to show either."""
        self.verdict: Verdict | None = None
        """The verdict without the draft, once the stream is closed."""

    def gate(self, pieces: Iterable[str]) -> Iterator[str]:
        """The text to show, in pieces."""
        for piece in pieces:
            if text := self.feed(piece):
                yield text
        if text := self.close():
            yield text

    async def agate(self, pieces: AsyncIterable[str]) -> AsyncIterator[str]:
        async for piece in pieces:
            if text := await self.afeed(piece):
                yield text
        if text := await self.aclose():
            yield text

    def feed(self, piece: str) -> str:
        """Add to the draft. Returns the text that may be shown now, which is often none."""
        return self._release() if self._add(piece) else self._passed(piece)

    async def afeed(self, piece: str) -> str:
        return await off_loop(self._release) if self._add(piece) else self._passed(piece)

    def close(self, draft: str | None = None, stop: threading.Event | None = None) -> str:
        """Judge the whole draft, or `draft` in its place. Returns the rest of the text to show."""
        self._looking, written = False, "".join(self._pieces)
        draft = written if draft is None else draft
        if not self._reading:  # under overload it may never get one
            self._closed.set()
            self._ahead = None
        try:
            verdict = self.guard.submit(self._case(draft), stop)
        finally:
            self._closed.set()
        self._learn(draft, verdict)
        self.verdict = self.guard.deliverable(verdict)
        if not self.guard.gates:
            return draft[len(written) :] if draft.startswith(written) else ""
        if verdict.text.startswith(self._released):
            return verdict.text[len(self._released) :]
        # What is out passed, but the end of the draft changed its reading, or could not be scored.
        out = set(self._released.split("\n"))
        return "\n\n" + "\n".join(dropwhile(out.__contains__, verdict.text.split("\n")))

    async def aclose(self, draft: str | None = None) -> str:
        return await off_loop(partial(self.close, draft))

    def defer(self, draft: str) -> None:
        """Under "shadow", in place of `close`: the functions for the question and the sources are called later too."""
        self.guard.defer(partial(self._case, draft))

    def _case(self, draft: str) -> Case:
        """Where the app's own function for the sources fails, a policy that only watches has an error to report."""
        try:
            question, sources = self._given()
        except Exception as error:
            if self.guard.gates:
                raise
            cause = f"The question or the sources could not be had. {without_message(error)}"
            return Case.failed(cause, draft, self.trace)

        def parse() -> Request:
            request = Request.parse(question, draft, self.guard.with_facts(sources), self.reasoning)
            return replace(request, unanswered=not sources and draft == self.stand_in)

        case = Case.of(question, draft, sources, trace=self.trace, repair_with=self.repair_with)
        shown = self._shown[1] if self._shown and self._shown[0] is sources else None
        return replace(case, shown=shown, parse=parse, awaited=self._ahead, reasoning=self.reasoning)

    def _given(self) -> tuple[str, Sources]:
        question = self._question() if callable(self._question) else self._question
        sources = at_most_too_many(self._sources()) if callable(self._sources) else self._sources
        self._known = known = sources.reusing(self._known)
        return question, known

    def _learn(self, draft: str, verdict: Verdict) -> None:
        """One stray closing tag counts for good. Reasoning that was cut off has none, but is hardly grounded."""
        if self.model is None or verdict.repairs:
            return
        if CLOSING_TAG.search(draft, answer_start(draft, False)):
            self.guard.plain_models[self.model] = False
        elif verdict.status == Status.GROUNDED:
            self.guard.plain_models.setdefault(self.model, True)

    def _add(self, piece: str) -> bool:
        """Whether to look for text to let out. Where none can go out early, new claims are read in the background."""
        self._pieces.append(piece)
        self._length += len(piece)
        if _MAY_END.search(piece):
            self._stop_at = self._length
        if not self._flows and self._due() and (self._ahead is None or self._ahead.done()):
            self._ahead = spawn(self._read_ahead, self._closed)
        return self._flows and self._due()

    def _due(self) -> bool:
        """Whether a sentence may have ended since the last look. Under overload, only finished drafts are read."""
        grown = self._length - self._looked > self._looked * _GROWTH
        return self._looking and grown and self._looked < self._stop_at + _LOOKAHEAD and not self.guard.overloaded

    def _passed(self, piece: str) -> str:
        return "" if self.guard.gates else piece

    def _read_ahead(self) -> None:
        """What the models find is kept with the sources, for `close`. That also meets again whatever fails here."""
        try:
            while self._due():
                if request := self._extended():
                    with self.guard.turn(request.question, request.draft, request.sources, self.guard.ends_from_now()):
                        self._reading = True
                        self.guard.assess(request)
                    self._reading = False
        except Exception:
            self._looking = False

    def _release(self, stop: threading.Event | None = None) -> str:
        request = self._extended()
        if request is None or self._known is None:
            return ""
        sources = self._known
        verdict = self._decide(request, sources, stop)
        if (doubted := self._first_doubt(request, verdict)) is not None:
            self._flows = False
            if not request.answer.opening(doubted):
                return ""
            verdict = self._decide(request.before(doubted), sources, stop)
        if not any(claim.shown for claim in verdict.claims) or not verdict.text.startswith(self._released):
            return ""
        fresh, self._released, self._shown = verdict.text[len(self._released) :], verdict.text, (sources, verdict)
        return fresh

    def _decide(self, request: Request, sources: Sources, stop: threading.Event | None) -> Verdict:
        verdict = self.guard.decide(Case(request.question, request.draft, sources, parse=lambda: request), stop)
        self._looking = self._looking and verdict.status != Status.ERROR
        return verdict

    def _first_doubt(self, request: Request, verdict: Verdict) -> int | None:
        """The first segment that is for the judge, who reads only finished answers."""
        answer, claims = request.answer, {claim.start: claim for claim in verdict.claims}
        judged = (claims.get(answer.offsets[segment.start]) for segment in answer.segments)
        return next((number for number, claim in enumerate(judged) if self.guard.doubts(claim)), None)

    def _extended(self) -> Request | None:
        """The request, if it has settled segments that it had not before."""
        (question, given), draft = self._given(), "".join(self._pieces)
        sources, self._looked = self.guard.with_facts(given), len(draft)
        try:
            check_request(question, draft, sources)
        except LimitError:
            self._looking = False
            return None
        start = self._answer_start(draft)
        if start is None:
            return None
        known = self._settled
        if known is None or (known.question, known.sources, known.answer.start) != (question, sources, start):
            known = Request.parse(question, "", sources)
        self._settled = known.extended(draft, start)
        return self._settled if len(self._settled.answer.segments) > len(known.answer.segments) else None

    def _answer_start(self, draft: str) -> int | None:
        """None for as long as the text so far may be reasoning. Text that stays held is read on the chance."""
        known = self.guard.plain_models.get(self.model, not self._flows)
        plain = self.reasoning is False or (self.reasoning is None and known)
        start = answer_start(draft, self.reasoning)
        # A tag that reads as a word may yet be closed, and a closing tag in an open fence may turn out to be code.
        unpaired = start and self.reasoning is None and not answer_start(draft, False)
        doubtful = OPENING_TAG.match(draft, start) or (unpaired and verbatim_mask(draft)[start - 1])
        return start if (start or plain) and not doubtful else None
