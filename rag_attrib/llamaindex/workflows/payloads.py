"""The text in a workflow's events and results, whatever types the app gave them."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping
from enum import Enum
from numbers import Number
from types import CodeType
from typing import Any

from llama_index.core.base.response.schema import AsyncStreamingResponse, PydanticResponse, Response, StreamingResponse
from llama_index.core.chat_engine.types import StreamingAgentChatResponse
from llama_index.core.indices.base import BaseIndex
from llama_index.core.llms import ChatMessage
from llama_index.core.query_engine import BaseQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import BaseNode, NodeWithScore
from llama_index.core.workflow import Event, StopEvent
from pydantic import BaseModel

from ...adapters.fixed import without
from ...adapters.written import letters
from .._private import event_with
from ..blocks import text_in, with_text, without_reasoning

RESPONSES = Response | PydanticResponse | StreamingResponse | AsyncStreamingResponse
STREAMS = Generator | AsyncGenerator
_NO_DRAFT = BaseIndex | BaseRetriever | BaseQueryEngine | BaseNode | NodeWithScore | Number | Enum | None


def fields_of(value: Any) -> dict[Any, Any] | None:
    """None for a value that we can't look into."""
    if isinstance(value, StreamingAgentChatResponse):
        return None
    if isinstance(value, BaseModel):
        loose = value.to_dict() if isinstance(value, Event) else value.model_extra or {}
        result = {"result": value.result} if isinstance(value, StopEvent) and value.result is not value else {}
        return {**vars(value), **loose, **result}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return dict(value) if isinstance(value, Mapping) else None


def with_fields(value: Any, changes: Mapping[Any, Any]) -> Any:
    if not changes:
        return value
    fields = {**(fields_of(value) or {}), **changes}
    if isinstance(value, Event):
        return event_with(value, changes)
    if isinstance(value, BaseModel):
        return value.model_copy(update=changes)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(fields.values())
    return fields if isinstance(value, Mapping) else dataclasses.replace(value, **changes)


def texts_in(value: Any) -> Iterator[str]:
    """Every string in a value, nodes aside. What we can't look into counts as its type's name."""
    if isinstance(value, _NO_DRAFT):
        return
    if isinstance(value, str | ChatMessage):
        yield value if isinstance(value, str) else text_in(value)
    elif (fields := fields_of(value)) is None:
        yield type(value).__name__
    else:
        for item in fields.values():
            yield from texts_in(item)


def edited(value: Any, edit: Callable[[str], str], opaque: bool) -> Any:
    """The value with `edit` applied to each string. Reasoning, and what we can't look into, stay only if `opaque`."""
    if isinstance(value, _NO_DRAFT):
        return value
    if isinstance(value, str):
        return value if (text := edit(value)) == value else text
    if isinstance(value, ChatMessage):
        text = edit(text_in(value))
        return value if opaque and text == text_in(value) else with_text(without_reasoning(value), text)
    if (fields := fields_of(value)) is None:
        return value if opaque else None
    changed = {key: edited(item, edit, opaque) for key, item in fields.items()}
    return with_fields(value, {key: item for key, item in changed.items() if item is not fields[key]})


def constants_in(steps: Iterable[Any]) -> list[str]:
    """The strings in some functions' code, and in the globals that they name."""

    def strings(code: CodeType, names: Mapping[str, Any]) -> Iterator[str]:
        for value in (*code.co_consts, *map(names.get, code.co_names)):
            if isinstance(value, CodeType):
                yield from strings(value, names)
            elif isinstance(value, str):
                yield value

    functions = [function for function in map(inspect.unwrap, steps) if inspect.isfunction(function)]
    return list({text for function in functions for text in strings(function.__code__, function.__globals__)})


def made_of(text: str, known: Iterable[str]) -> bool:
    """Whether `text` has no words but those of `known` strings, each whole. Figures may stand between them."""
    flat = letters(text)
    rest = without(text, [piece for piece in known if (own := letters(piece)) and own in flat])
    return rest != text and not any(character.isalpha() for character in rest)
