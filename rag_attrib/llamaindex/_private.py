"""Everything that we use of LlamaIndex and that it doesn't promise to keep."""

from __future__ import annotations

import asyncio
import copy
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial, wraps
from typing import Any, ClassVar

from llama_index import core
from llama_index.core.chat_engine import CondenseQuestionChatEngine
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.workflow import StopEvent

from ..adapters.private import Framework
from ..errors import SetupError

FRAMEWORK = Framework("llama-index-core 0.14.22 to 0.14.26")
_CONTEXT_IN_TOOLS_SINCE = 0, 14, 22

AGENT_NAMES = tuple(
    f"llama_index.core.agent.workflow:{kind}.{name}"
    for kind in ("BaseWorkflowAgent", "AgentWorkflow")
    for name in ("_call_tool", "_generate_early_stopping_response", "init_run", "parse_agent_output")
)
WORKFLOW_NAMES = (
    "llama_index.core.workflow:Workflow._get_steps_from_class",
    "llama_index.core.workflow:Context.get_step_context",
)

# Gets the workflow, a function that runs the step, and the step's arguments.
Around = Callable[[Any, Callable[..., Awaitable[Any]], dict[str, Any]], Awaitable[Any]]


def require(paths: tuple[str, ...]) -> None:
    """An override of a method that is gone would never be called, and nothing would say so."""
    for path in paths:
        FRAMEWORK.find(path)


def require_context_in_tools() -> None:
    """Earlier releases run a plain tool in a thread without the caller's context, so we don't see a model in it."""
    if tuple(map(int, re.findall(r"\d+", core.__version__))) < _CONTEXT_IN_TOOLS_SINCE:
        raise FRAMEWORK.error(f"llama-index-core {core.__version__} hides what a model writes inside a tool")


class AgentHooks:
    """A mixin that sends an agent's tool calls through its `on_tool`, and its early stop through `on_early_stop`."""

    on_tool: Callable[..., Any]
    on_early_stop: Callable[..., Any]

    async def _call_tool(self, ctx: Any, tool: Any, tool_input: dict[str, Any]) -> Any:
        return await self.on_tool(ctx, tool, tool_input, super()._call_tool)  # type: ignore[misc]

    async def _generate_early_stopping_response(self, ctx: Any, *rest: Any) -> Any:
        write = super()._generate_early_stopping_response  # type: ignore[misc]
        return await self.on_early_stop(ctx, partial(write, ctx, *rest))


def steps_of(workflow: Any) -> dict[str, Any]:
    return type(workflow)._get_steps_from_class()


def subclassed(workflow: Any, mixin: type, setup: object, steps: Mapping[str, Around]) -> Any:
    """A copy of a workflow or an agent with `mixin`'s methods, `setup` as `rag_attrib`, and wrapped steps."""
    kind: Any = type(workflow)
    if hasattr(kind, "rag_attrib"):
        raise SetupError(f"This {kind.__name__} has a guard already. Wrap the original, and a team as a whole.")
    namespace = {"__module__": __name__, "rag_attrib": setup, "__annotations__": {"rag_attrib": ClassVar[Any]}}
    wrapped = {name: _wrapped(steps_of(workflow)[name], hasattr(kind, name), around) for name, around in steps.items()}
    guarded = copy.copy(workflow)
    subclass = type(kind)(f"Guarded{kind.__name__}", (mixin, kind), namespace | wrapped)
    subclass._step_functions |= {name: step for name, step in kind._step_functions.items() if name not in wrapped}
    object.__setattr__(guarded, "__class__", subclass)
    return guarded


def _wrapped(step: Any, is_method: bool, around: Around) -> Any:
    @wraps(step)
    async def wrapper(self: Any, **arguments: Any) -> Any:
        run = partial(step, *[self] * is_method, **arguments)
        return await around(
            self, run if inspect.iscoroutinefunction(step) else partial(asyncio.to_thread, run), arguments
        )

    if not is_method:
        del wrapper.__wrapped__  # its signature has no `self`
    return wrapper


def event_with(event: Any, changes: Mapping[str, Any]) -> Any:
    """A copy of an event with other values for its declared fields, its loose ones, or its result."""
    copied = event.model_copy(update={key: value for key, value in changes.items() if key in vars(event)})
    copied._data = {key: changes.get(key, value) for key, value in FRAMEWORK.attribute(event, "_data").items()}
    if "result" in changes and isinstance(event, StopEvent):
        copied._result = changes["result"]
        if copied.result is not changes["result"]:
            raise FRAMEWORK.error(f"The result of a {type(event).__name__} can't be replaced")
    return copied


class ChatEngineParts:
    """A chat engine's memory, and its writer: a query engine, or the function that makes its synthesizer."""

    def __init__(self, engine: Any) -> None:
        self.queries = isinstance(engine, CondenseQuestionChatEngine)
        self._engine, self._writer_name = engine, "_query_engine" if self.queries else "_get_response_synthesizer"
        self.memory, self.writer = (FRAMEWORK.attribute(engine, name) for name in ("_memory", self._writer_name))
        self.prefix = getattr(engine, "_prefix_messages", [])
        if isinstance(self.writer, RetrieverQueryEngine):
            FRAMEWORK.attribute(FRAMEWORK.attribute(self.writer, "_response_synthesizer"), "_streaming")

    def query_engine(self, streams: bool) -> Any:
        """The chat engine would switch streaming itself, but can't see through our stand-in."""
        if not isinstance(self.writer, RetrieverQueryEngine):
            return self.writer
        return _copy(self.writer, _response_synthesizer=_copy(self.writer._response_synthesizer, _streaming=streams))

    def replaced(self, memory: Any, writer: Any) -> Any:
        return _copy(self._engine, _memory=memory, **{self._writer_name: writer})


def llm_of(synthesizer: Any) -> Any:
    """None where it isn't known: a user's synthesizer has a default LLM too, and may write with another."""
    return getattr(synthesizer, "_llm", None) if type(synthesizer).__module__.startswith("llama_index.core.") else None


def streams(synthesizer: Any) -> bool:
    return getattr(synthesizer, "_streaming", False)


def _copy(part: Any, **changes: Any) -> Any:
    part = copy.copy(part)
    vars(part).update(changes)
    return part
