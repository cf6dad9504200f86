"""The callback handlers that feed a user: event streams, and handlers that take tokens. They get checked text alone.

The guarded work runs with stand-ins for them. Tracers and usage counters go on seeing the real run.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any
from uuid import uuid4

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.callbacks.manager import ahandle_event, handle_event
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, Generation, LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer

from ..adapters.written import repeats
from . import _private
from .recorder import Recorder, handlers_of, rebuilt, recorded
from .replies import in_place_of

Event = tuple[Any, str, tuple[Any, ...], dict[str, Any]]  # a handler, its method, what it is told, and the run

_TOKENS = ("on_llm_new_token", "on_stream_event")
_SETTINGS = ("ignore_", "run_inline", "raise_error")

repairing: ContextVar[bool] = ContextVar("rag_attrib_repairing", default=False)
_nearest: ContextVar[Listeners | None] = ContextVar("rag_attrib_listeners", default=None)


def takes_tokens(handler: Any) -> bool:
    if isinstance(handler, Muted | Relay | Recorder) or _private.is_stream(handler):
        return False
    if isinstance(handler, BaseTracer | AsyncBaseTracer) or _private.is_idle_timer(handler):
        return False
    idle = [getattr(base, name) for base in (BaseCallbackHandler, AsyncCallbackHandler) for name in _TOKENS]
    methods = [getattr(handler, name) for name in _TOKENS if hasattr(handler, name)]
    return any(getattr(method, "__func__", method) not in idle for method in methods)


class Muted(BaseCallbackHandler):
    """Stands in for a handler that takes tokens. A model's end waits for them, since many stop listening there."""

    def __init__(self, handler: Any, listeners: Listeners | None = None) -> None:
        self.handler, self.listeners = handler, listeners

    def __getattribute__(self, name: str) -> Any:
        if name in ("ignore_llm", "ignore_chat_model") and repairing.get():
            return True  # that prompt quotes the draft
        if name in (*_TOKENS, "on_llm_end", "on_llm_error"):  # an error comes with the reply so far
            return partial(self._hold, name)
        return getattr(self.handler, name) if name.startswith(("on_", *_SETTINGS)) else super().__getattribute__(name)

    def __eq__(self, other: object) -> bool:
        """LangChain tells a handler once, even if both the model and the call have it."""
        return isinstance(other, Muted) and other.handler is self.handler

    def __hash__(self) -> int:
        return id(self.handler)

    def _hold(self, name: str, /, *told: Any, **run: Any) -> None:
        if listeners := self.listeners or _nearest.get():
            listeners.hold(
                self.handler, name, *told, **{key: run.get(key) for key in ("run_id", "parent_run_id", "tags")}
            )


class Relay(BaseCallbackHandler):
    """Stands in for an event stream, and passes on only some `events`. Once a model has run, they may hold its text."""

    def __init__(self, handler: Any, listeners: Listeners, events: tuple[str, ...]) -> None:
        self.handler, self.listeners, self.events = handler, listeners, events

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith(("on_", *_SETTINGS)):
            return super().__getattribute__(name)
        if not name.startswith((*self.events, *_SETTINGS)):
            return lambda *_, **__: None
        waits = name.startswith("on_retriever") or name in ("on_tool_end", "on_tool_error")
        held = waits and self.listeners.recorder.generations
        return partial(self.listeners.hold, self.handler, name) if held else getattr(self.handler, name)


