"""An agent's `response_format`: the answer is JSON text, or the arguments of a call to a tool that never runs."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from ..errors import SetupError
from .outputs import ANSWER_KEYS

_UNNAMED = "response_format_"  # and a random suffix, for a JSON schema without a title


class Filled(NamedTuple):
    """`text` is what to check: the field `key` alone, or else JSON."""

    text: str
    key: str | None


class Form:
    """`named` is the one field to check. Without it, every field is checked."""

    def __init__(self, response_format: Any, named: str | None, strict: bool = True) -> None:
        strategy = response_format
        if not isinstance(strategy, ToolStrategy):
            strategy = ToolStrategy(getattr(strategy, "schema", strategy))
        self._specs, self._named = strategy.schema_specs, named
        if strict and named and not all(named in spec.json_schema.get("properties", ()) for spec in self._specs):
            raise SetupError(f"answer_key={named!r} is no field of the agent's response_format.")

    def is_answer(self, tool: str) -> bool:
        return tool.startswith(_UNNAMED) or any(tool == spec.name for spec in self._specs)

    def read(self, message: Any) -> Filled | None:
        """None for a message that is no structured answer."""
        found = [call["args"] for call in getattr(message, "tool_calls", []) if self.is_answer(call["name"])]
        if isinstance(message, AIMessage) and not message.tool_calls:
            with suppress(ValueError):
                found = [json.loads(message.text)]
        if len(found) != 1 or not isinstance(found[0], dict):
            return Filled(json.dumps(found, ensure_ascii=False), None) if found else None
        fields, key = found[0], self._key(found[0])
        if key:  # a flag or a confidence beside an answer is the model's view of it, which no source can state
            fields = {k: v for k, v in fields.items() if k == key or not (self._named or _is_rating(v))}
        if key and len(fields) == 1:
            return Filled(fields[key], key)
        return Filled(json.dumps(fields, ensure_ascii=False), None)

    def _key(self, fields: Mapping[str, Any]) -> str | None:
        """A field of free text. Markers would break one that has a pattern, a length or a list of choices."""
        schemas = [spec.json_schema.get("properties", {}) for spec in self._specs]
        keys = [self._named] if self._named else [k for k in ANSWER_KEYS if any(_is_free(s.get(k)) for s in schemas)]
        return next((key for key in keys if isinstance(fields.get(key), str)), None)

    def with_answer(self, message: AIMessage, key: str | None, text: str) -> AIMessage:
        """The calls with the cited text in its field."""
        calls = [
            {**call, "args": {**call["args"], key: text}} if key and self.is_answer(call["name"]) else call
            for call in message.tool_calls
        ]
        return message.model_copy(update={"tool_calls": calls})

    def refusal(self, text: str) -> Any:
        """The schema's type with `text` as its answer and None in every other field, or None if it has no answer."""
        for spec in self._specs:
            names = list(spec.json_schema.get("properties", ()))
            if key := self._key(dict.fromkeys(names, text)):
                return _built(spec.schema, {**dict.fromkeys(names), key: text})
        return None


def _is_free(schema: Any) -> bool:
    narrowing = {"enum", "const", "pattern", "format", "maxLength"}
    return isinstance(schema, Mapping) and schema.get("type") == "string" and not narrowing & schema.keys()


def _is_rating(value: Any) -> bool:
    return value in (None, "", []) or isinstance(value, bool) or (isinstance(value, float) and 0 <= value <= 1)


def _built(schema: Any, fields: dict[str, Any]) -> Any:
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return schema.model_construct(**fields)
    return schema(**fields) if isinstance(schema, type) and dataclasses.is_dataclass(schema) else fields
