"""What a graph's nodes hold in their variables. No code is read, so they may never use it.

LangGraph tells nobody that a run has begun. To record only the graphs that are guarded, and those from their first
node on, they have to be known by what they hold.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langgraph.pregel import Pregel
from pydantic import BaseModel

from ..core.verdict import METADATA_KEY
from ..guard.guard import Guard
from . import _private

_MOST_ITEMS = 100  # a longer list is data
_GLOBALS = (Runnable, Guard, BaseMessage, str)  # through the others, a search would go on into every library

_guarded: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
_texts: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def is_gate(value: Any) -> bool:
    return getattr(type(value), "is_gate", False) is True


def is_guarded(graph: Any) -> bool:
    """Whether it has our middleware, or a node holds a gate, an agent with one, or a guard to make one with."""

    def guards(value: Any) -> bool:
        kind = type(value)
        return is_gate(value) or issubclass(kind, Guard) or (issubclass(kind, Pregel) and _has_middleware(value))

    for node in (nodes := _private.nodes_of(graph)):
        if node not in _guarded:
            _guarded[node] = any(map(guards, held_by(node.bound)))
    return _has_middleware(graph) or any(_guarded[node] for node in nodes)


def _has_middleware(graph: Any) -> bool:
    return METADATA_KEY in getattr(graph, "channels", ())


def texts_beside_a_store(graph: Any) -> set[str] | None:
    """The developer's own texts, if the graph has a store. No callback tells what a node reads from that."""
    if getattr(graph, "store", None) is None:
        return None
    for node in (nodes := _private.nodes_of(graph)):
        if node not in _texts:
            _texts[node] = {value for value in held_by(node.bound) if type(value) is str}
    return {text for node in nodes for text in _texts[node]}


def in_closure(function: Any) -> Iterator[Any]:
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # it is not set yet
            yield cell.cell_contents


def held_by(holder: Any) -> Iterator[Any]:
    """Ask them only for their types, since an app's variables may be proxies that act when they are touched."""
    seen: dict[int, Any] = {}
    waiting = [holder]
    while waiting:
        if id(value := waiting.pop()) not in seen:
            seen[id(value)] = value
            yield value
            waiting += _parts(value)


def _parts(value: Any) -> list[Any]:
    kind = type(value)
    if kind is FunctionType:
        return [*in_closure(value), *(v for v in list(value.__globals__.values()) if issubclass(type(v), _GLOBALS))]
    if kind is MethodType:
        return [value.__func__, getattr(value.__self__, "__dict__", None)]
    if kind is partial:
        return [value.func, value.args, value.keywords]
    if kind in (list, tuple, dict) and len(value) <= _MOST_ITEMS:
        return list(value.values() if kind is dict else value)
    if issubclass(kind, Pregel):
        return [node.bound for node in _private.nodes_of(value)]
    opens = (issubclass(kind, Runnable | BaseModel) or callable(value)) and not issubclass(kind, type | Document)
    return list(object.__getattribute__(value, "__dict__").values()) if opens and kind.__dictoffset__ else []
