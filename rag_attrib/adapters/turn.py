"""One answer on its way through a guard, whichever framework writes it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from ..cite.markers import without_citations
from ..core.sources import Source, Sources
from ..core.verdict import Status, Verdict
from ..guard.callbacks import notify
from ..guard.case import Case, Rewrite, Trace
from ..guard.guard import Guard
from ..guard.streaming import AnswerStream
from ..runtime import off_loop
from .conversation import Preparation, chat_evidence
from .tools import delivered_whole
from .watching import defers, harmless, repairs


class Turn:
    """The question and the evidence may change until the turn is closed, and are read from other threads."""

    stand_in: str | None = None  # what the framework writes when nothing was retrieved

    def __init__(self, guard: Guard, question: str, trace: Trace) -> None:
        self.guard, self.question, self.trace = guard, question, trace
        self.current: list[Any] = []
        self.earlier: list[Source] = []
        self.standing: list[str] = []
        self.listeners: list[Callable[[Verdict], None]] = []
        self.verdict: Verdict | None = None  # without the draft; it stays None where the check comes later
        self._prepared: Callable[[Iterable[Any]], Sources] = Preparation(guard).of
        self.restart()

    def evidence(self) -> list[Source]:
        return chat_evidence(self.earlier, self.current, self.standing)

    def rewriter(self) -> Rewrite | None:
        """What mends a draft. It is asked for only where the policy repairs."""
        return None

    def restart(self) -> None:
        """Forget what was fed. What was read of the sources stays."""
        self.draft, self.stream = "", self._new_stream()

    def free(self) -> None:
        """Let go of what the scorer has read. A turn is in reference cycles, and the collector may come late."""
        self._prepared, self.stream = Sources, self._new_stream()

    def _new_stream(self) -> AnswerStream:
        stream = AnswerStream(self.guard, question=lambda: self.question, sources=self.sources, **vars(self.trace))
        stream.stand_in = self.stand_in
        return stream

    @property
    def whole(self) -> bool:
        """Whether the first draft went out as it was written. If not, whatever may repeat it has to go too."""
        return self.verdict is not None and delivered_whole(self.guard, self.verdict) and not self.verdict.repairs

    @property
    def record(self) -> dict[str, Any] | None:
        """The verdict as an app gets it."""
        return self.verdict.to_dict() if self.verdict else None

    def sources(self) -> Sources:
        """This turn's come first, so that a citation's index is that of a retrieved chunk."""
        with harmless(self.guard):
            if self.current or self.draft != self.stand_in:
                return self._prepared(sorted(self.evidence(), key=lambda source: source.earlier or source.standing))
        return Sources([])

    def read_ahead(self, streams: bool) -> None:
        """Start on the sources as the LLM starts, unless that could hold up a token that goes out live."""
        if self.guard.gates or not (streams or defers(self.guard)):
            self.sources()

    def feed(self, piece: str) -> str:
        """Add to the draft. Returns the text that may be shown now."""
        with harmless(self.guard):
            self.draft += piece
            return self.stream.feed(piece)
        return piece

    async def afeed(self, piece: str) -> str:
        if not self.guard.gates:
            return self.feed(piece)
        self.draft += piece
        return await self.stream.afeed(piece)

    def close(self, draft: str | None = None, stop: threading.Event | None = None) -> str:
        """Judge what was fed, or `draft` in its place. Returns the rest of the text to show."""
        rest = ""
        with harmless(self.guard), ExitStack() as ending:
            ending.callback(self.free)
            self.draft = self.draft if draft is None else draft
            self.stream.repair_with = self.rewriter() if repairs(self.guard) else None
            rest = self.stream.close(draft, stop)
            if (verdict := self.stream.verdict) and not defers(self.guard):
                self.verdict = verdict
                for listener in self.listeners:
                    listener(verdict)
        return rest

    async def aclose(self, draft: str | None = None) -> str:
        return self.close(draft) if defers(self.guard) else await off_loop(partial(self.close, draft))

    def passes(self, text: str, stop: threading.Event | None = None) -> bool:
        """Whether the evidence bears out a text that is no answer. Nothing is reported."""
        return self.guard.decide(Case.of(self.question, text, self.sources()), stop).passed

    def check_inside(self, tool: str, draft: str, stop: threading.Event | None = None) -> tuple[str, Verdict]:
        """What a model wrote inside a tool, as the agent may read it: without markers, which it would copy,
        and with any warning of an unsupported claim.

        It is no answer, so only a failure is reported, with the tool's name in its metadata, and none raises.
        """
        guard, trace = self.guard, replace(self.trace, metadata={**self.trace.metadata, "tool": tool})
        case = Case.of(self.question, draft, self.sources(), trace=trace)
        self.free()
        verdict = guard.decide(case, stop)
        if verdict.status == Status.UNGROUNDED and repairs(guard) and (rewriter := self.rewriter()):
            verdict = guard.review(replace(case, repair_with=rewriter), stop)
        elif not verdict.passed:
            notify(guard.on_verdict, verdict)
        return without_citations(verdict), verdict
