"""Wrap a method of LangChain's, once."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

_lock = threading.Lock()


def patch(
    owner: type, name: str, before: Callable[..., Any] | None = None, after: Callable[[Any], object] | None = None
) -> None:
    """`before` gets the method's object and arguments, and gives the object to run it on. `after` sees the result."""

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return seen(method(before(self, *args, **kwargs) if before else self, *args, **kwargs))

    async def acall(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return seen(await method(before(self, *args, **kwargs) if before else self, *args, **kwargs))

    def seen(result: Any) -> Any:
        if after:
            after(result)
        return result

    with _lock:
        method = vars(owner)[name]
        if inspect.isfunction(method) and not hasattr(method, "rag_attrib"):
            hooked: Any = wraps(method)(acall if inspect.iscoroutinefunction(method) else call)
            hooked.rag_attrib = True
            setattr(owner, name, hooked)


def patch_property(owner: type, name: str, change: Callable[[Any, Any], Any]) -> None:
    """`change` gets the property's value and its object."""

    def read(self: Any) -> Any:
        return change(original.fget(self), self)

    with _lock:
        original = vars(owner)[name]
        if not hasattr(original.fget, "rag_attrib"):
            read.rag_attrib = True  # type: ignore[attr-defined]
            setattr(owner, name, property(read, doc=original.__doc__))
