"""Wrap the places where LangChain starts a run or opens a memory. Outside a guarded call they change nothing.

A user's function can build or reach any runnable, so no look at a chain's parts would find them all.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial, reduce, wraps
from importlib.util import find_spec
from typing import Any

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import ensure_config

from ..errors import SetupError
from ..guard.guard import Guard
from . import _private
from .collector import handlers_of, starting
from .messages import for_the_model, user_turns
from .patching import patch, patch_property
from .replies import annotated
from .shield import CHECKED_TAG, Shield, shields
from .surroundings import followed
from .tether import Tether

_LLM_STARTS = ("on_llm_start", "on_chat_model_start")
_STARTS = (*_LLM_STARTS, "on_chain_start", "on_tool_start", "on_retriever_start")
# A streamed AgentExecutor prepares its inputs and outputs without `invoke`.
_CLASSIC_CALLS = ("invoke", "ainvoke", "prep_inputs", "aprep_inputs", "prep_outputs", "aprep_outputs")
_MODEL_CALLS = ("generate", "agenerate", "stream", "astream")
_RUN_OPTIONS = ("config", "callbacks", "tags", "metadata", "run_name", "run_id", "input", "messages", "prompts")


def hooks() -> dict[str, Callable[..., Any]]:
    """For each method, a function of the shields, its object and its arguments, that gives the object to run it on."""
    found: dict[str, Callable[..., Any]] = {_private.HISTORY_START: _late_history, _private.GRAPH_START: _start_graph}
    for manager in ("CallbackManager", "AsyncCallbackManager"):
        found |= {f"langchain_core.callbacks.manager:{manager}.{name}": partial(_screened, name) for name in _STARTS}
    if find_spec("langchain_classic"):
        found |= {f"langchain_classic.chains.base:Chain.{name}": _late_memory for name in _CLASSIC_CALLS}
    return found


def install(guard: Guard) -> None:
    """Raises `SetupError` if the framework lacks anything that the gates need."""
    for path in _private.NAMES:
        _private.find(path)
    for path, change in hooks().items():
        owner, name = _private.FRAMEWORK.place(path)
        patch(owner, name, partial(_target, change, name in ("on_chain_start", "on_tool_start")))
    for kind in (AIMessage, AIMessageChunk):
        patch_property(kind, "content_blocks", annotated)
    for model in (BaseChatModel, BaseLLM) if guard.on_ungrounded == "repair" else ():
        for name in _MODEL_CALLS:
            patch(model, name, _note_model)


def _target(change: Callable[..., Any], opens: bool, part: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The object to run a hooked method on. `opens` is whether that starts a run with others in it."""
    part, args = followed(part) if opens else part, (*args, *kwargs.values())
    given = [part, *(arg.get("callbacks") for arg in args if isinstance(arg, dict))]
    handlers = [handler for callbacks in given for handler in handlers_of(callbacks)]
    stack = shields(handlers)
    if not stack and any(isinstance(handler, Tether) for handler in handlers):
        raise SetupError(
            "A part of a guarded chain with its own memory or token handler was started on a thread that the "
            "guard can't follow. Pass it the call's config, or use ContextThreadPoolExecutor."
        )
    return change(stack, part, *args) if stack else part


def _note_model(model: Any, /, *_: Any, **options: Any) -> Any:
    if shields(handlers_of(options.get("callbacks"))):
        starting.set((model, {key: value for key, value in options.items() if key not in _RUN_OPTIONS}))
    return model


def _screened(start: str, stack: list[Shield], manager: Any, *_: Any) -> Any:
    manager = copy.copy(manager)
    if CHECKED_TAG not in manager.tags:
        if start in _LLM_STARTS:
            _reject_saved_graph(stack[-1])
        manager.handlers = [*manager.handlers, *(s for s in stack if s not in manager.handlers)]
        inherited = manager.inheritable_handlers
        manager.inheritable_handlers = [*inherited, *(s for s in stack if s not in inherited)]
    for shield in stack:
        manager.handlers = shield.screened(manager.handlers, start)
    return manager


def _start_graph(_: list[Shield], graph: Any, config: dict[str, Any], *__: Any) -> Any:
    """The nodes of a graph that saves nothing would still be told of the checkpointer around it."""
    if graph.checkpointer is False:
        config["configurable"][_private.find(_private.CHECKPOINTER_KEY)] = None
    return graph


def _reject_saved_graph(shield: Shield) -> None:
    options = ensure_config()["configurable"]
    shared = any(options.get(_private.find(key)) for key in (_private.CHECKPOINTER_KEY, _private.STREAM_KEY))
    if shared and options.get("checkpoint_ns") != shield.node:
        raise SetupError(
            "A graph inside a guarded chain or tool would save or stream what its model writes before it is checked. "
            "Give that graph a GroundingMiddleware or a guard_model of its own, or compile it with checkpointer=False."
        )


def _late_history(stack: list[Shield], chain: Any, *_: Any) -> Any:
    @wraps(chain.get_session_history)
    def late(*args: Any, **kwargs: Any) -> BaseChatMessageHistory:
        return reduce(_LateHistory, stack, chain.get_session_history(*args, **kwargs))

    return chain.model_copy(update={"get_session_history": late})


def _late_memory(stack: list[Shield], chain: Any, *_: Any) -> Any:
    if chain.memory is None or isinstance(chain.memory, _LateMemory):
        return chain
    return chain.model_copy(update={"memory": reduce(_LateMemory, stack, chain.memory)})


class _LateHistory(BaseChatMessageHistory):
    def __init__(self, history: BaseChatMessageHistory, shield: Shield) -> None:
        self._history, self._shield = history, shield

    def _read(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        self._shield.history = user_turns(messages)
        return for_the_model(list(messages))

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        return self._read(self._history.messages)

    async def aget_messages(self) -> list[BaseMessage]:
        return self._read(await self._history.aget_messages())

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        self._shield.saves.append(lambda shown: self._history.add_messages([*messages[:-1], shown or messages[-1]]))

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        self._shield.saves.append(lambda shown: self._history.aadd_messages([*messages[:-1], shown or messages[-1]]))

    def clear(self) -> None:
        self._history.clear()


class _LateMemory:
    """Stands in for a classic chain's `memory`."""

    def __init__(self, memory: Any, shield: Shield) -> None:
        self._memory, self._shield = memory, shield

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_memory"), name)

    def _read(self, variables: dict[str, Any]) -> dict[str, Any]:
        self._shield.history = user_turns({"input": "", **variables})[:-1]
        return for_the_model(variables)

    def load_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return self._read(self._memory.load_memory_variables(inputs))

    async def aload_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return self._read(await self._memory.aload_memory_variables(inputs))

    def save_context(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        self._shield.saves.append(partial(_save, self._memory.save_context, inputs, outputs))

    async def asave_context(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        self._shield.saves.append(partial(_save, self._memory.asave_context, inputs, outputs))


def _save(save: Callable[..., Any], inputs: dict[str, Any], outputs: dict[str, Any], shown: AIMessage | None) -> Any:
    texts = {key: str(shown.text) for key, value in outputs.items() if isinstance(value, str)} if shown else {}
    return save(inputs, {**outputs, **texts})
