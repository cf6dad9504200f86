"""The recorder of a guarded graph's run. Its documents are retrieved before any gate is called, in other nodes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook

from . import _private
from .holdings import gating_in, has_middleware
from .inherited import note_retrieved
from .recorder import Recorder, current, handlers_of, state_of
from .results import behind, record
from .system import leaves

_graphs: WeakKeyDictionary[Any, Recorder] = WeakKeyDictionary()  # for as long as each runs


class _GraphRecorder(Recorder):
    """Leaves for later runs what they can't see. Unless it `gates`, it writes nothing into the app's messages."""

    def __init__(self, graph: Any, gates: bool) -> None:
        super().__init__(getattr(getattr(graph, "manager", None), "run_id", None))
        self.starts, self._gates = _private.start_of(graph), gates

    def on_retriever_end(self, documents: Sequence[Document], *, run_id: UUID, **_: Any) -> None:
        super().on_retriever_end(documents, run_id=run_id)
        if self.starts and not (run := self.run_of(run_id)).retrieval:
            note_retrieved(document for _, originals in run.found or () for document in originals)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        super().on_tool_end(output, run_id=run_id)
        tool = self.run_of(run_id)
        if self._gates and self.inside(tool):
            for message in leaves(output, {}):
                if isinstance(message, ToolMessage) and (found := behind(message, self, tool.depth - 1)) is not None:
                    record(message, found)


def enclosing(config: RunnableConfig, gates: bool = False) -> Recorder | None:
    """The recorder of the nearest guarded call around this one, or else of the outermost graph that has one."""
    handlers = (*handlers_of(config.get("callbacks")), current.get())
    if known := [handler for handler in handlers if isinstance(handler, Recorder)]:
        return max(known, key=lambda recorder: recorder.number)
    graph = _private.graph_run(config)
    if graph and graph not in _graphs:
        recorder = _GraphRecorder(graph, (gates or any(gating_in(graph))) and not has_middleware(graph))
        recorder.missed = {} if _is_guarded(graph) else state_of(config)
        _graphs.setdefault(graph, recorder)
    return _graphs[graph] if graph else None


def _is_guarded(graph: Any) -> bool:
    return has_middleware(graph) or bool(gating_in(graph))


class _Hook:
    """Gives LangChain the recorder for each run that starts. A context variable alone won't do, since a graph's nodes
    share no context."""

    def get(self) -> Recorder | None:
        recorder, config = current.get(), var_child_runnable_config.get()
        if recorder is None and config and (graph := _private.graph_run(config)):
            with suppress(Exception):  # this runs in unguarded graphs too, which nothing of ours may break
                return enclosing(config) if graph in _graphs or _is_guarded(graph) else None
        return recorder


register_configure_hook(_Hook(), inheritable=True)  # type: ignore[arg-type]
