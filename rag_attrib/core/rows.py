"""Read a request from a logged row, under our field names or those of RAGAS and DeepEval."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import InputError
from .sources import Sources

_QUESTION = ("question", "user_input", "input", "query")
_ANSWER = ("answer", "response", "actual_output")
_SOURCES = ("sources", "retrieved_contexts", "retrieval_context", "contexts")
_LABELS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class LoggedRequest(NamedTuple):
    question: str
    answer: str
    sources: Sources
    supported: bool | None = None

    def arguments(self) -> dict[str, Any]:
        """For `check` or `attribute`. The sources are a fresh list, so the scorer's work is not kept with the row."""
        return {"question": self.question, "answer": self.answer, "sources": list(self.sources)}


def read_request(row: Any, labelled: bool = False) -> LoggedRequest:
    if not isinstance(row, Mapping):
        raise InputError(f"A row must be a JSON object, not {type(row).__name__}.")
    fields = {str(key).strip().lower(): value for key, value in row.items() if value is not None}
    question: Any
    answer: Any
    sources: Any
    question, answer, sources = (
        next((fields[n] for n in names if n in fields), None) for names in (_QUESTION, _ANSWER, _SOURCES)
    )
    for value, names in ((answer, _ANSWER), (sources, _SOURCES)):
        if value is None:
            raise InputError(f"The row has no {names[0]!r} (nor {', '.join(map(repr, names[1:]))}).")
    if type(answer) in (int, float):  # a data frame writes the answer "1932" as a number
        answer = str(answer)
    for name, value in (("question", question or ""), ("answer", answer)):
        if not isinstance(value, str):
            raise InputError(f"The {name} must be a string, not {type(value).__name__}.")
    label = fields.get("supported") if labelled else None
    if label is not None and str(label).strip().lower() not in _LABELS:
        raise InputError("'supported' must be true or false.")
    supported = None if label is None else _LABELS[str(label).strip().lower()]
    return LoggedRequest(question or "", answer, Sources([sources] if isinstance(sources, str) else sources), supported)
