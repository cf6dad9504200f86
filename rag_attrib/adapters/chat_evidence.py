"""A conversation's evidence, kept from one turn to the next beside a memory that has no room for it."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..core.sources import Source, Sources
from ..core.verdict import Verdict
from .conversation import chat_evidence
from .stand_in import original

_KEPT_QUESTIONS = 20
_latest: dict[int, ChatEvidence] = {}  # by the identity of the memory


@dataclass
class ChatEvidence:
    """As of one turn."""

    asked: list[str] = field(default_factory=list)  # the user's turns, up to this one
    earlier: list[Source] = field(default_factory=list)
    current: list[Source] = field(default_factory=list)
    passages: list[Source] = field(default_factory=list)  # those that were cited
    skipped: list[str] = field(default_factory=list)  # the tools that failed, or whose results a model wrote

    @classmethod
    def of(cls, memory: Any, saved: Mapping[str, Any] | None = None) -> ChatEvidence:
        memory = original(memory)
        if id(memory) not in _latest:
            weakref.finalize(memory, _latest.pop, id(memory), None)
            fields: dict[str, Any] = {
                name: [x if isinstance(x, str) else Source(**x) for x in items] for name, items in (saved or {}).items()
            }
            _latest[id(memory)] = cls(**fields)
        return _latest[id(memory)]

    def to_dict(self) -> dict[str, Any]:
        return {name: [x if isinstance(x, str) else x.to_dict() for x in items] for name, items in vars(self).items()}

    def next_turn(self, memory: Any, asked: list[str], question: str, restored: Iterable[Source]) -> ChatEvidence:
        """One memory may be reset, or be given another user's history. Then only what was `restored` counts."""
        retried = [] if self.current else self.asked[:-1]  # a turn that failed is in no history, and left no evidence
        same = next((known for known in (self.asked, retried) if _ends_with(known, asked)), [])
        earlier = [*self.earlier, *self.current] if same else list(restored)
        turn = ChatEvidence([*(same[-len(asked) :] if same else asked), question], earlier)
        _latest[id(original(memory))] = turn
        return turn

    def add(self, evidence: Iterable[Any]) -> None:
        self.earlier = chat_evidence(self.earlier, [])  # which keeps it within bounds
        self.current += [source for source in dict.fromkeys(Sources.of(evidence)) if source not in self.current]

    def add_turn(self, question: str, evidence: Iterable[Any]) -> None:
        """For a chat that has no history of messages."""
        self.earlier = chat_evidence([*self.earlier, *evidence], [])
        self.asked = [*self.asked, question][-_KEPT_QUESTIONS:]

    def cite(self, verdict: Verdict, sources: Sequence[Source]) -> None:
        """Keep each cited sentence with its neighbours, which may say what it speaks of.

        A source without an id or an address is a tool's plain result or the app's own text, which can be had again.
        """
        sentences = verdict.attribution.sentences if verdict.attribution else ()
        for citation in (citation for claim in verdict.claims for citation in claim.citations):
            if citation.source < len(sources) and ((source := sources[citation.source]).id or source.url):
                own = [s for s in sentences if s.source == citation.source]
                start = max((s.start for s in own if s.end <= citation.start), default=citation.start)
                end = min((s.end for s in own if s.start >= citation.end), default=citation.end)
                page = {"page_label": source.page} if source.page else {}
                passage = Source(source.text[start:end], source.name, source.id, source.url, page)
                self.passages = list(dict.fromkeys([*self.passages, passage]))

    def note(self) -> dict[str, Any]:
        sources = [{key: value for key, value in p.to_dict().items() if value} for p in self.passages if p.text]
        return {key: value for key, value in (("sources", sources), ("skipped", sorted(set(self.skipped)))) if value}


def _ends_with(known: list[str], asked: list[str]) -> bool:
    return 0 < len(asked) <= len(known) and all(map(str.__contains__, reversed(asked), reversed(known)))
