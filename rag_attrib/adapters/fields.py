"""Read and replace the parts of a value, whichever container an app chose for it."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """Those of a mapping, a dataclass or a pydantic model. None for any other value."""
    if isinstance(value, BaseModel):
        return {**vars(value), **(value.model_extra or {})}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    return value if isinstance(value, Mapping) else None


def parts_of(value: Any) -> Mapping[Any, Any] | None:
    """`fields_of`, or the items of a list or tuple by their index."""
    return dict(enumerate(value)) if isinstance(value, list | tuple) else fields_of(value)


def with_parts(value: Any, changes: Mapping[Any, Any]) -> Any:
    """A copy of the same type with some parts replaced, and not validated. Without changes, `value` itself."""
    if not changes:
        return value
    if isinstance(value, BaseModel):
        return value.model_copy(update=changes)
    if isinstance(value, list | tuple):
        items = [changes.get(index, item) for index, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, Mapping):
        fields = copy.copy(value) if isinstance(value, dict) else dict(value)
        fields.update(changes)
        return fields
    return dataclasses.replace(value, **changes)


def changed(parts: Mapping[Any, Any] | None, change: Callable[[Any], Any]) -> dict[Any, Any]:
    """The parts for which `change` gives another object."""
    return {key: new for key, old in (parts or {}).items() if (new := change(old)) is not old}


def map_parts(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with `change` made to each part, or the very same object if that changes none."""
    return with_parts(value, changed(parts_of(value), change))
