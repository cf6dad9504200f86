"""A structured answer: which of its fields to check, and what stands in its place if they fail."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from ..errors import SetupError
from .keys import ANSWER_KEYS, QUESTION_KEYS

ANSWER_FIELDS = tuple(key for key in ANSWER_KEYS if key not in QUESTION_KEYS)  # an output may repeat its input


class Filled(NamedTuple):
    """`text` is what to check: the field `key` alone, or else JSON."""

    text: str
    key: str | None


class Form:
    """`schemas` have a `name`, a Python `schema` and a `json_schema`. `named` is the one field to check, if not all."""

    def __init__(self, schemas: Sequence[Any], named: str | None, strict: bool = True) -> None:
        self._schemas, self._named = schemas, named
        self._properties = [schema.json_schema.get("properties", {}) for schema in schemas]
        if strict and named and not all(named in properties for properties in self._properties):
            raise SetupError(f"answer_key={named!r} is no field of the structured answer.")

    def is_answer(self, tool: str) -> bool:
        """Whether a call of `tool` is the answer. A schema without a title gets a random name."""
        return tool.startswith("response_format_") or any(tool == schema.name for schema in self._schemas)

    def read(self, value: Any) -> Filled:
        """`value` is the answer as plain data."""
        key = self._key(value) if isinstance(value, dict) else None
        if key:  # a flag or a confidence beside an answer is the model's view of it, which no source can state
            value = {k: v for k, v in value.items() if k == key or not (self._named or _is_rating(v))}
        return (
            Filled(value[key], key) if key and len(value) == 1 else Filled(json.dumps(value, ensure_ascii=False), None)
        )

    def refusal(self, text: str) -> Any:
        """The schema's type with `text` as its answer and None in every other field, or None if it has no answer."""
        for schema, names in zip(self._schemas, self._properties, strict=True):
            if key := self._key(dict.fromkeys(names, text)):
                return _built(schema.schema, {**dict.fromkeys(names), key: text})
        return None

    def _key(self, fields: Mapping[str, Any]) -> str | None:
        """A field of free text. Markers would break one that has a pattern, a length or a list of choices."""
        free = [key for key in ANSWER_FIELDS if any(_is_free(known.get(key)) for known in self._properties)]
        return next((key for key in ([self._named] if self._named else free) if isinstance(fields.get(key), str)), None)


def _is_free(schema: Any) -> bool:
    narrowing = {"enum", "const", "pattern", "format", "maxLength"}
    return isinstance(schema, Mapping) and schema.get("type") == "string" and not narrowing & schema.keys()


def _is_rating(value: Any) -> bool:
    return value in (None, "", []) or isinstance(value, bool) or (isinstance(value, float) and 0 <= value <= 1)


def _built(schema: Any, fields: dict[str, Any]) -> Any:
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return schema.model_construct(**fields)
    return schema(**fields) if isinstance(schema, type) and dataclasses.is_dataclass(schema) else fields
