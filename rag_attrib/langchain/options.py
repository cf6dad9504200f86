"""What a wrapper was told."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import Runnable

from ..adapters.structured import Form
from ..core.sources import Sources
from ..errors import SetupError
from ..guard.case import Trace
from ..guard.guard import Guard, ensure_guard
from . import _private

SourcesOption = Callable[[Any], Iterable[Any]] | str | Iterable[Any] | None


@dataclass(frozen=True, repr=False)
class Options:
    guard: Guard
    sources: SourcesOption = None
    answer_key: str | None = None
    annotations: bool = True
    question: Callable[[Any], str] | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    repair_with: Runnable[Any, Any] | None = None
    tools: frozenset[str] | None = None  # those whose results are evidence, if not all
    is_model: bool = False  # whether the input is the prompt, and the app's other steps lie outside the call
    may_search: bool = False  # whether the model has tools, so that evidence may be yet to come
    form: Form | None = None
    placed: bool = False  # by `guard_chain` inside its chain, whose question and evidence it then takes
    memory_keys: frozenset[str] = frozenset()  # those of its input that a classic chain's memory fills
    followed: bool = False  # by the app's functions, so that what it gates may be no answer yet


def options_of(guard: Guard | None, sources: SourcesOption, metadata: Any, repair_with: Any, **rest: Any) -> Options:
    """What every wrapper takes, checked. Raises if the framework lacks a part that a gate needs."""
    if not isinstance(repair_with, Runnable | None):
        raise SetupError(f"repair_with must be a LangChain model, not {type(repair_with).__name__}.")
    guard, metadata = ensure_guard(guard), Trace.of(metadata=metadata).metadata
    for path in _private.NAMES if guard.gates else ():
        _private.find(path)
    sources = sources if callable(sources) or isinstance(sources, str | None) else list(Sources.of(sources))
    return Options(guard, sources, metadata=metadata, repair_with=repair_with, **rest)
