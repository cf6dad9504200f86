"""The hooks can't see a thread that has neither the call's config nor its context, and users' code may start one.

So a function that names a runnable with its own token handler or memory is rejected. A user's class that holds one
gets a copy, which only guarded calls run, and which refuses to start outside them.
"""

from __future__ import annotations

import dis
from collections.abc import Iterator
from contextlib import suppress
from inspect import getattr_static
from types import CodeType, FunctionType, MethodType
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.runnables.history import RunnableWithMessageHistory
from langgraph.pregel import Pregel
from pydantic import BaseModel

from ..adapters.fields import changed, map_parts, with_parts
from ..errors import SetupError
from . import _private
from .collector import handlers_of, rebuilt
from .shield import takes_tokens

_FRAMEWORKS = ("langchain", "langchain_core", "langchain_classic", "langgraph")


class Tether(BaseCallbackHandler):
    """Marks a runnable that may only run in a guarded call."""


def tethered(part: Any, loose: bool = False, above: tuple[int, ...] = ()) -> Any:
    """`part` itself where nothing in it needs a tether. `loose` is whether users' code starts it."""
    if id(part) in above:
        return part
    above = (*above, id(part))
    if type(part) in (list, tuple):
        return map_parts(part, lambda item: tethered(item, loose, above))
    if type(part) is dict:
        return with_parts(part, _changes(part, loose, above))
    _reject_ungated(part, above)
    if isinstance(part, RunnableWithMessageHistory):
        part = _private.with_history_parts(part, lambda inner: tethered(inner, loose, above))
        return part.model_copy(update={"config": {**part.config, **_tether(part.config)}}) if loose else part
    if not (isinstance(part, Runnable) and isinstance(part, BaseModel)):
        return part
    custom = type(part).__module__.partition(".")[0] not in _FRAMEWORKS
    return with_parts(part, _changes(vars(part), loose, above, custom))


def _changes(fields: dict[str, Any], loose: bool, above: tuple[int, ...], custom: bool = False) -> dict[str, Any]:
    changes = changed(fields, lambda field: tethered(field, loose or custom, above))
    has_memory = hasattr(fields.get("memory"), "save_context")
    exposed = has_memory or any(map(takes_tokens, handlers_of(fields.get("callbacks"))))
    return changes | _tether(fields) if loose and exposed else changes


def _tether(fields: Any) -> dict[str, Any]:
    return {"callbacks": rebuilt(fields, lambda handlers: [*handlers, Tether()])}


def _reject_ungated(part: Any, above: tuple[int, ...]) -> None:
    if isinstance(part, Pregel):
        raise SetupError(
            "A graph saves and streams its own state, so it can't be gated from outside. Give create_agent a "
            "GroundingMiddleware, or use guard_model or guard_chain inside the node that writes the answer."
        )
    if isinstance(part, RunnableLambda) and any(tethered(inner, True, above) is not inner for inner in _named(part)):
        raise SetupError(
            f"The function {part.get_name()!r} calls a runnable with its own memory or token handler, which "
            "could get the draft. Guard that runnable itself, or pass the handler in the call's config."
        )


def _named(step: RunnableLambda[Any, Any]) -> list[Runnable[Any, Any]]:
    """`deps` misses a name in a chained call, such as `pool.submit(model.invoke, prompt).result()`."""
    found = list(step.deps)
    for function in (getattr(step, "func", None), getattr(step, "afunc", None)):
        if code := getattr(function, "__code__", None):
            scope = dict(function.__globals__)  # type: ignore[union-attr]
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):  # type: ignore[union-attr]
                with suppress(ValueError):  # it is not set yet
                    scope[name] = cell.cell_contents
            found += _loaded(code, scope)
    return found


def _loaded(code: CodeType, scope: dict[str, Any]) -> Iterator[Runnable[Any, Any]]:
    """The runnables that code reads from `scope`, whole or for a method."""
    value, scope = None, {name: item for name, item in scope.items() if name not in code.co_cellvars}
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            member = getattr_static(value, step.argval, None)
            value = value if isinstance(value, Runnable) and isinstance(member, FunctionType) else member
        elif step.opname != "EXTENDED_ARG":
            if isinstance(owner := value.__self__ if isinstance(value, MethodType) else value, Runnable):
                yield owner
            value = scope.get(step.argval) if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") else None
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _loaded(inner, scope)
