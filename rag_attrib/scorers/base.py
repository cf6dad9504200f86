"""What `Guard` asks of a scorer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from ..core.attribution import Attribution
from ..core.limits import work_of
from ..core.request import Request
from ..core.sources import Sources
from ..runtime import sized


class Scorer(ABC):
    method: str
    model_name: str
    device: str | None = None
    """Where the user wants local models to run. None is CUDA if there is a card, else the CPU."""
    local = False
    """Whether it works on this machine's processors, so that its checks should take turns."""
    incremental = False
    """Whether a longer draft costs only its new claims, so that a stream can be checked as it grows."""
    leaves_one_out = False
    """Whether a sentence's score is the JSD of leaving it out, which the paper's gate reads."""

    def attribute(self, *, question: str = "", answer: str, sources: Iterable[Any]) -> Attribution:
        """Score every source sentence, for the whole answer and for each of its sentences."""
        request = Request.parse(question, answer, sources)
        with sized(work_of(question, answer, request.sources)):
            return self.score(request)

    @abstractmethod
    def score(self, request: Request) -> Attribution:
        """`attribute`, for a parsed request."""

    def prepare(self, sources: Sources) -> None:  # noqa: B027 (a scorer need have no such work)
        """Start, in the background, whatever work needs only the sources."""
