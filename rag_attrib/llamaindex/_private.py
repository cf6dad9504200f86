"""Everything that we use of LlamaIndex and that it doesn't promise to keep. Only copies are ever written to."""

from __future__ import annotations

import asyncio
import copy
import inspect
import re
import weakref
from collections.abc import Awaitable, Callable, Mapping
from functools import partial, wraps
from typing import Any, ClassVar

from llama_index import core
from llama_index.core.chat_engine import CondenseQuestionChatEngine
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.memory import BaseMemory
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.workflow import Context, StopEvent

from ..adapters.private import Framework
from ..adapters.watching import harmless
from ..errors import SetupError

FRAMEWORK = Framework("llama-index-core 0.14.22 to 0.14.26, with llama-index-workflows 2.18 to 2.26")
STEPS = "llama_index.core.workflow:Workflow._get_steps_from_class"
STEP_CONTEXT = "workflows.runtime.types.results:InternalContextVar"
_CONTEXT_IN_TOOLS_SINCE = 0, 14, 22  # before it, a plain tool's thread lacks our context, so its models go unseen

# Runs a step with the context and the arguments that it is given.
RunStep = Callable[[Any, Mapping[str, Any]], Awaitable[Any]]
# Takes a step's place. It gets the workflow, the step, and the step's context and arguments.
Around = Callable[[Any, RunStep, Any, Mapping[str, Any]], Awaitable[Any]]


def guarded_copy(workflow: Any, mixin: type, setup: Any, around: Mapping[str, Around] | Around) -> Any:
    """A workflow or an agent with `mixin`'s methods, `setup` as `rag_attrib`, and the named steps, or all, wrapped.

    If this release has no way to do that, a guard that only watches logs it, and leaves the app unwatched.
    """
    kind: Any = type(workflow)
    if hasattr(kind, "rag_attrib"):
        raise SetupError(f"This {kind.__name__} has a guard already. Wrap the original, and a team as a whole.")
    if setup.guard.gates and tuple(map(int, re.findall(r"\d+", core.__version__))) < _CONTEXT_IN_TOOLS_SINCE:
        raise FRAMEWORK.error(f"llama-index-core {core.__version__} hides what a model writes inside a tool")
    with harmless(setup.guard):
        steps = FRAMEWORK.find(STEPS).__func__(kind)
        arounds = around if isinstance(around, Mapping) else dict.fromkeys(steps, around)
        if missing := arounds.keys() - steps:
            raise FRAMEWORK.error(f"The installed framework's {kind.__name__} has no step {min(missing)}")
        wrapped = {name: _wrapped(steps[name], hasattr(kind, name), arounds[name]) for name in arounds}
        namespace = {"__module__": __name__, "rag_attrib": setup, "__annotations__": {"rag_attrib": ClassVar[Any]}}
        subclass = type(kind)(f"Guarded{kind.__name__}", (mixin, kind), namespace | wrapped)
        subclass._step_functions |= {name: step for name, step in kind._step_functions.items() if name not in wrapped}
        workflow = copy.copy(workflow)
        object.__setattr__(workflow, "__class__", subclass)
    return workflow


def _wrapped(step: Any, is_method: bool, around: Around) -> Any:
    step_context = FRAMEWORK.find(STEP_CONTEXT)

    @wraps(step)
    async def wrapper(self: Any, **arguments: Any) -> Any:
        async def run(ctx: Any, given: Mapping[str, Any]) -> Any:
            given = {name: ctx if isinstance(value, Context) else value for name, value in given.items()}
            bound = partial(step, self) if is_method else step
            token = step_context.set(weakref.ref(ctx))  # for a step that asks `Context.get_step_context()`
            try:
                if inspect.iscoroutinefunction(step):
                    return await bound(**given)
                return await asyncio.to_thread(bound, **given)
            finally:
                step_context.reset(token)

        return await around(self, run, Context.get_step_context(), arguments)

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


def memory_in(value: Any) -> Any:
    """`value` if it is a memory, the memory of a chat engine that has no guard, or else None."""
    memory = getattr(value, "_memory", None) if isinstance(value, BaseChatEngine) else value
    return memory if isinstance(memory, BaseMemory) else None


def with_memory(engine: Any, memory: Any) -> Any:
    return _copy(engine, _memory=memory)


def llm_of(synthesizer: Any) -> Any:
    """None where it isn't known: a user's synthesizer has a default LLM too, and may write with another."""
    return getattr(synthesizer, "_llm", None) if type(synthesizer).__module__.startswith("llama_index.core.") else None


def streams(synthesizer: Any) -> bool:
    return getattr(synthesizer, "_streaming", False)


def _copy(part: Any, **changes: Any) -> Any:
    part = copy.copy(part)
    vars(part).update(changes)
    return part
