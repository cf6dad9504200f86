"""What an app's functions hold in their variables, and may never use. No other file looks into a function.

No callback tells that a graph has begun, or what a node reads from a store. To record only the graphs that are guarded,
and those from their first node on, they have to be known by what they hold. A gate that is not found here raises.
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
from langchain_core.runnables import Runnable, RunnableLambda
from langgraph.pregel import Pregel
from pydantic import BaseModel

from ..adapters.fields import parts_of
from ..core.verdict import METADATA_KEY
from ..guard.guard import Guard
from . import _private

_MOST_ITEMS = 100  # a longer list is data
_GLOBALS = (Runnable, Guard, BaseMessage, str)  # through the others, a search would go on into every library

_gating: WeakKeyDictionary[Any, set[bool]] = WeakKeyDictionary()
_texts: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def is_gate(value: Any) -> bool:
    return getattr(type(value), "is_gate", False) is True


def gating_in(graph: Any) -> set[bool]:
    """For each gate, guard or guarded agent that a node holds, whether it is known to gate."""
    for node in (nodes := _private.nodes_of(graph)):
        if node not in _gating:
            held = [value.options.guard if is_gate(value) else value for value in _held_by(node.bound)]
            _gating[node] = {value.gates for value in held if issubclass(type(value), Guard)}
            _gating[node] |= {False for value in held if issubclass(type(value), Pregel) and has_middleware(value)}
    return {gates for node in nodes for gates in _gating[node]}


def has_middleware(graph: Any) -> bool:
    return METADATA_KEY in getattr(graph, "channels", ())


def texts_beside_a_store(graph: Any) -> set[str] | None:
    """The developer's own texts, if the graph has a store. No callback tells what a node reads from that."""
    if getattr(graph, "store", None) is None:
        return None
    for node in (nodes := _private.nodes_of(graph)):
        if node not in _texts:
            _texts[node] = {value for value in _held_by(node.bound) if type(value) is str}
    return {text for node in nodes for text in _texts[node]}


def runnables_in(part: Any, above: tuple[int, ...] = ()) -> Iterator[Any]:
    """`part` and the runnables that LangChain lists within it."""
    if isinstance(part, Runnable):
        yield part
    for each in part.deps if isinstance(part, RunnableLambda) else (parts_of(part) or {}).values():
        if id(each) not in above and not isinstance(each, Document):
            yield from runnables_in(each, (*above, id(part)))


def named_by(step: RunnableLambda[Any, Any]) -> list[Runnable[Any, Any]]:
    """LangChain's own list misses a runnable that is handed to a thread, as in `pool.submit(chain.invoke).result()`."""
    held = _in_closure(getattr(step, "func", None) or step.afunc)
    return [*step.deps, *(value for value in held if isinstance(value, Runnable))]


def _in_closure(function: Any) -> Iterator[Any]:
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # it is not set yet
            yield cell.cell_contents


def _held_by(holder: Any) -> Iterator[Any]:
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
        return [*_in_closure(value), *(v for v in list(value.__globals__.values()) if issubclass(type(v), _GLOBALS))]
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
