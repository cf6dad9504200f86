"""Find the documents that an answer was written from, where the app has not named them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.documents import Document

from ..adapters.fixed import says_something, without
from ..adapters.written import Reply, appears_in, letters, pieces
from ..core.sources import Source, as_source
from ..errors import InputError
from .collector import Collector
from .messages import documents_in, user_turns
from .outputs import fields_of
from .place import Place

KEYWORD_BYTES = 40  # a question this short may well stand in a true source
_CONTEXT_KEYS = ("context", "documents", "docs")  # where LangChain's own prompts and graphs keep what was retrieved


def of_a_chain(retrieved: list[Document], held: list[Document], prompt: str, own: Collector) -> list[Source]:
    """`held` are those in the chain's input or output. Beside them, a bare search may be for examples."""
    if retrieved and own.retrievals:
        return _joined(retrieved, _within(held, prompt))
    return _joined(held or retrieved)


def around(place: Place, prompt: str) -> list[Source]:
    """Those that the app holds or retrieved outside the call. Only what is in this prompt is this request's."""
    outer, held = place.outer, _within(held_in(place.inputs, place.outer), prompt)
    wanted = outer.retrievals or (outer.searches and not held)
    return _joined(held, outer.documents(prompt, place.run, sure=True) if wanted else [])


def kept_as_text(place: Place, prompt: str) -> list[Source]:
    """Evidence that the app keeps as plain text, less what a model or the user wrote into it."""
    values = [fields_of(value).get(key) for value in place.inputs for key in _CONTEXT_KEYS]
    held = [source for value in values for source in _plain_sources(value)]
    said = {turn for value in (place.chat, *place.inputs) for turn in user_turns(value)} - {s.text for s in held}
    pasted = [turn for turn in said if len(turn.encode()) > KEYWORD_BYTES]
    flat, replies = letters(prompt), place.outer.replies()
    shown = [source for source in held if appears_in(source.text, flat)]
    cut = [replace(s, text=without(s.text, [*pasted, *_models_words(s.text, replies)])) for s in shown]
    return list(dict.fromkeys(source for source in cut if letters(source.text)))


def has_context(place: Place) -> bool:
    return any(key in fields_of(value) for value in place.inputs for key in _CONTEXT_KEYS)


def held_in(values: Iterable[Any], run: Collector) -> list[Document]:
    """The documents at the top of some values, but for those that a model in the run wrote."""
    held = [document for value in values for document in documents_in(value)]
    replies, retrieved = (run.replies(), set(run.retrieved_texts())) if held else ([], set())

    def is_written(text: str) -> bool:
        words = [] if text in retrieved else _models_words(text, replies)
        return 2 * len(letters("".join(words))) > len(letters(text))

    return [document for document in held if not is_written(document.page_content)]


def _models_words(text: str, replies: list[Reply]) -> list[str]:
    """What `text` has of some replies. A model that quotes its prompt has not written that."""
    flat, found = letters(text), []
    for reply, prompt in replies:
        shared = [piece for piece in pieces(reply) if letters(piece) in flat and says_something(piece)]
        known = letters(prompt) if shared else ""
        found += [piece for piece in shared if letters(piece) not in known]
    return found


def _within(documents: list[Document], prompt: str) -> list[Document]:
    flat = letters(prompt) if documents else ""
    return [document for document in documents if appears_in(document.page_content, flat)]


def _joined(first: list[Document], more: Iterable[Document] = ()) -> list[Source]:
    """The first keep their order, so that a citation's `source` is an index into the app's own list."""
    texts = {document.page_content for document in first}
    return list(dict.fromkeys(map(as_source, [*first, *(d for d in more if d.page_content not in texts)])))


def _plain_sources(value: Any) -> Iterator[Source]:
    for item in value if isinstance(value, list | tuple) else [value]:
        with suppress(InputError):
            yield from [as_source(item)] if isinstance(item, str | Mapping) else []
