"""What the adapters of both frameworks need to know about a conversation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..core.sources import Source, Sources
from ..guard.guard import Guard

_EARLIER_TURNS = 2
_EARLIER_CHARACTERS, _EARLIER_SOURCES = 300_000, 1_000


def question_with_history(user_turns: Sequence[str]) -> str:
    """The last user turn, after the ones that a follow-up may lean on. Each is one line, so the last can be told.

    The assistant's turns stay out. With them, the scorer would predict a repeated answer without any source.
    """
    turns = latest_turns(user_turns)
    return turns[0] if len(turns) == 1 else "\n".join(" ".join(turn.split()) for turn in turns)


def latest_turns(user_turns: Sequence[str]) -> list[str]:
    return [turn for turn in user_turns if turn.strip()][-1 - _EARLIER_TURNS :]


def chat_evidence(earlier: Iterable[Any], current: Iterable[Any], standing: Iterable[str] = ()) -> list[Source]:
    """Earlier turns' sources, oldest first, then this turn's, then the fixed text of the app's prompt.

    A chunk that came again counts once. Past a limit the oldest go, or a long chat would end in refusals for size.
    """
    fresh = list(Sources.of(current))
    seen, kept, room = {(source.heading, source.text) for source in fresh}, [], _EARLIER_CHARACTERS
    for source in reversed(Sources.of(earlier)):
        if (source.heading, source.text) not in seen and len(source.heading) + len(source.text) <= room:
            seen.add((source.heading, source.text))
            kept.append(replace(source, earlier=True))
            room -= len(source.heading) + len(source.text)
    fixed = [Source(text, standing=True) for text in standing if text.strip()]
    return [*reversed(kept[:_EARLIER_SOURCES]), *fresh, *fixed]


class Preparation:
    """One request's prepared sources, kept for as long as the evidence stays the same."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._sources = Sources([])

    def of(self, items: Iterable[Any]) -> Sources:
        sources, known = Sources.of(items), self._sources
        if list(sources) != list(known):
            self._sources = known = self._guard.prepare(sources)
        return known
