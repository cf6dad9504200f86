"""What a graph's state has from earlier runs. A model may have written it, and this run's callbacks can't tell.

So each run notes which of the state's texts are sound: in this process, and in the checked message, which is saved.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage

from ..adapters.fixed import models_words, mostly_written
from ..adapters.history import unmarked
from ..adapters.recent import Recent
from ..adapters.written import Reply
from ..core.verdict import METADATA_KEY
from ..guard.guard import Guard
from .messages import chat_in, documents_in, system_in
from .outputs import texts_in

SOUND_KEY = "rag_attrib_sound"

Held = Document | str

_sound: Recent[str, bool] = Recent(50_000)


def note_retrieved(documents: Iterable[Document]) -> None:
    """A run may be interrupted before it reaches a gate."""
    for document in documents:
        _sound[_digest(document)] = True


class Inherited:
    """Until a text of a saved state is known to be sound, it is taken for a model's reply."""

    def __init__(self, state: Any) -> None:
        self._noted = {k: v for m in chat_in(state) for k, v in m.response_metadata.get(SOUND_KEY, {}).items()}
        self._doubted: list[Reply] = []

    def is_sound(self, held: Held) -> bool | None:
        """None if that is unknown. An id is a sign that a document came from a store."""
        known = _sound.get(key := _digest(held))
        return self._noted.get(key, True if getattr(held, "id", None) else None) if known is None else known

    def doubt(self, states: Iterable[Mapping[str, Any]], guard: Guard) -> None:
        found = [(_text(held), self.is_sound(held)) for state in states for held in _unchecked_in(state)]
        quotable = " ".join(text for text, sound in found if sound)  # an earlier answer's prompt had these
        # Markers show an answer that was checked.
        self._doubted = [(text, quotable) for text, sound in found if not sound and unmarked(text, guard) == text]

    def replies(self, held: Held) -> list[Reply]:
        return [] if not self._doubted or self.is_sound(held) else self._doubted

    def unknown(self, all_held: list[Held]) -> str:
        """What these have from earlier runs, where nobody saw who wrote it."""
        unnoted = [reply for reply in self._doubted if self.is_sound(reply[0]) is None]
        undecided = [_text(held) for held in all_held if unnoted and self.is_sound(held) is None]
        return " ".join(words for text in undecided for words in models_words(text, unnoted))

    def note(self, all_held: list[Held], replies: list[Reply]) -> dict[str, bool]:
        """Take in this run's `replies`. Returns what a later run in another process could not tell by itself."""
        notes = {}
        for held in all_held:
            if self.is_sound(held) is False or mostly_written(_text(held), replies):
                _sound[_digest(held)] = notes[_digest(held)] = False
            elif not (getattr(held, "id", None) or models_words(_text(held), [*replies, *self.replies(held)])):
                _sound[_digest(held)] = notes[_digest(held)] = True
        return notes


def _unchecked_in(state: Mapping[str, Any]) -> Iterator[Held]:
    yield from documents_in(state)
    yield from system_in(state)
    yield from texts_in({key: value for key, value in state.items() if key != "messages"})
    for message in chat_in(state):
        if isinstance(message, AIMessage) and METADATA_KEY not in message.response_metadata:
            yield str(message.text)


def _text(held: Held) -> str:
    return held if isinstance(held, str) else held.page_content


def _digest(held: Held) -> str:
    return sha256(_text(held).encode(errors="replace")).hexdigest()[:16]
