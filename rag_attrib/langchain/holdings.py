"""The runnables that a function or an object holds in its variables. No code is read, so it may never call them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from langchain_core.runnables import Runnable

_MOST_ITEMS = 100  # a longer list is data


def in_closure(function: Any) -> Iterator[Any]:
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # it is not set yet
            yield cell.cell_contents


def holds_a_gate(value: Any, seen: dict[int, Any]) -> bool:
    """It asks only for types, since an app's variables may be proxies that act when they are touched."""
    if id(value) in seen:
        return False
    seen[id(value)] = value
    return getattr(type(value), "is_gate", False) is True or any(holds_a_gate(part, seen) for part in _parts(value))


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind is FunctionType:
        return [*in_closure(value), *(v for v in list(value.__globals__.values()) if issubclass(type(v), Runnable))]
    if kind is MethodType:
        return [value.__func__, getattr(value.__self__, "__dict__", None)]
    if kind is partial:
        return [value.func, value.args, value.keywords]
    if kind in (list, tuple, dict) and len(value) <= _MOST_ITEMS:
        return list(value.values() if kind is dict else value)
    acts = issubclass(kind, Runnable) or (callable(value) and not issubclass(kind, type))
    return list(object.__getattribute__(value, "__dict__").values()) if acts and kind.__dictoffset__ else []
