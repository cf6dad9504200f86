"""One check's input, parsed once for the scorer, the gate, the citations and the policy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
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
    unanswered: bool = False  # the draft is a framework's stand-in for an answer, since nothing was retrieved

    @classmethod
    def parse(cls, question: str, draft: str, sources: Iterable[Any], reasoning: bool | None = None) -> Request:
        given = check_request(question, draft, sources)
        return cls(question, draft, parse_answer(draft, [source.text for source in given], reasoning), given)

    @property
    def checkable(self) -> bool:
        """Whether there is both an answer and something to hold it against."""
        return bool(self.answer.segments and self.context.sentences and not self.unanswered)

    def extended(self, draft: str, start: int) -> Request:
        """The request of a draft that is still growing, as far as it is settled. Its reasoning ends at `start`."""
        return self._settled(draft, self.answer.extended(draft, start))

    def before(self, number: int) -> Request:
        """The request of a growing draft, without the sentence of segment `number` and all after it."""
        wholes = self.answer.wholes
        return self._settled(self.draft, replace(self.answer, wholes=wholes[: wholes.index(self.answer.whole(number))]))

    def _settled(self, draft: str, answer: Answer) -> Request:
        end = answer.original(*answer.segments[-1][:2])[1] if answer.segments else 0
        return Request(self.question, draft[:end], answer, self.sources)

    @property
    def context(self) -> Context:
        return Context.of(self.sources)
