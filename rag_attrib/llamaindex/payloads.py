"""The text in a workflow's events and results, whatever types the app gave them."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Mapping
from datetime import date, timedelta
from enum import Enum
from numbers import Number
from typing import Any
from uuid import UUID

from llama_index.core.base.response.schema import AsyncStreamingResponse, PydanticResponse, Response, StreamingResponse
from llama_index.core.chat_engine.types import StreamingAgentChatResponse
from llama_index.core.indices.base import BaseIndex
from llama_index.core.llms import ChatMessage
from llama_index.core.query_engine import BaseQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.workflow import Event, StopEvent

from ..adapters.fields import changed, parts_of, with_parts
from ..adapters.keys import ANSWER_KEYS
from ..adapters.stand_in import StandIn, original
from ._private import event_with
from .messages import text_in, with_text, without_reasoning

Path = tuple[Any, ...]  # the keys that lead into a value

TEXTS = str | ChatMessage
RESPONSES = Response | PydanticResponse | StreamingResponse | AsyncStreamingResponse
STREAMS = Generator | AsyncGenerator
_APP_PARTS = BaseIndex | BaseRetriever | BaseQueryEngine | BaseNode | NodeWithScore | StandIn
_NO_TEXT = _APP_PARTS | Number | Enum | date | timedelta | UUID | None


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """None for a text, and for a value that we can't look into."""
    if isinstance(value, ChatMessage | StreamingAgentChatResponse | _NO_TEXT):
        return None
    if isinstance(value, Event):
        result = {"result": value.result} if isinstance(value, StopEvent) and value.result is not value else {}
        return {**vars(value), **value.to_dict(), **result}
    return parts_of(value)


def with_fields(value: Any, changes: Mapping[Any, Any]) -> Any:
    return event_with(value, changes) if changes and isinstance(value, Event) else with_parts(value, changes)


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if (fields := fields_of(value)) is None:
        yield path, value
    for key, item in (fields or {}).items():
        yield from leaves(item, (*path, key))


def texts_in(value: Any) -> dict[Path, str]:
    """Every string and message in a value, nodes aside."""
    return {path: plain(leaf) for path, leaf in leaves(value) if isinstance(leaf, TEXTS) and not isinstance(leaf, Enum)}


def joined(events: list[Any]) -> dict[Path, str]:
    """What each text in some events adds up to. A text may be a piece, or repeat all that came before."""
    pieces: dict[Path, list[str]] = {}
    for event in events:
        for path, text in texts_in(event).items():
            pieces.setdefault(path, []).append(text)
    return {
        path: texts[-1] if all(map(str.startswith, texts[1:], texts)) else "".join(texts)
        for path, texts in pieces.items()
    }


def plain(text: str | ChatMessage) -> str:
    return text if isinstance(text, str) else text_in(text)


def loose_text(value: Any) -> str:
    """That of a node which is from no document, and so may be an engine's sub-answer."""
    node = value.node if isinstance(value, NodeWithScore) else value
    return node.get_content() if isinstance(node, BaseNode) and node.ref_doc_id is None else ""


def has_unknown(value: Any) -> bool:
    """Whether there is an object in it that we can't look into."""
    return not all(isinstance(leaf, TEXTS | _NO_TEXT) for _, leaf in leaves(value))


def edited(value: Any, edit: Callable[[str], str], keep_unknown: bool) -> Any:
    """The value with `edit` applied to each text. Reasoning counts among what we can't look into."""
    if isinstance(value, _NO_TEXT):
        return original(value)
    if isinstance(value, str):
        return value if (text := edit(value)) == value else text
    if isinstance(value, ChatMessage):
        text = edit(text_in(value))
        return value if keep_unknown and text == text_in(value) else with_text(without_reasoning(value), text)
    if isinstance(value, deque) and (items := edited(same := list(value), edit, keep_unknown)) is not same:
        return deque(items, value.maxlen)
    if (fields := fields_of(value)) is None:
        return value if keep_unknown else None
    return with_fields(value, changed(fields, lambda item: edited(item, edit, keep_unknown)))


def put(value: Any, path: Path, new: Any) -> Any:
    """A copy with `new` at `path`. A text that takes a message's place stays a message."""
    if not path:
        return with_text(value, new) if isinstance(value, ChatMessage) and isinstance(new, str) else new
    return with_fields(value, {path[0]: put((fields_of(value) or {})[path[0]], path[1:], new)})


def replies(value: Any, key: str | None, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each value in a result that may be the answer, with the fields that lead to it."""
    if isinstance(value, TEXTS | RESPONSES | STREAMS):
        yield path, value
        return
    fields = fields_of(value) or {}
    for name in [key] if key and key in fields else ANSWER_KEYS:
        if name in fields:
            yield from replies(fields[name], key, (*path, name))
