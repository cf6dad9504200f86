"""Keep a draft from every callback that feeds a user, and give those callbacks the checked text in its place.

Tracers and usage counters go on seeing the real run. Handlers behind `astream_events` and LangGraph's streams see
none of it, and get a replay. A handler with its own `on_llm_new_token` sees the run without its tokens.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler, BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers._streaming import _StreamingCallbackHandler, _V2StreamingCallbackHandler
from langchain_core.tracers.context import _configure_hooks
from langchain_core.tracers.core import _TracerCore

Event = tuple[Any, str, tuple[Any, ...], dict[str, Any]]  # a handler, its method, and the arguments


@dataclass
class Withheld:
    """What one guarded call has kept back, until its answer is checked."""

    streams: bool = False
    token_runs: dict[Any, dict[str, Any]] = field(default_factory=dict)  # for each handler, its last LLM run
    endings: list[Event] = field(default_factory=list)
    saves: list[Callable[[Any], Any]] = field(default_factory=list)  # each takes the checked message
    async_saves: list[Callable[[Any], Any]] = field(default_factory=list)
    history: list[str] = field(default_factory=list)  # the user's earlier turns, as read from memory

    def tokens(self, text: str) -> list[Event]:
        chunk = ChatGenerationChunk(message=AIMessageChunk(content=text))
        return [(h, "on_llm_new_token", (text,), {"chunk": chunk, **run}) for h, run in self.token_runs.items()]


withheld: ContextVar[Withheld] = ContextVar("rag_attrib_withheld")


class Muted:
    """Stands in for a handler. Its `on_llm_end` waits too, since many such handlers stop listening there."""

    def __init__(self, handler: Any) -> None:
        self.handler = handler

    def __getattr__(self, name: str) -> Any:
        if name == "handler":
            raise AttributeError(name)
        return getattr(self.handler, name)

    def on_llm_new_token(self, *_: Any, **run: Any) -> None:
        if held := withheld.get(None):
            held.token_runs[self.handler] = {key: run.get(key) for key in ("run_id", "parent_run_id", "tags")}

    def on_stream_event(self, *_: Any, **__: Any) -> None:
        pass

    def on_llm_end(self, *args: Any, **run: Any) -> None:
        if held := withheld.get(None):
            if held.streams:
                self.on_llm_new_token(**run)
            held.endings.append((self.handler, "on_llm_end", args, run))


def is_event_stream(handler: Any) -> bool:
    return isinstance(handler, _StreamingCallbackHandler | _V2StreamingCallbackHandler)


def takes_tokens(handler: Any) -> bool:
    # LangChain adds a context manager's handler, such as a usage counter, again if it is missing: it would count twice.
    if isinstance(handler, _TracerCore | Muted) or any(handler is hook[0].get() for hook in _configure_hooks):
        return False
    return any(
        getattr(getattr(handler, name, None), "__func__", True)
        not in (getattr(BaseCallbackHandler, name), getattr(AsyncCallbackHandler, name))
        for name in ("on_llm_new_token", "on_stream_event")
    )


def _rebuilt(callbacks: Any, change: Callable[[list[Any]], list[Any]]) -> Any:
    if not isinstance(callbacks, BaseCallbackManager):
        return change(list(callbacks or []))
    manager = callbacks.copy()
    manager.handlers, manager.inheritable_handlers = change(manager.handlers), change(manager.inheritable_handlers)
    return manager


def handlers_of(callbacks: Any) -> list[Any]:
    return callbacks.handlers if isinstance(callbacks, BaseCallbackManager) else list(callbacks or [])


def shielded(callbacks: Any, *extra: BaseCallbackHandler) -> Any:
    """A list or a manager of callbacks that is safe to show a draft to."""
    muted: dict[int, Muted] = {}
    return _rebuilt(
        callbacks,
        lambda handlers: [
            *(muted.setdefault(id(h), Muted(h)) if takes_tokens(h) else h for h in handlers if not is_event_stream(h)),
            *extra,
        ],
    )


def replay_config(config: RunnableConfig) -> RunnableConfig | None:
    """`config` with the event streams alone, or None if nobody listens."""
    callbacks = _rebuilt(config.get("callbacks"), lambda handlers: [h for h in handlers if is_event_stream(h)])
    return {**config, "callbacks": callbacks} if handlers_of(callbacks) else None


class CheckedAnswer(BaseChatModel):
    """Plays checked chunks as a chat model's, which is what event-driven UIs listen for. It reports no usage."""

    chunks: Any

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
