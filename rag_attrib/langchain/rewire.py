"""Copy a chain so that its own memory and token handlers wait for the verdict. The original is left as it is."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.runnables.history import RunnableWithMessageHistory
from langgraph.pregel import Pregel
from pydantic import BaseModel

from ..errors import SetupError
from .messages import user_turns, without_markers
from .shield import handlers_of, shielded, takes_tokens, withheld


class _LateHistory(BaseChatMessageHistory):
    def __init__(self, history: BaseChatMessageHistory) -> None:
        self._history, self._held = history, withheld.get()

    def _read(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        self._held.history = user_turns(messages)
        return without_markers(list(messages))

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        return self._read(self._history.messages)

    async def aget_messages(self) -> list[BaseMessage]:
        return self._read(await self._history.aget_messages())

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        self._held.saves.append(lambda shown: self._history.add_messages([*messages[:-1], shown]))

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        self._held.async_saves.append(lambda shown: self._history.aadd_messages([*messages[:-1], shown]))

    def clear(self) -> None:
        self._history.clear()


class _LateMemory:
    """Stands in for a classic chain's `memory`."""

    def __init__(self, memory: Any) -> None:
        self.memory_variables, self._memory = memory.memory_variables, memory

    def _read(self, variables: dict[str, Any]) -> dict[str, Any]:
        withheld.get().history = user_turns({"input": "", **variables})[:-1]
        return without_markers(variables)

    def load_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return self._read(self._memory.load_memory_variables(inputs))

    async def aload_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return self._read(await self._memory.aload_memory_variables(inputs))

    def save_context(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        withheld.get().saves.append(partial(_save, self._memory.save_context, inputs, outputs))

    async def asave_context(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        withheld.get().async_saves.append(partial(_save, self._memory.asave_context, inputs, outputs))


def _save(save: Callable[..., Any], inputs: dict[str, Any], outputs: dict[str, Any], shown: AIMessage) -> Any:
    return save(inputs, {key: str(shown.text) if isinstance(value, str) else value for key, value in outputs.items()})


def rewired(part: Any) -> Any:
    """`part` itself where nothing in it needs to change."""
    if type(part) in (list, tuple):
        items = [rewired(item) for item in part]
        return part if all(new is old for new, old in zip(items, part, strict=True)) else type(part)(items)
    if type(part) is dict:
        changes = _changes(part)
        return {**part, **changes} if changes else part
    if not isinstance(part, Runnable):
        return part
    if isinstance(part, Pregel):
        raise SetupError(
            "A graph saves and streams its own state, so it can't be gated from outside. Give create_agent a "
            "GroundingMiddleware, or use guard_model or guard_chain inside the node that writes the answer."
        )
    if isinstance(part, RunnableWithMessageHistory):
        return _with_late_history(part)
    if isinstance(part, RunnableLambda):
        for inner in part.deps:
            if rewired(inner) is not inner:
                raise SetupError(
                    f"The function {part.get_name()!r} calls a runnable with its own memory or token handler, which "
                    "would get the draft. Guard that runnable itself, or pass the handler in the call's config."
                )
    changes = _changes(vars(part)) if isinstance(part, BaseModel) else {}
    return part.model_copy(update=changes) if changes else part  # type: ignore[attr-defined]


def _changes(fields: dict[str, Any]) -> dict[str, Any]:
    changes = {}
    for name, value in fields.items():
        if name == "callbacks":
            new = shielded(value) if any(map(takes_tokens, handlers_of(value))) else value
        elif name == "memory" and hasattr(value, "save_context"):
            new = _LateMemory(value)
        else:
            new = rewired(value)
        if new is not value:
            changes[name] = new
    return changes


def _with_late_history(chain: RunnableWithMessageHistory) -> RunnableWithMessageHistory:
    @wraps(chain.get_session_history)
    def late(*args: Any, **kwargs: Any) -> BaseChatMessageHistory:
        return _LateHistory(chain.get_session_history(*args, **kwargs))

    # The wrapped chain is reachable only through the two functions that return it.
    outer: Any = chain.bound
    switch = outer.bound.last
    sync, asynchronous = (rewired(get(None)) for get in (switch.bound.func, _unawaited(switch.bound.afunc)))

    async def get_async(_: Any) -> Any:
        return asynchronous

    last = switch.model_copy(update={"bound": RunnableLambda(lambda _: sync, get_async)})
    bound = outer.model_copy(update={"bound": outer.bound.model_copy(update={"last": last})})
    late_chain = copy.copy(chain)
    late_chain.bound, late_chain.get_session_history = bound, late
    return late_chain


def _unawaited(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Call a coroutine function that never waits."""

    def call(argument: Any) -> Any:
        try:
            function(argument).send(None)
        except StopIteration as done:
            return done.value
        raise SetupError("This version of RunnableWithMessageHistory is not known. Put guard_chain inside it.")

    return call
