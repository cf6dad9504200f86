"""A workflow's streamed events. Any of them may carry the draft, so only those that can't go out before the verdict."""

from __future__ import annotations

import threading
from functools import cached_property
from typing import Any

from ...adapters.written import letters
from ...guard.case import Case
from ..turn import Turn
from .constants import made_of
from .payloads import RESPONSES, STREAMS, Path, edited, has_unknown, put, texts_in


class HeldEvents:
    """No model wrote the `constants` of the workflow's code, or the run's `inputs`."""

    def __init__(self, turn: Turn, constants: list[str], inputs: list[str]) -> None:
        self._turn, self._known, self._inputs = turn, [*constants, *inputs], inputs
        self.answered = False  # whether the run has an answer to check
        self._held: list[Any] = []
        self._written: dict[type, list[Any]] = {}  # those of them that a model may have written

    @property
    def withheld(self) -> bool:
        """Whether some of the answer didn't go out, or is still to be checked."""
        return self.answered and not self._turn.whole

    def is_fixed(self, value: Any) -> bool:
        if isinstance(value, RESPONSES | STREAMS) or has_unknown(value):
            return False
        return all(made_of(text, self._known) for text in texts_in(value).values() if text)

    def add(self, event: Any) -> tuple[bool, str]:
        """Whether the event is held, and the piece of a draft that it may be. One that is held holds up the rest."""
        texts = [text for text in texts_in(event).values() if text]
        # Once an LLM writes, a word of the code may be a token by chance, and the input may be its echo.
        writing = type(event) in self._written or (bool(texts) and self._turn.trail.llm is not None)
        by_chance = all(len(text.split()) <= 1 or made_of(text, self._inputs) for text in texts)
        written = (writing and by_chance) or not self.is_fixed(event)
        if written:
            self._written.setdefault(type(event), []).append(event)
        if self._written:
            self._held.append(event)
        piece = getattr(event, "delta", texts[0] if len(texts) == 1 else "")
        return bool(self._written), piece if written and isinstance(piece, str) else ""

    def streamed(self) -> str:
        """The longest text that was streamed: the answer, where the result has none."""
        texts = [text for events in self._written.values() for text in _joined(events).values()]
        return max([text for text in texts if not self._is_source(text)] or texts, key=len, default="")

    def released(self, stop: threading.Event | None) -> list[Any]:
        """The held events that may go out, now that the turn is closed."""
        outcomes: dict[int, Any] = {}
        for events in self._written.values():
            outcomes |= dict.fromkeys(map(id, events))
            outcomes |= self._as_answer(events) or self._passing(events, stop)
        return [shown for event in self._held if (shown := outcomes.get(id(event), event)) is not None]

    def _as_answer(self, events: list[Any]) -> dict[int, Any]:
        """If these events carry the draft, they become one, with the checked text."""
        verdict, draft = self._turn.verdict, letters(self._turn.draft)
        carrying = [
            path
            for path, text in _joined(events).items()
            if draft in letters(text) and (letters(text) == draft or not self._is_source(text))
        ]
        if not (verdict and draft and carrying):
            return {}
        last = next(event for event in reversed(events) if texts_in(event).keys() & carrying)
        shown = self.cleaned(last)
        for path in texts_in(shown).keys() & carrying:
            shown = put(shown, path, verdict.text)
        return {id(last): shown}

    def _passing(self, events: list[Any], stop: threading.Event | None) -> dict[int, Any]:
        """Other text that a model may have written goes out only if it passes too, and no draft was withheld."""
        turn = self._turn
        if self.withheld:
            return {}
        text = "\n".join(text for text in _joined(events).values() if not self._is_source(text))
        unchecked = letters(text) not in letters(turn.draft)
        if unchecked and not turn.guard.decide(Case.of(turn.question, text, turn.sources()), stop).passed:
            return {}
        # An object that we can't look into may hold a reply that nothing checked, as beside the result "Done.".
        keep_unknown = turn.trail.llm is None or (turn.verdict is not None and bool(turn.verdict.claims))
        return {id(event): edited(self.cleaned(event), str, keep_unknown) for event in events}

    def cleaned(self, value: Any) -> Any:
        """A value with the checked text for the draft. If that was withheld, whatever may repeat it is emptied."""
        turn = self._turn
        of_sources = {text for source in turn.sources() for text in (source.text, source.name, source.url, source.id)}

        def edit(text: str) -> str:
            if turn.verdict and text.strip() == turn.draft.strip():
                return turn.verdict.text
            return text if not self.withheld or text in of_sources or made_of(text, self._known) else ""

        return edited(value, edit, keep_unknown=not self.withheld)

    def _is_source(self, text: str) -> bool:
        """Whether `text` is nothing but whole sources, which an app may show beside the answer."""
        rest = letters(text)
        for source in self._source_letters:
            rest = rest.replace(source, "")
        return not rest

    @cached_property
    def _source_letters(self) -> list[str]:
        return sorted((letters(source.text) for source in self._turn.sources()), key=len, reverse=True)


def _joined(events: list[Any]) -> dict[Path, str]:
    """What each text in some events of one type adds up to. A text may be a piece, or repeat all that came before."""
    pieces: dict[Path, list[str]] = {}
    for event in events:
        for path, text in texts_in(event).items():
            pieces.setdefault(path, []).append(text)
    return {
        path: texts[-1] if all(map(str.startswith, texts[1:], texts)) else "".join(texts)
        for path, texts in pieces.items()
    }
