"""See what an app did before it called a guarded model: a graph's other nodes, or a middleware's prompt.

Every top-level run gets a collector of its own, which goes when the run does. Nothing reads it but a guarded call.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakSet

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.vectorstores import VectorStore
from langgraph.store.base import BaseStore

from .collector import Collector, Retrieval, handlers_of
from .messages import documents_in
from .patching import patch

_hooked: WeakSet[type] = WeakSet()


class Surroundings(Collector):
    on_llm_new_token = BaseCallbackHandler.on_llm_new_token  # type: ignore[assignment]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """An app may copy or pickle its config."""
        return type(self), ()


def surroundings(callbacks: Any) -> Collector:
    return (
        next((handler for handler in handlers_of(callbacks) if isinstance(handler, Surroundings)), None) or Collector()
    )


def followed(manager: Any) -> Any:
    """The callback manager on which a run starts."""
    if any(isinstance(handler, Surroundings) for handler in manager.inheritable_handlers):
        return manager
    _hook_stores()  # an app may import one at any time
    manager, own = copy.copy(manager), Surroundings()
    manager.handlers, manager.inheritable_handlers = [*manager.handlers, own], [*manager.inheritable_handlers, own]
    return manager


def _note_search(found: Any) -> None:
    documents = list(documents_in(found)) if isinstance(found, list) else []
    for collector, parent in _collectors():
        search = Retrieval("", None, collector.run_of(parent), documents)
        collector.searches[id(search)] = search


def _note_recall(found: Any) -> None:
    values = [getattr(item, "value", None) for item in (found if isinstance(found, list) else [found])]
    for collector, _ in _collectors():
        collector.recalled[id(values)] = values


def _collectors() -> list[tuple[Collector, Any]]:
    """Those that follow the current run, and its id. An observing handler has one for each top-level run."""
    callbacks = (var_child_runnable_config.get() or {}).get("callbacks")
    parent = getattr(callbacks, "parent_run_id", None)
    found = [h.collector_of(parent) if hasattr(h, "collector_of") else h for h in handlers_of(callbacks)]
    return [(collector, parent) for collector in found if isinstance(collector, Collector)]


_READS: dict[type, tuple[re.Pattern[str], Callable[[Any], None]]] = {
    VectorStore: (re.compile(r"(?!_)\w*search\w*"), _note_search),
    BaseStore: (re.compile(r"a?(get|search)"), _note_recall),
}


def _hook_stores() -> None:
    """Stores tell no callback, and each kind has methods of its own."""
    for base, (names, note) in _READS.items():
        for kind in _family(base):
            if kind not in _hooked:
                for name in filter(names.fullmatch, list(vars(kind))):
                    patch(kind, name, after=note)
                _hooked.add(kind)


def _family(kind: Any) -> Iterator[type]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)
