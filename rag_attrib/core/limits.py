"""What a request must be, checked before any splitting or tokenising."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..errors import InputError, LimitError
from .sources import Sources

MAX_SOURCES = 2_000
MAX_SOURCE_CHARACTERS = 1_000_000
MAX_ANSWER_CHARACTERS = 100_000
MAX_QUESTION_CHARACTERS = 100_000


def check_types(question: object, answer: object, sources: Iterable[Any]) -> Sources:
    for name, value in (("question", question), ("answer", answer)):
        if not isinstance(value, str):
            raise InputError(f"{name} must be a string, not {type(value).__name__}.")
    return Sources.of(sources)


def check_request(question: str, answer: str, sources: Iterable[Any]) -> Sources:
    given = check_types(question, answer, sources)
    characters = sum(len(source.text) + len(source.heading) for source in given)
    for what, size, limit in (
        ("sources", len(given), MAX_SOURCES),
        ("characters of sources", characters, MAX_SOURCE_CHARACTERS),
        ("characters of answer", len(answer), MAX_ANSWER_CHARACTERS),
        ("characters of question", len(question), MAX_QUESTION_CHARACTERS),
    ):
        if size > limit:
            raise LimitError(f"The request has {size:,} {what}, and the limit is {limit:,}. Send less in one check.")
    return given


def work_of(question: str, answer: str, sources: Sources) -> int:
    """About what a check costs, in characters of sources. Each of the answer's is read many times."""
    return len(question) + 10 * len(answer) + sum(len(source.text) for source in sources if not source.earlier)
