"""What the adapters of both frameworks need to know about a conversation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ..core.sources import Sources
from ..guard.guard import Guard

_EARLIER_TURNS = 2


def question_with_history(user_turns: Sequence[str]) -> str:
    """The last user turn, after the ones that a follow-up may lean on.

    The assistant's turns stay out. With them, the scorer would predict a repeated answer without any source.
    """
    return "\n".join([turn for turn in user_turns if turn.strip()][-1 - _EARLIER_TURNS :])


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
