"""A workflow's streamed events. Any of them may carry the draft, so only those that can't go out before the verdict."""

from __future__ import annotations

import threading
from typing import Any

from ...adapters.written import letters
from ...guard.case import Case
from ..turn import Turn
from .payloads import RESPONSES, STREAMS, edited, fields_of, made_of, texts_in, with_fields


class HeldEvents:
    """No model wrote the `constants` of the workflow's code, or the run's `inputs`."""

    def __init__(self, constants: list[str], inputs: list[str]) -> None:
        self._known, self._inputs = [*constants, *inputs], inputs
        self._held: list[Any] = []
        self._written: dict[type, list[Any]] = {}  # those of them that a model may have written

    def is_fixed(self, value: Any) -> bool:
        if isinstance(value, RESPONSES | STREAMS):
            return False
        return all(made_of(text, self._known) for text in texts_in(value) if text)

    def add(self, event: Any, writing: bool) -> tuple[bool, str]:
        """Whether the event is held, and the piece of a draft that it may be. One that is held holds up the rest.

        Once an LLM is `writing`, a word of the code may be a token by chance, and the input may be its echo.
        """
        texts = list(filter(None, texts_in(event)))
        doubtful = all(len(text.split()) <= 1 or made_of(text, self._inputs) for text in texts)
        written = (doubtful and (type(event) in self._written or (writing and bool(texts)))) or not self.is_fixed(event)
        if written:
            self._written.setdefault(type(event), []).append(event)
        if self._written:
            self._held.append(event)
        piece = getattr(event, "delta", texts[0] if len(texts) == 1 else "")
        return bool(self._written), piece if written and isinstance(piece, str) else ""

    def streamed(self) -> str:
        """The longest text that was streamed: the answer, where the result has none."""
        return max((text for kind in self._written for text in self._joined(kind).values()), key=len, default="")

    def _joined(self, kind: type) -> dict[str, str]:
        """What each text field of one type of event adds up to. A field may repeat all that came before."""
        pieces: dict[str, list[str]] = {}
        for event in self._written[kind]:
            for name, value in (fields_of(event) or {}).items():
                pieces.setdefault(name, []).extend([value] if isinstance(value, str) else [])
        grows = {name: all(map(str.startswith, texts[1:], texts)) for name, texts in pieces.items()}
        return {name: texts[-1] if grows[name] else "".join(texts) for name, texts in pieces.items() if texts}

    def released(self, turn: Turn, answered: bool, stop: threading.Event | None) -> list[Any]:
        """The pieces of the draft become one event, with the checked text. Other text that a model may have written
        goes out only if it passes too, and no draft was withheld."""
        draft, outcomes = letters(turn.draft) if turn.verdict else "", {}
        for kind, events in self._written.items():
            joined = self._joined(kind)
            names = [name for name, text in joined.items() if draft and draft in letters(text)]
            if names and turn.verdict:
                outcomes[id(events[-1])] = with_fields(
                    self.cleaned(turn, events[-1]), dict.fromkeys(names, turn.verdict.text)
                )
                continue
            text = "\n".join(joined.values())
            passes = (turn.whole or not answered) and (
                letters(text) in draft or turn.guard.decide(Case.of(turn.question, text, turn.sources()), stop).passed
            )
            for event in events:
                if passes or (draft and draft in map(letters, texts_in(event))):
                    outcomes[id(event)] = self.cleaned(turn, event) if answered else event
        written = {id(event) for events in self._written.values() for event in events}
        return [
            outcomes.get(id(event), event) for event in self._held if id(event) in outcomes or id(event) not in written
        ]

    def cleaned(self, turn: Turn, value: Any) -> Any:
        """A value with the checked text for the draft. Unless that passed, other text that may repeat it is emptied."""

        def edit(text: str) -> str:
            if turn.verdict and text.strip() == turn.draft.strip():
                return turn.verdict.text
            return text if turn.whole or text in sources or made_of(text, self._known) else ""

        sources = {text for source in turn.sources() for text in (source.text, source.name, source.url, source.id)}
        return edited(value, edit, opaque=turn.whole)
