"""Keep a draft from every callback that feeds a user, and give those callbacks the checked text in its place.

Tracers and usage counters go on seeing the real run. Handlers behind `astream_events` and LangGraph's streams see
none of its chains and models. A handler with its own `on_llm_new_token` sees the run without its tokens.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.callbacks.manager import ahandle_event, handle_event
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult, LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import ToolException
from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer
from langgraph.errors import GraphBubbleUp

from ..adapters.tools import HIDDEN_ERROR
from ..adapters.written import repeats
from ..errors import RagAttribError, SetupError
from ..runtime import off_loop
from . import _private
from .collector import Collector, Run, handlers_of, rebuilt
from .watchdog import Watchdog

Event = tuple[Any, str, Any, dict[str, Any]]  # a handler, its method, what it is told, and the run

CHECKED_TAG = "rag_attrib:checked"
_TOKENS = ("on_llm_new_token", "on_stream_event")
_ENDS = ("on_llm_end", "on_tool_end", "on_tool_error", "on_retriever_end")

innermost: ContextVar[Shield | None] = ContextVar("rag_attrib_shield", default=None)


class Shield(Collector):
    """What one guarded chain or tool call has seen, and what it keeps back until its text is checked."""

    def __init__(self, config: RunnableConfig, streams: bool = False) -> None:
        super().__init__()
        handlers = handlers_of(config.get("callbacks"))
        self.listeners = [handler for handler in handlers if _private.is_stream(handler)]
        self.stack: list[Shield] = [*shields(handlers), self]
        self.node = config.get("configurable", {}).get("checkpoint_ns")
        self.streams = streams
        self.endings: list[Event] = []
        self.saves: list[Callable[[AIMessage | None], Any]] = []  # each takes the message to store for the draft
        self._token_runs: dict[int, tuple[Any, dict[str, Any]]] = {}  # for each handler, its last LLM run
        self._outside = {id(handler) for handler in handlers}  # the guarded code can't be waiting on the caller's
        self._watchdog = Watchdog(self._wake)
        self._loop: asyncio.AbstractEventLoop | None = None  # of the last model that started

    def enter(self, run_id: UUID, parent: UUID | None, **own: Any) -> Run:
        self._watchdog.start(run_id, parent)
        return super().enter(run_id, parent, **own)

    def leave(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._watchdog.end(run_id)
        super().on_tool_end(run_id=run_id)

    on_chain_end = on_chain_error = on_tool_end = on_tool_error = on_llm_error = on_retriever_error = leave

    def on_retriever_end(self, documents: Any, *, run_id: UUID, **_: Any) -> None:
        super().on_retriever_end(documents, run_id=run_id)
        self.leave(run_id=run_id)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        super().on_llm_end(response, run_id=run_id)
        self.leave(run_id=run_id)

    def inner(self, config: RunnableConfig, listening: bool) -> RunnableConfig:
        """The config of the guarded work. It carries the shield, for threads that lose the context."""
        callbacks = rebuilt(config, lambda all_: [*(h for h in all_ if listening or h not in self.listeners), self])
        stream = _private.find(_private.STREAM_KEY)  # by which a graph within would send its state to the one around
        configurable = {key: value for key, value in config.get("configurable", {}).items() if key != stream}
        return {**config, "callbacks": callbacks, "configurable": configurable}

    def entered(self, config: RunnableConfig) -> tuple[RunnableConfig, Context]:
        """The config and the context to run a guarded chain, or its repair, with."""
        inner = self.inner(config, listening=False)
        context = context_with(inner)
        context.run(innermost.set, self)
        return inner, context

    def screened(self, handlers: list[Any], start: str) -> list[Any]:
        """Those who may follow a run that begins with the event `start`."""
        if start in ("on_tool_start", "on_retriever_start"):
            return [_Late(handler, self) if handler in self.listeners else handler for handler in handlers]
        if start != "on_chain_start":
            with suppress(RuntimeError):
                self._loop = asyncio.get_running_loop()
        rest = [(h, takes_tokens(h) and start != "on_chain_start") for h in handlers if h not in self.listeners]
        return [_Late(handler, self) if waits else handler for handler, waits in rest]

    def hold(self, handler: Any, event: str, value: Any = None, **run: Any) -> None:
        if event == "on_llm_new_token" or (event == "on_llm_end" and self.streams):
            self._token_runs[id(handler)] = handler, {key: run.get(key) for key in ("run_id", "parent_run_id", "tags")}
        if event in _ENDS:
            self.endings.append((handler, event, value, run))
        if event == "on_llm_end" and id(handler) not in self._outside:
            self._watchdog.watch(run["run_id"])

    def _wake(self) -> None:
        """End the runs that the guarded code seems to wait for, still without their tokens."""
        events = [event for event in self.endings if event[1] == "on_llm_end" and id(event[0]) not in self._outside]
        for event in events:
            self.endings.remove(event)
        if self._loop and self._loop.is_running():
            asyncio.run_coroutine_threadsafe(asend(events), self._loop)
        else:
            send(events)

    def returned(self, text: str) -> None:
        """The guarded code is done. Raises if it got no text since it reads a token handler that was kept waiting."""
        self._watchdog.stop()
        if not text.strip() and self._token_runs.keys() - self._outside and any(t.strip() for t, _ in self.replies()):
            raise SetupError(
                "The model replied, but the guarded code returned no text. It seems to read a token handler of its "
                "own, which gets nothing until the answer is checked. Read the model's stream() or astream() instead."
            )

    def tokens(self, text: str) -> list[Event]:
        chunk = ChatGenerationChunk(message=AIMessageChunk(content=text))
        return [(h, "on_llm_new_token", text, {"chunk": chunk, **run}) for h, run in list(self._token_runs.values())]

    def ends(self, result: Any = None) -> list[Event]:
        """The ends that were held, with what is checked in place of what a model may have written."""
        self._watchdog.stop()
        swaps: dict[str, Callable[[Any], Any]] = {
            "on_llm_end": lambda response: response,
            "on_tool_end": lambda _: result,
            "on_tool_error": lambda error: ToolException(HIDDEN_ERROR) if self._quotes_a_model(error) else error,
            "on_retriever_end": lambda _: self.documents(),
        }
        return [(handler, event, swaps[event](value), run) for handler, event, value, run in self.endings]

    def _quotes_a_model(self, error: BaseException) -> bool:
        meant = isinstance(error, GraphBubbleUp | RagAttribError)
        return not meant and any(repeats(str(error), *reply) for reply in self.replies())

    @contextmanager
    def hiding(self, stand_in: Exception) -> Iterator[None]:
        """A parser's error quotes the reply, and errors are streamed, saved and made into messages."""
        try:
            yield
        except Exception as error:
            if self._quotes_a_model(error):
                raise stand_in from error
            raise

    def save(self, shown: AIMessage | None) -> None:
        for save in self.saves:
            if inspect.iscoroutine(pending := save(shown)):
                asyncio.run(pending)

    async def asave(self, shown: AIMessage | None) -> None:
        for save in self.saves:
            if inspect.iscoroutine(pending := await off_loop(lambda _, save=save: save(shown))):  # type: ignore[misc]
                await pending


