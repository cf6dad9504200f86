"""A conversation's evidence, kept from one turn to the next.

All of it stays in this process, beside the memory. For a memory that is restored elsewhere there are the tool results
in its messages, and the cited passages in the notes on its answers.
"""

from __future__ import annotations

import ast
import json
import re
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from llama_index.core.llms import ChatMessage, MessageRole

from ...adapters.conversation import chat_evidence
from ...core.sources import Source, Sources
from ...core.verdict import Verdict
from ..blocks import calls_in, documents_in
from ..history import NOTE_KEY, user_turns
from .trail import HANDOFF, result_of

_OBSERVATION = re.compile(r"^Action: (.*)\nAction Input: (.*)\nObservation: ", re.M)
_latest: dict[int, Ledger] = {}  # by the identity of the memory, or of a workflow's context


@dataclass
class Ledger:
    """For one turn."""

    asked: list[str] = field(default_factory=list)  # the user's turns, up to this one
    earlier: list[Source] = field(default_factory=list)
    current: list[Source] = field(default_factory=list)
    passages: list[Source] = field(default_factory=list)  # those that were cited
    skipped: list[str] = field(default_factory=list)  # the tools that failed, or whose results a model wrote

    @classmethod
    def of(cls, memory: Any, saved: Mapping[str, Any] | None = None) -> Ledger:
        if id(memory) not in _latest:
            weakref.finalize(memory, _latest.pop, id(memory), None)
            fields: dict[str, Any] = {
                name: [x if isinstance(x, str) else Source(**x) for x in items] for name, items in (saved or {}).items()
            }
            _latest[id(memory)] = cls(**fields)
        return _latest[id(memory)]

    def to_dict(self) -> dict[str, Any]:
        return {name: [x if isinstance(x, str) else x.to_dict() for x in items] for name, items in vars(self).items()}

    def next_turn(
        self, memory: Any, history: Sequence[ChatMessage], question: str, restored: Iterable[Source]
    ) -> Ledger:
        """One memory may be reset, or be given another user's history. Then only what was `restored` counts."""
        asked = user_turns(history)
        same = 0 < len(asked) <= len(self.asked) and all(
            ours in theirs for ours, theirs in zip(reversed(self.asked), reversed(asked), strict=False)
        )
        earlier = [*self.earlier, *self.current] if same else list(restored)
        _latest[id(memory)] = ledger = Ledger([*(self.asked[-len(asked) :] if same else asked), question], earlier)
        return ledger

    def add(self, evidence: Iterable[Any]) -> None:
        self.earlier = chat_evidence(self.earlier, [])  # which keeps it within bounds
        self.current += [source for source in dict.fromkeys(Sources.of(evidence)) if source not in self.current]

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


def from_history(
    messages: Sequence[ChatMessage], tools: Collection[str] | None = (), written: Collection[str] = ()
) -> Iterator[Source]:
    """The evidence in a history that we didn't see being made, oldest first.

    Results count if they are of `tools`, where None means all, and not of those that a model has `written`.
    """
    calls = {call.tool_call_id: call for message in messages for call in calls_in(message)}
    results: list[Source] = []
    for message in messages:
        if message.role == MessageRole.TOOL:
            call = calls.get(message.additional_kwargs.get("tool_call_id"))
            name, arguments = (call.tool_name, _arguments(call.tool_kwargs)) if call else ("", {})
            if (tools is None or name in tools) and (name not in written if call else not written):
                yield from documents_in(message.blocks)
                results += result_of(name, arguments, message.content or "")
        elif message.role == MessageRole.ASSISTANT and not calls_in(message):
            note = message.additional_kwargs.get(NOTE_KEY, {})
            observed = [s for s in _observations(message.content or "") if tools is None or s.title in tools]
            results += [source for source in observed if source.title not in written]
            yield from (source for source in results if source.title not in (HANDOFF, *note.get("skipped", ())))
            yield from (Source(**source) for source in note.get("sources", ()))
            results = []
        elif message.role == MessageRole.USER:
            yield from documents_in(message.blocks)
    yield from (source for source in results if source.title != HANDOFF)


def _arguments(given: Mapping[str, Any] | str) -> Mapping[str, Any]:
    """OpenAI's are kept as JSON text, and ReAct's as Python's."""
    for parse in (json.loads, ast.literal_eval) if isinstance(given, str) else ():
        with suppress(ValueError, SyntaxError, TypeError):
            return dict(parse(str(given)))
    return {} if isinstance(given, str) else given


def _observations(text: str) -> Iterator[Source]:
    """A ReAct agent saves its whole turn as one message."""
    for step in text.split("\nThought: ") if text.startswith("Thought: ") else ():
        if found := _OBSERVATION.search(step):
            yield from result_of(found[1], _arguments(found[2]), step[found.end() :])
