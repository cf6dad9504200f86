"""One check's input, parsed once for the scorer, the gate, the citations and the policy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..text.claims import Answer, parse_answer
from .context import Context
from .limits import check_request
from .sources import Sources


@dataclass(frozen=True)
class Request:
    """`draft` is the answer as the LLM wrote it, and `answer` the same, taken apart."""

    question: str
    draft: str
    answer: Answer
    sources: Sources

    @classmethod
    def parse(cls, question: str, draft: str, sources: Iterable[Any]) -> Request:
        given = check_request(question, draft, sources)
        return cls(question, draft, parse_answer(draft, [source.text for source in given]), given)

    @property
    def context(self) -> Context:
        return Context.of(self.sources)