class _Late:
    """Stands in for a handler once a model writes. Ends wait too, since many handlers stop listening there."""

    def __init__(self, handler: Any, shield: Shield) -> None:
        self.handler, self.shield = handler, shield

    def __getattr__(self, name: str) -> Any:
        if name in (*_TOKENS, "on_llm_end") or (name in _ENDS and self.shield.generations):
            return partial(self.shield.hold, self.handler, name)
        return getattr(vars(self).get("handler"), name)


def context_with(config: RunnableConfig) -> Context:
    """Bindings merge the context's callbacks back in, so the context must hold the same ones as the config."""
    context = copy_context()
    context.run(var_child_runnable_config.set, config)
    return context


def shields(handlers: list[Any]) -> list[Shield]:
    """The guarded calls that this code runs in, outermost first."""
    shield = innermost.get() or next((h for h in reversed(handlers) if isinstance(h, Shield)), None)
    return shield.stack if shield else []


def takes_tokens(handler: Any) -> bool:
    """A stream that is no shield's listener was opened by the guarded code, which may read its own draft."""
    if isinstance(handler, _Late | Collector) or _private.is_stream(handler):
        return False
    if isinstance(handler, BaseTracer | AsyncBaseTracer) or _private.is_idle_timer(handler):
        return False
    # A usage counter overrides these with empty bodies, and the guarded code may read it as soon as the model ends.
    return any(
        _body(handler, name) not in (_body(BaseCallbackHandler, name), _body(AsyncCallbackHandler, name))
        for name in _TOKENS
    )


def _body(owner: Any, name: str) -> bytes | None:
    return getattr(getattr(getattr(owner, name, None), "__code__", None), "co_code", None)


def send(events: list[Event]) -> None:
    for handler, name, value, run in events:
        handle_event([handler], name, None, value, **run)


async def asend(events: list[Event]) -> None:
    for handler, name, value, run in events:
        await ahandle_event([handler], name, None, value, **run)


def replay_config(config: RunnableConfig) -> RunnableConfig | None:
    """`config` with the event streams alone, or None if nobody listens."""
    callbacks = rebuilt(config, lambda handlers: [h for h in handlers if _private.is_stream(h)])
    return {**config, "callbacks": callbacks} if handlers_of(callbacks) else None


class CheckedAnswer(BaseChatModel):
    """Plays checked chunks as a chat model's, which is what event-driven UIs listen for. It reports no usage."""

    chunks: Any
    tags: list[str] | None = [CHECKED_TAG]  # noqa: RUF012 (pydantic copies it)

    @property
    def _llm_type(self) -> str:
        return "rag-attrib"

    def _generate(self, *_: Any, **__: Any) -> ChatResult:
        return generate_from_stream(self._stream())

    def _stream(self, *_: Any, **__: Any) -> Iterator[ChatGenerationChunk]:
        return (ChatGenerationChunk(message=chunk) for chunk in self.chunks)

    async def _astream(self, *_: Any, **__: Any) -> AsyncIterator[ChatGenerationChunk]:
        async for chunk in self.chunks:
            yield ChatGenerationChunk(message=chunk)
