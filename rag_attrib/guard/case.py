"""One answer that is put before a guard."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ..core.limits import check_types
from ..core.request import Request
from ..core.sources import Sources, plain_json
from ..core.verdict import Verdict
from ..errors import InputError, ScoringError

Rewrite = Callable[[Verdict], str | Awaitable[str]]


@dataclass(frozen=True)
class Trace:
    """What joins a verdict to the app's own records."""

    run_id: str | None = None
    thread_id: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, run_id: object = None, thread_id: object = None, metadata: Mapping[str, Any] | None = None) -> Trace:
        if not isinstance(metadata, Mapping | None):
            raise InputError(f"metadata must be a dict, not {type(metadata).__name__}.")
        try:
            plain = plain_json(metadata or {})
        except ValueError as error:
            raise InputError(f"metadata can't be written as JSON: {error}.") from None
        return cls(None if run_id is None else str(run_id), None if thread_id is None else str(thread_id), plain)


@dataclass(frozen=True)
class Case:
    """A stream has its own way to `parse` the request, and may have work on it under way, which is `awaited`."""

    question: str
    answer: str
    sources: Sources
    trace: Trace = field(default_factory=Trace)
    repair_with: Rewrite | None = None
    parse: Callable[[], Request] | None = None
    awaited: Future[Any] | None = None
    reasoning: bool | None = None  # where a stream knows better than the guard
    shown: Verdict | None = None  # on the part of the answer that a stream has let out
    repairs: int = 0
    ends: float | None = None  # the deadline, where its clock started before the check had a thread

    @classmethod
    def of(cls, question: str, answer: str, sources: Iterable[Any], **rest: Any) -> Case:
        if rest.get("repair_with") is not None and not callable(rest["repair_with"]):
            raise InputError("repair_with must be a function from a Verdict to the new answer.")
        return cls(question, answer, check_types(question, answer, sources), **rest)

    @classmethod
    def failed(cls, cause: str, answer: str, trace: Trace) -> Case:
        """One that could not be put together. Its verdict is an error that names `cause`."""

        def fail() -> NoReturn:
            raise ScoringError(cause)

        return cls("", answer, Sources([]), trace, parse=fail)