class Listeners:
    """Those of one gated call. Its work runs with `config` in `context`, and streams get the `relayed` events."""

    def __init__(self, config: RunnableConfig, recorder: Recorder, relayed: tuple[str, ...]) -> None:
        handlers, hooks = handlers_of(config.get("callbacks")), _private.hook_variables()
        self.recorder, self.streams = recorder, [handler for handler in handlers if _private.is_stream(handler)]
        self._around = config
        self._started: dict[str, Any] | None = None  # the run that streams get the text in
        self.due: list[Event] = []
        self._held: list[Event] = []
        self._takers: dict[int, tuple[Any, dict[str, Any]]] = {}  # for each handler, its last LLM run
        hooked = {hook: handler for hook in hooks if (handler := hook.get(None))}
        stand_ins: dict[int, Any] = {id(h): Muted(h, self) for h in (*handlers, *hooked.values()) if takes_tokens(h)}
        stand_ins |= {id(handler): Relay(handler, self, relayed) for handler in self.streams}
        taps = [_private.Tap()] if self.streams else []
        callbacks = rebuilt(config.get("callbacks"), lambda all_: [*taps, *(stand_ins.get(id(h), h) for h in all_)])
        stream = _private.find(_private.STREAM_KEY)  # by which a graph within would send its state to the one around
        configurable = {key: value for key, value in config.get("configurable", {}).items() if key != stream}
        self.config, self.context = recorded({**config, "callbacks": callbacks, "configurable": configurable}, recorder)
        self.context.run(_nearest.set, self)
        for hook, handler in hooked.items():
            self.context.run(hook.set, stand_ins.get(id(handler), handler))

    def hold(self, handler: Any, name: str, /, *told: Any, **run: Any) -> None:
        if name == "on_llm_new_token" or (name == "on_llm_end" and self.streams):
            self._takers[id(handler)] = handler, run
        if name not in _TOKENS:
            self._held.append((handler, name, told, run))

    def show(self, chunk: AIMessageChunk, question: Callable[[], str] | None = None) -> None:
        """Give all a piece of checked text. Streams get it in a run that is named and tagged as the last model's."""
        token = ChatGenerationChunk(message=chunk)
        for handler, run in list(self._takers.values()):
            self.due.append((handler, "on_llm_new_token", (str(chunk.text),), {"chunk": token, **run}))
        if question and self.streams and self._started is None:
            real: Any = next((generation.event for generation in reversed(self.recorder.answers())), {})
            parent = getattr(self._around.get("callbacks"), "parent_run_id", None)
            self._started = {"run_id": uuid4(), "parent_run_id": parent, "tags": real.get("tags", self._around["tags"])}
            named = {"name": real.get("name"), "metadata": {**real.get("metadata", {}), **self._around["metadata"]}}
            start = (real.get("serialized") or {"name": "CheckedAnswer"}, [[HumanMessage(question())]])
            self._tell("on_chat_model_start", *start, **named)
        self._tell("on_llm_new_token", str(chunk.text), chunk=token)

    def _tell(self, name: str, /, *told: Any, **more: Any) -> None:
        self.due += [
            (handler, name, told, {**(self._started or {}), **more}) for handler in self.streams if self._started
        ]

    def end(self, shown: AIMessage | None, **ends: Any) -> None:
        """Let go of what was held. `shown` takes the last reply's place, and `ends` that of what a tool's end told."""
        held, self._held = self._held, []
        last = next((run["run_id"] for _, name, _, run in reversed(held) if name == "on_llm_end"), None)
        for handler, name, (*told, value), run in held:
            if name == "on_retriever_start" and any(repeats(str(value), *reply) for reply in self.recorder.replies()):
                value = ""  # a chain may search for its draft
            elif name == "on_retriever_end":
                found = self.recorder.run_of(run["run_id"]).found or ()
                value = list({id(d): d for _, originals in found for d in originals}.values())
            elif shown and run["run_id"] == last:
                value = _with_reply(value, shown)
            self.due.append((handler, name, (*told, ends[name](value) if name in ends else value), run))
        if shown:
            self._tell("on_llm_end", LLMResult(generations=[[ChatGeneration(message=shown)]]))


def send(listeners: Listeners | None) -> None:
    while listeners and listeners.due:
        handler, name, told, run = listeners.due.pop(0)
        handle_event([handler], name, None, *told, **run)


async def asend(listeners: Listeners | None) -> None:
    while listeners and listeners.due:
        handler, name, told, run = listeners.due.pop(0)
        await ahandle_event([handler], name, None, *told, **run)


def _with_reply(result: LLMResult, shown: AIMessage) -> LLMResult:
    """A model's result with the checked message for its own, and still with its usage."""
    draft = getattr(result.generations[0][0], "message", None)
    if draft is None:
        return LLMResult(generations=[[Generation(text=str(shown.text))]], llm_output=result.llm_output)
    message = shown if shown.usage_metadata or shown.tool_calls else in_place_of(draft, str(shown.text))
    return LLMResult(generations=[[ChatGeneration(message=message)]], llm_output=result.llm_output)
