"""Gate an answer that arrives in pieces."""

from __future__ import annotations

import re
import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from typing import Any

from ..core.limits import check_request
from ..core.request import Request
from ..core.sources import Sources
from ..core.verdict import Status, Verdict
from ..errors import LimitError, SetupError
from ..runtime import off_loop
from ..text.reasoning import CLOSING_TAG, OPENING_TAG, answer_start
from ..text.sentences import verbatim_mask
from .guard import Guard

_MAY_END = re.compile(r"[.!?\n。！？।؟|]")
_LOOKAHEAD = 60  # characters after a stop within which the splitter makes up its mind
# Each look at the draft goes over what came before, though no model reads that again. Looking only once the draft
# has grown by this share keeps the sum linear, and holds back less than a sentence of an ordinary answer.
_GROWTH = 1 / 32


class AnswerStream:
    """Holds a draft until it is checked. With the "trim" policy, each sentence is let out as soon as it is sure to
    stay, once the draft is known not to start inside a reasoning block.

    Args:
        question, sources: These may be functions, where they are only known once the draft has begun.
        reasoning: As for `Guard`, whose setting is the default. Set the attribute to False on seeing that the
            provider sends reasoning in a field of its own.
        model: Whatever tells this LLM and its reasoning settings from the others that the guard serves. After one
            grounded reply that did not start inside reasoning, its streams are not held.
    """

    def __init__(
        self,
        guard: Guard,
        *,
        question: str | Callable[[], str] = "",
        sources: Iterable[Any] | Callable[[], Sources],
        reasoning: bool | None = None,
        model: Hashable | None = None,
    ) -> None:
        if not isinstance(reasoning, bool | None) or not isinstance(model, Hashable):
            raise SetupError("reasoning must be True, False or None, and model a name or another hashable value.")
        self.guard, self.model = guard, model
        self.reasoning = guard.reasoning if reasoning is None else reasoning
        self._question, self._sources = question, sources if callable(sources) else guard.prepare(sources)
        self._pieces: list[str] = []
        self._length, self._looked, self._stop_at = 0, 0, -_LOOKAHEAD
        self._released = ""
        self._settled: Request | None = None
        # CAMAB would spend its whole budget again on each sentence, and the paper's gate judges only whole answers.
        self._holding = guard.on_ungrounded != "trim" or not guard.scorer.incremental or guard.gate == "paper"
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
        return self._release() if self._add(piece) else ""

    async def afeed(self, piece: str) -> str:
        return await off_loop(self._release) if self._add(piece) else ""

    def close(self, draft: str | None = None, stop: threading.Event | None = None) -> str:
        """Judge the whole draft, or `draft` in its place. Returns the rest of the text to show."""
        (question, sources), draft = self._given(), "".join(self._pieces) if draft is None else draft

        def parse() -> Request:
            request = Request.parse(question, draft, sources, self.reasoning)
            return replace(request, unanswered=not sources and draft == self.stand_in)

        verdict = self.guard.review(question, draft, sources, stop, parse)
        self._learn(draft, verdict)
        self.verdict = self.guard.deliverable(verdict)
        if verdict.text.startswith(self._released):
            return verdict.text[len(self._released) :]
        # What is out passed, but the end of the draft changed its reading, or could not be scored.
        out = set(self._released.split("\n"))
        return "\n\n" + "\n".join(dropwhile(out.__contains__, verdict.text.split("\n")))

    async def aclose(self, draft: str | None = None) -> str:
        return await off_loop(partial(self.close, draft))

    def _given(self) -> tuple[str, Sources]:
        question = self._question() if callable(self._question) else self._question
        sources = Sources.of(self._sources()) if callable(self._sources) else self._sources
        known = self._settled.sources if self._settled else sources  # equal sources keep what was read of them
        return question, known if known is sources or list(known) == list(sources) else sources

    def _learn(self, draft: str, verdict: Verdict) -> None:
        """One stray closing tag counts for good. Reasoning that was cut off has none, but is hardly grounded."""
        if self.model is None:
            return
        if CLOSING_TAG.search(draft, answer_start(draft, False)):
            self.guard.plain_models[self.model] = False
        elif verdict.status == Status.GROUNDED:
            self.guard.plain_models.setdefault(self.model, True)

    def _add(self, piece: str) -> bool:
        """Whether a sentence may have ended since the last look."""
        self._pieces.append(piece)
        self._length += len(piece)
        if _MAY_END.search(piece):
            self._stop_at = self._length
        due = self._length - self._looked > self._looked * _GROWTH and self._looked < self._stop_at + _LOOKAHEAD
        return due and not self._holding

    def _release(self, stop: threading.Event | None = None) -> str:
        request = self._extended()
        if request is None:
            return ""
        verdict = self.guard.decide(request.question, request.draft, request.sources, stop, lambda: request)
        self._holding = verdict.status == Status.ERROR
        if not any(claim.shown for claim in verdict.claims) or not verdict.text.startswith(self._released):
            return ""
        fresh, self._released = verdict.text[len(self._released) :], verdict.text
        return fresh

    def _extended(self) -> Request | None:
        """The request, if it has settled segments that it had not before."""
        (question, sources), draft, self._looked = self._given(), "".join(self._pieces), self._length
        try:
            check_request(question, draft, sources)
        except LimitError:
            self._holding = True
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
        """None for as long as the text so far may be reasoning."""
        plain = self.reasoning is False or (self.reasoning is None and self.guard.plain_models.get(self.model))
        start = answer_start(draft, self.reasoning)
        # A tag that reads as a word may yet be closed, and a closing tag in an open fence may turn out to be code.
        unpaired = start and self.reasoning is None and not answer_start(draft, False)
        doubtful = OPENING_TAG.match(draft, start) or (unpaired and verbatim_mask(draft)[start - 1])
        return start if (start or plain) and not doubtful else None
