"""Everything that we use of LangChain and LangGraph and that they don't promise to keep."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda

from ..adapters.private import Framework

FRAMEWORK = Framework("langchain 1.3.10 to 1.7, langchain-core 1.4.7 to 1.9 and langgraph 1.2.5 to 1.3")

STREAM_KINDS = (
    "langchain_core.tracers._streaming:_StreamingCallbackHandler",
    "langchain_core.tracers._streaming:_V2StreamingCallbackHandler",
)
CHECKPOINTER_KEY = "langgraph._internal._constants:CONFIG_KEY_CHECKPOINTER"
STREAM_KEY = "langgraph._internal._constants:CONFIG_KEY_STREAM"
HOOKS = "langchain_core.tracers.context:_configure_hooks"
NAMES = (*STREAM_KINDS, CHECKPOINTER_KEY, STREAM_KEY, HOOKS)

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


class Tap(BaseCallbackHandler):
    """With such a handler, a model streams its tokens under `invoke` too."""

    def tap_output_iter(self, run_id: Any, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


def is_stream(handler: Any) -> bool:
    """Whether a handler feeds `astream_events` or a graph's stream. Raises for one that may, in a new way."""
    if isinstance(handler, (Tap, *map(find, STREAM_KINDS))):
        return not isinstance(handler, Tap)
    modules = {kind.__module__ for kind in type(handler).__mro__} - _KNOWN_MODULES
    built_in = any(module.partition(".")[0] in ("langchain", "langchain_core", "langgraph") for module in modules)
    if built_in or hasattr(handler, "tap_output_iter") or hasattr(handler, "tap_output_aiter"):
        raise FRAMEWORK.error(f"The callback handler {type(handler).__name__} is of an unknown kind")
    return False


def is_built_in(part: Any) -> bool:
    return type(part).__module__.partition(".")[0] in ("builtins", "langchain", "langchain_core", "langchain_classic")


def is_idle_timer(handler: Any) -> bool:
    """It takes tokens only as a sign that a graph's node is alive."""
    return type(handler).__module__ == _IDLE_TIMER


def hook_variables() -> list[ContextVar[Any]]:
    """Those from which LangChain adds a handler to every run, as for `get_openai_callback`."""
    return [hook[0] for hook in find(HOOKS) if isinstance(hook[0], ContextVar)]


def graph_run(config: Mapping[str, Any] | None) -> Any:
    """The loop of the graph that `config` is a node's of, or None. It has the `channels` and the run's `manager`."""
    return getattr(getattr(_node_call(config), "keywords", {}).get("schedule_task"), "__self__", None)


def node_input(config: Mapping[str, Any] | None) -> Any:
    """It is not the graph's state where a `Send` started the node."""
    tasks = [task() for task in getattr(_node_call(config), "args", ()) if isinstance(task, weakref.ref)]
    return getattr(tasks[0], "input", None) if tasks else None


def _node_call(config: Mapping[str, Any] | None) -> Any:
    return (config.get("configurable") or {}).get("__pregel_call") if config else None


def start_of(graph: Any) -> dict[str, Callable[[], Any]]:
    """If a graph's run has a checkpointer: the id of the checkpoint that it began from, and a function to load that."""
    if not (saver := getattr(graph, "checkpointer", None)):
        return {}
    settings = getattr(graph, "checkpoint_config", {}).get("configurable", {})
    start = getattr(graph, "checkpoint_id_saved", "")  # without one we get the latest, and so doubt more
    place = {key: value for key, value in settings.items() if not key.startswith("__")} | {"checkpoint_id": start}
    continues = getattr(graph, "_has_persisted_parent", True)
    return {start: lambda: saver.get_tuple({"configurable": place}) if continues else None}


def nodes_of(graph: Any) -> list[Any]:
    return [node for node in getattr(graph, "nodes", {}).values() if hasattr(node, "bound")]


def starters() -> Iterator[Mapping[str, Any]]:
    """In a start callback, the arguments of the LangChain methods that called it, since it is told of no object.

    Nothing public names a hidden model's own handlers, or the memory or checkpointer of a hidden runnable.
    """
    frame, reached = inspect.currentframe(), False
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith(("langchain", "langgraph")):
            reached = True
            yield frame.f_locals
        elif reached:
            return


def starter(kind: type) -> Mapping[str, Any]:
    return next((arguments for arguments in starters() if isinstance(arguments.get("self"), kind)), {})


def history_parts(chain: Any) -> tuple[Any, Any]:
    """The chain in a `RunnableWithMessageHistory`, bound to what saves its output, for sync and for async calls."""
    try:
        switch = chain.bound.bound.last.bound
        switch.afunc(None).send(None)
    except StopIteration as done:
        return switch.func(None), done.value
    except AttributeError:
        pass
    raise FRAMEWORK.error("The installed RunnableWithMessageHistory is built in an unknown way")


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
