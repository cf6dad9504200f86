"""Everything that we use of LangChain and LangGraph and that they don't promise to keep."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableLambda

from ..adapters.private import Framework

FRAMEWORK = Framework("langchain 1.3.10 to 1.7, langchain-core 1.4.7 to 1.9 and langgraph 1.2.5 to 1.3")

STREAM_KINDS = (
    "langchain_core.tracers._streaming:_StreamingCallbackHandler",
    "langchain_core.tracers._streaming:_V2StreamingCallbackHandler",
)
CHECKPOINTER_KEY = "langgraph._internal._constants:CONFIG_KEY_CHECKPOINTER"
STREAM_KEY = "langgraph._internal._constants:CONFIG_KEY_STREAM"
GRAPH_START = "langgraph.pregel:Pregel._defaults"
HISTORY_START = "langchain_core.runnables.history:RunnableWithMessageHistory._merge_configs"
# How a runnable makes a traced run of a function, for each way of calling it.
INVOKE = "langchain_core.runnables:Runnable._call_with_config"
AINVOKE = "langchain_core.runnables:Runnable._acall_with_config"
STREAM = "langchain_core.runnables:Runnable._transform_stream_with_config"
ASTREAM = "langchain_core.runnables:Runnable._atransform_stream_with_config"
HAS_OWN_FORMAT = "langchain.agents.factory:_supports_provider_strategy"
NAMES: tuple[str, ...] = (*STREAM_KINDS, CHECKPOINTER_KEY, STREAM_KEY, GRAPH_START, HISTORY_START, HAS_OWN_FORMAT)
NAMES += (INVOKE, AINVOKE, STREAM, ASTREAM)

find = FRAMEWORK.find

_IDLE_TIMER = "langgraph.pregel._retry"
# The modules of the frameworks' own handlers that feed no event stream.
_KNOWN_MODULES = {
    *(f"langchain_core.callbacks.{name}" for name in ("base", "file", "stdout", "streaming_stdout", "usage")),
    *(f"langchain_core.tracers.{name}" for name in ("base", "core", "evaluation", "langchain", "stdout")),
    *(f"langchain_core.tracers.{name}" for name in ("root_listeners", "run_collector")),
    "langgraph.callbacks",
    _IDLE_TIMER,
}


def is_stream(handler: Any) -> bool:
    """Whether a handler feeds `astream_events` or a graph's stream. Raises for one that may, in a new way."""
    if isinstance(handler, tuple(map(find, STREAM_KINDS))):
        return True
    modules = {kind.__module__ for kind in type(handler).__mro__} - _KNOWN_MODULES
    built_in = any(module.partition(".")[0] in ("langchain", "langchain_core", "langgraph") for module in modules)
    if built_in or hasattr(handler, "tap_output_iter") or hasattr(handler, "tap_output_aiter"):
        raise FRAMEWORK.error(f"The callback handler {type(handler).__name__} is of an unknown kind")
    return False


def history_parts(chain: Any) -> tuple[Any, Any]:
    """The chain in a `RunnableWithMessageHistory`, for sync and for async calls. Only two functions return it."""
    try:
        switch = chain.bound.bound.last.bound
        return switch.func(None), _unawaited(switch.afunc(None))
    except AttributeError:
        raise FRAMEWORK.error("The installed RunnableWithMessageHistory is built in an unknown way") from None


def with_history_parts(chain: Any, change: Callable[[Any], Any]) -> Any:
    old, sequence = history_parts(chain), chain.bound.bound
    sync, asynchronous = map(change, old)
    if sync is old[0]:
        return chain

    async def get_async(_: Any) -> Any:
        return asynchronous

    last = sequence.last.model_copy(update={"bound": RunnableLambda(lambda _: sync, get_async)})
    bound = chain.bound.model_copy(update={"bound": sequence.model_copy(update={"last": last})})
    return chain.model_copy(update={"bound": bound})


def _unawaited(coroutine: Any) -> Any:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise AttributeError("it waits")


def branches(parallel: Any) -> dict[str, Any]:
    return dict(getattr(parallel, "steps__", {}))


def is_idle_timer(handler: Any) -> bool:
    """It takes tokens only as a sign that a graph's node is alive."""
    return type(handler).__module__ == _IDLE_TIMER
