"""An app's own lists, dicts and objects. A step writes to them directly, so a draft there is replaced afterwards."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from llama_index.core.memory import BaseMemory

from ...adapters.fields import fields_of
from ...core.verdict import Verdict
from ..payloads import edited

# Every run pays for the snapshot, and an app may keep a whole corpus beside its chats.
_LAST_ITEMS, _MOST_VALUES = 50, 50_000
_LIBRARIES = ("llama_index", "workflows", "rag_attrib")


class PlainData:
    """Each container as it was before the steps got it. Classes of the app's own `package` count as containers."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._before: dict[int, tuple[Any, dict[Any, Any]]] = {}

    def watch(self, values: Iterable[Any]) -> None:
        for queue in ([value] for value in values):
            for holder in map(self._container, islice(queue, _MOST_VALUES)):
                if holder is not None and id(holder) not in self._before:
                    self._before[id(holder)] = holder, (entries := _entries(holder))
                    queue += entries.values()

    def edit_new(self, edit: Callable[[str], str]) -> None:
        """A new entry gives way to an edited copy, since it may be a part of the app's documents too."""
        for holder, before in self._before.values():
            for key, value in _entries(holder).items():
                new = value is not before.get(key) and not isinstance(value, Verdict | BaseMemory)
                if new and (mended := edited(value, edit, keep_unknown=True)) is not value:
                    holder[key] = mended

    def _container(self, value: Any) -> Any:
        if isinstance(value, list | deque | dict):
            return value
        packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
        own = packages.isdisjoint(_LIBRARIES) and (self._package in packages or fields_of(value) is not None)
        return getattr(value, "__dict__", None) if own else None


def _entries(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, dict):
        return dict(holder)
    last = holder[-_LAST_ITEMS:] if isinstance(holder, list) else list(holder)
    return dict(enumerate(last, len(holder) - len(last)))
