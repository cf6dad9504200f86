"""What `Guard` asks of a scorer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol, runtime_checkable

from ..core.attribution import Attribution
from ..core.sources import Sources


@runtime_checkable
class Scorer(Protocol):
    method: str
    model_name: str

    def attribute(self, *, question: str = "", answer: str, sources: Iterable[Any]) -> Attribution:
        """Score every source sentence, for the whole answer and for each claim."""

    def prepare(self, sources: Sources) -> None:
        """Start, in the background, whatever work needs only the sources."""
