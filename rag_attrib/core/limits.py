"""What a request must be, checked before any splitting or tokenising."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any

from ..errors import InputError, LimitError
from .sources import Sources, require_list

MAX_SOURCES = 2_000
MAX_SOURCE_CHARACTERS = 1_000_000
MAX_ANSWER_CHARACTERS = 100_000
MAX_QUESTION_CHARACTERS = 100_000


def at_most_too_many(sources: Iterable[Any]) -> Sources:
    """Past the limit only one more is converted, which is enough for `check_request` to refuse them."""
    return sources if isinstance(sources, Sources) else Sources(islice(require_list(sources), MAX_SOURCES + 1))


def check_types(question: object, answer: object, sources: Iterable[Any]) -> Sources:
    for name, value in (("question", question), ("answer", answer)):
        if not isinstance(value, str):
            raise InputError(f"{name} must be a string, not {type(value).__name__}.")
    return at_most_too_many(sources)


def check_request(question: str, answer: str, sources: Iterable[Any]) -> Sources:
    given = check_types(question, answer, sources)
    if len(given) > MAX_SOURCES:
        raise LimitError(f"The request has too many sources, and the limit is {MAX_SOURCES:,}. Send less in one check.")
    characters = sum(len(source.text) + len(source.heading) for source in given)
    for what, size, limit in (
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
