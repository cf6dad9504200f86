"""What a wrapper was told."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import Runnable

from ..core.sources import Sources
from ..errors import SetupError
from ..guard.case import Trace
from ..guard.guard import Guard, ensure_guard
from .structured import Form

SourcesOption = Callable[[Any], Iterable[Any]] | str | Iterable[Any] | None


@dataclass(frozen=True)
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


def options_of(guard: Guard | None, sources: SourcesOption, annotations: bool, metadata: Any, model: Any) -> Options:
    """What every wrapper takes, checked."""
    if not isinstance(model, Runnable | None):
        raise SetupError(f"repair_with must be a LangChain model, not {type(model).__name__}.")
    return Options(
        ensure_guard(guard),
        sources if callable(sources) or isinstance(sources, str | None) else list(Sources.of(sources)),
        annotations=annotations,
        metadata=Trace.of(metadata=metadata).metadata,
        repair_with=model,
        tools=None if sources is None else frozenset(),
    )
