"""A function or a tool may hide a model. Its text is checked on the way out, which is too late for a memory or a token
handler that is hidden with it. A guarded call stops such a model before it is asked."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.runnables.history import RunnableWithMessageHistory
from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel
from pydantic import BaseModel

from ..adapters.fields import changed, parts_of, with_parts
from ..adapters.written import repeats
from ..core.verdict import METADATA_KEY
from ..errors import RagAttribError, SetupError
from . import _private
from .holdings import is_gate, named_by
from .listeners import Muted, takes_tokens
from .recorder import Recorder, handlers_of, rebuilt

HANDLER = (
    "A model that a function or a tool hides has a token handler of its own, which would get the draft. "
    "Gate it where it is, with guard_model(model, guard) or guard_chain(its_chain, guard). "
    "Or pass the handler in the guarded call's config."
)
MEMORY = (
    "A function or a tool hides a runnable with its own memory, which would save the draft. "
    "Gate that runnable itself: runnable = guard_chain(runnable, guard)."
)
GRAPH = (
    "A graph saves and streams its own state, so it can't be gated from outside. Give create_agent a "
    "GroundingMiddleware, or use guard_model in the node that writes the answer. "
    "Inside a guarded chain or tool, compile it with checkpointer=False, or guard every model in it."
)


def has_memory(part: Any) -> bool:
    """Whether `part` saves a reply that no gate has seen."""
    if isinstance(part, RunnableWithMessageHistory):
        return not is_gate(_private.history_parts(part)[0].bound)
    return hasattr(getattr(part, "__dict__", {}).get("memory"), "save_context")


def muted(part: Any, hidden: bool = False, above: tuple[int, ...] = ()) -> Any:
    """A copy of a runnable whose own token handlers get checked text alone, or `part` itself if it has none.

    A class or a function of the user's may start its parts on a thread that no callback follows. So what is `hidden` in
    one, and can't be mended in a copy, is rejected here.
    """
    if id(part) in above or is_gate(part) or isinstance(part, Document | BaseMessage):
        return part
    inner = partial(muted, hidden=hidden or not _private.is_built_in(part), above=(*above, id(part)))
    if isinstance(part, Pregel) and (not hidden or (part.checkpointer and METADATA_KEY not in part.channels)):
        raise SetupError(GRAPH)
    if hidden and has_memory(part):
        raise SetupError(MEMORY)
    if isinstance(part, RunnableLambda) and any(inner(held, hidden=True) is not held for held in named_by(part)):
        raise SetupError(HANDLER)
    if isinstance(part, RunnableWithMessageHistory):
        part = _private.with_history_parts(part, inner)
        return with_parts(part, changed({"config": part.config}, inner))
    fields = parts_of(part) if isinstance(part, BaseModel | list | tuple | dict) else None
    changes = changed(fields and {key: value for key, value in fields.items() if key != "memory"}, inner)
    if fields and any(map(takes_tokens, handlers_of(fields.get("callbacks")))):
        changes["callbacks"] = rebuilt(
            fields["callbacks"], lambda all_: [Muted(h) if takes_tokens(h) else h for h in all_]
        )
    return with_parts(part, changes)


class ExposureCheck(Recorder):
    """The recorder of a gated call. It raises `SetupError` where a model starts whose draft would get past the gate."""

    raise_error = True

    def __init__(self, config: RunnableConfig) -> None:
        super().__init__()
        if (
            "langgraph_node" in config["metadata"]
            and "checkpoint_map" in config["configurable"]
            and not _private.graph_run(config)
        ):
            raise _private.FRAMEWORK.error("The installed LangGraph runs a node in an unknown way")
        self._outside = handlers_of(config.get("callbacks"))
        self._inherits = bool(config.get("configurable", {}).get(_private.find(_private.CHECKPOINTER_KEY)))
        self._saving: dict[UUID, str] = {}  # the open runs that save what is written in them, and the fix for each

    def on_chain_start(self, serialized: Any, inputs: Any, **event: Any) -> None:
        super().on_chain_start(serialized, inputs, **event)
        for part in (arguments.get("self") for arguments in _private.starters()):
            if isinstance(part, Pregel) and (self._inherits if part.checkpointer is None else part.checkpointer):
                self._saving[event["run_id"]] = GRAPH
            elif has_memory(part):
                self._saving[event["run_id"]] = MEMORY

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        super().on_chain_end(outputs, run_id=run_id)
        self._saving.pop(run_id, None)

    on_chain_error = on_chain_end  # type: ignore[assignment]

    def on_chat_model_start(self, serialized: Any, messages: Any, **event: Any) -> None:
        manager = _private.starter(BaseCallbackManager).get("self")
        if manager is None:
            raise _private.FRAMEWORK.error("The installed LangChain starts a model in an unknown way")
        if not any(isinstance(h, ExposureCheck) and h.number > self.number for h in manager.handlers):
            self._require_unexposed(manager.handlers)
        super().on_chat_model_start(serialized, messages, **event)
        if self.draft and not self.run_of(event["run_id"]).retrieval:
            self.draft.evidence.sources()  # they are read while the LLM writes

    def _require_unexposed(self, handlers: list[Any]) -> None:
        """The guarded code may read its own stream, and count tokens with one of LangChain's context managers."""
        if fixes := list(self._saving.values()):
            raise SetupError(fixes[0])
        own = [hook.get(None) for hook in _private.hook_variables()]
        for handler in (handler for handler in handlers if handler not in own):
            if takes_tokens(handler) or (handler in self._outside and _private.is_stream(handler)):
                raise SetupError(HANDLER)


def quotes_a_model(error: BaseException, recorder: Recorder) -> bool:
    meant = isinstance(error, GraphBubbleUp | RagAttribError)
    return not meant and any(repeats(str(error), *reply) for reply in recorder.replies())


@contextmanager
def hiding(recorder: Recorder, stand_in: Exception) -> Iterator[None]:
    """A parser's error quotes the reply, and errors are streamed, saved and made into messages."""
    try:
        yield
    except Exception as error:
        if quotes_a_model(error, recorder):
            raise stand_in from error
        raise
