"""A workflow's streamed events. Any text in them may be a model's, by whatever client, so it waits for the verdict."""

from __future__ import annotations

import logging
import threading
from typing import Any

from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.workflow import InputRequiredEvent

from ...adapters.fixed import says_something
from ...adapters.written import letters
from ...core.sources import Sources
from ...errors import SetupError
from ..evidence.nodes import like_a_sub_answer
from ..payloads import Path, edited, has_unknown, joined, leaves, loose_text, put, texts_in
from ..turn import RecordedTurn, Setup

logger = logging.getLogger("rag_attrib")

_LEFT_OUT = "The %s events didn't pass, and were left out. If no model writes them, list that type in live=."
_ASKS = "An InputRequiredEvent can't wait for the verdict. If yours show no LLM's answer, pass live=[{}]."


def refuse_to_ask(setup: Setup, kind: type, waits: bool = False) -> None:
    """A run that `waits` for a reply to a held event would wait for ever."""
    if setup.guard.gates and (waits or issubclass(kind, InputRequiredEvent)) and not issubclass(kind, setup.live):
        raise SetupError(_ASKS.format(kind.__name__))


class HeldEvents:
    """No model wrote the run's `inputs`."""

    def __init__(self, turn: RecordedTurn, inputs: list[str]) -> None:
        self._turn, self._inputs = turn, inputs
        self.answered = False  # whether the run has an answer to check
        self._held: list[Any] = []
        self._by_type: dict[type, list[Any]] = {}  # those of them that hold text

    @property
    def withheld(self) -> bool:
        """Whether some of the answer didn't go out, or is still to be checked."""
        return self.answered and not self._turn.whole

    def add(self, event: Any) -> bool:
        """Whether the event is held. One that is holds up the rest."""
        if type(event) in self._by_type or any(texts_in(event).values()) or has_unknown(event) or self._loose(event):
            self._by_type.setdefault(type(event), []).append(event)
        if self._by_type:
            self._held.append(event)
        return bool(self._by_type)

    def streamed(self) -> tuple[str, bool]:
        """The streamed text that is most like an answer, and whether it is known to be a model's."""
        written, found = {reply for reply, _ in self._turn.recording.written if letters(reply)}, [(False, False, 0, "")]
        for events in self._by_type.values():
            for path, text in joined(events).items():
                replies = [reply for reply in written if letters(reply) in letters(text)]
                if len(replies) == 1 and len(events) > 1 and "delta" not in path:
                    text = replies[0]  # these events may tell of progress too
                found.append((not self._is_source(text), "delta" in path or bool(replies), len(text), text))
        _, by_model, _, text = max(found)
        return text, by_model

    def released(self, stop: threading.Event | None) -> list[Any]:
        """The held events that may go out, now that the turn is closed."""
        outcomes: dict[int, Any] = {}
        for events in self._by_type.values():
            outcomes |= dict.fromkeys(map(id, events))
            outcomes |= self._as_answer(events) or self._passing(events, stop)
        return [shown for event in self._held if (shown := outcomes.get(id(event), event)) is not None]

    def _as_answer(self, events: list[Any]) -> dict[int, Any]:
        """If these events carry the draft, they become one, with the checked text."""
        verdict, draft = self._turn.verdict, letters(self._turn.draft)
        telling = says_something(self._turn.draft)  # a word or two may stand in any text by chance
        carrying = [
            path
            for path, text in joined(events).items()
            if draft == letters(text) or (telling and draft in letters(text) and not self._is_source(text))
        ]
        if not (verdict and draft and carrying):
            return {}
        last = next(event for event in reversed(events) if texts_in(event).keys() & carrying)
        shown = self.cleaned(last)
        for path in texts_in(shown).keys() & carrying:
            shown = put(shown, path, verdict.text)
        return {id(last): shown}

    def _passing(self, events: list[Any], stop: threading.Event | None) -> dict[int, Any]:
        """Other events go out only if their text passes too, and no draft was withheld."""
        turn = self._turn
        text = "\n".join(text for text in joined(events).values() if not self._is_source(text))
        if text and self.withheld:
            return {}
        only_indexed = turn.recording.indexed and not (self.answered or turn.recording.llm or turn.sources())
        if not (only_indexed or letters(text) in letters(turn.draft) or turn.passes(text, stop)):
            logger.warning(_LEFT_OUT, type(events[0]).__name__)
            return {}
        # An object that we can't look into may hold a reply that nothing checked, as beside the result "Done.".
        keep_unknown = turn.recording.llm is None or (turn.verdict is not None and bool(turn.verdict.claims))
        return {id(event): edited(self.cleaned(event), str, keep_unknown) for event in events}

    def cleaned(self, value: Any, checks: bool = False, stop: threading.Event | None = None) -> Any:
        """A value with the checked text for the draft. Other text is emptied if that was withheld, since it may repeat
        it, or if this `checks` it and it doesn't pass."""
        turn = self._turn
        of_sources = {text for source in turn.sources() for text in (source.text, source.name, source.url, source.id)}

        def edit(text: str) -> str:
            if turn.verdict and text.strip() == turn.draft.strip():
                return turn.verdict.text
            if text in of_sources or text in self._inputs:
                return text
            return "" if self.withheld or (checks and says_something(text) and not turn.passes(text, stop)) else text

        for path, node in self._loose(value):
            if self.withheld or like_a_sub_answer(text := loose_text(node)) or turn.recording.wrote(text):
                value = put(value, path, NodeWithScore(node=TextNode()) if hasattr(node, "score") else TextNode())
        return edited(value, edit, keep_unknown=not self.withheld)

    def _loose(self, value: Any) -> list[tuple[Path, Any]]:
        """The nodes in it that are neither from a document nor evidence, so that a model may have written them."""
        turn, nodes = self._turn, [(path, leaf) for path, leaf in leaves(value) if loose_text(leaf)]
        if not nodes:
            return []
        evidence = [*turn.current, *(turn.given or ()), *turn.recording.originals(turn.recording.retrieved)]
        known = {source.text for source in Sources.of(evidence)}
        return [(path, node) for path, node in nodes if loose_text(node) not in known]

    def _is_source(self, text: str) -> bool:
        """Whether `text` is nothing but whole sources, which an app may show beside the answer."""
        rest = letters(text)
        for source in sorted((letters(source.text) for source in self._turn.sources()), key=len, reverse=True):
            rest = rest.replace(source, "")
        return not rest
