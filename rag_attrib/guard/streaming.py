"""Gate an answer that arrives in pieces."""

from __future__ import annotations

import re
import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from itertools import dropwhile
from typing import Any

from ..core.limits import check_request
from ..core.request import Request
from ..core.sources import Sources
from ..core.verdict import Status, Verdict
from ..errors import LimitError
from ..runtime import off_loop
from .guard import Guard

_MAY_END = re.compile(r"[.!?\n。！？।؟|]")
_LOOKAHEAD = 60  # characters after a stop within which the splitter makes up its mind
_SETTLED = re.compile(r"\w\W+\w|\w\s|[^\x00-\u2e7f]{2}")


class AnswerStream:
    """Holds a draft until it is checked. With the "trim" policy, each sentence is let out as soon as it passes.
    CAMAB would spend its whole budget again on each sentence, so with it the draft is always held.

    `sources` and `question` may be functions, where they are only known once the draft has begun.
    """

    def __init__(
        self,
        guard: Guard,
        *,
        question: str | Callable[[], str] = "",
        sources: Iterable[Any] | Callable[[], Sources],
    ) -> None:
        self.guard = guard
        self._question, self._sources = question, sources if callable(sources) else guard.prepare(sources)
        self._draft = self._released = ""
        self._checked = 0
        self._holding = guard.on_ungrounded != "trim" or not guard.scorer.incremental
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
        question, sources = self._request()
        verdict = self.guard.review(question, self._draft if draft is None else draft, sources, stop)
        self.verdict = self.guard.deliverable(verdict)
        if verdict.text.startswith(self._released):
            return verdict.text[len(self._released) :]
        # What is out passed, but the end of the draft changed its reading, or could not be scored.
        out = self._released.split("\n")
        return "\n\n" + "\n".join(dropwhile(out.__contains__, verdict.text.split("\n")))

    async def aclose(self, draft: str | None = None) -> str:
        return await off_loop(partial(self.close, draft))

    def _request(self) -> tuple[str, Sources]:
        question = self._question() if callable(self._question) else self._question
        return question, self._sources() if callable(self._sources) else self._sources

    def _add(self, piece: str) -> bool:
        """Whether a sentence may just have ended."""
        self._draft += piece
        recent = max(self._checked, len(self._draft) - len(piece) - _LOOKAHEAD)
        return not self._holding and bool(_MAY_END.search(self._draft, recent))

    def _release(self, stop: threading.Event | None = None) -> str:
        question, sources = self._request()
        try:
            check_request(question, self._draft, sources)
        except LimitError:
            self._holding = True
            return ""
        answer = Request.parse(question, self._draft, sources).answer
        if len(answer.segments) < 2 or answer.clean.startswith(("{", "[")):
            return ""
        last = answer.segments[-1]
        whole = answer.segments[:-1] if _SETTLED.search(answer.clean, last.start) else answer.segments[:-2]
        ends = [segment.end for segment in whole]
        end = answer.original(0, ends[-1])[1] if ends else 0
        if end <= self._checked:
            return ""
        self._checked = end
        verdict = self.guard.decide(question, self._draft[:end], sources, stop)
        self._holding = verdict.status == Status.ERROR
        if not any(claim.shown for claim in verdict.claims):
            return ""
        text = verdict.text.rsplit("\n\nSources:\n", 1)[0] if self.guard.references else verdict.text
        if not text.startswith(self._released):
            return ""
        fresh, self._released = text[len(self._released) :], text
        return fresh
