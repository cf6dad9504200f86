"""One result for each row, and the summary of many."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..core.sources import Sources
from ..core.verdict import Status, Verdict
from ..errors import InputError
from ..guard.case import Case
from ..guard.guard import Guard
from .reading import Row

Record = dict[str, Any]


def check_rows(guard: Guard, rows: Iterable[Row]) -> Iterator[Record]:
    """Each row's `Verdict.to_dict()`, with its `id`, its `line`, and whether it was a `bad_row`."""
    previous = Sources([])
    for row in rows:
        try:
            request = row.request()
        except InputError as error:
            verdict, bad = Verdict(Status.ERROR, "", 0.0, guard.threshold, reason=str(error)), True
        else:
            previous = previous if list(request.sources) == list(previous) else request.sources
            verdict, bad = guard.review(Case.of(request.question, request.answer, previous)), False
        yield {"id": row.id, "line": row.line, **verdict.to_dict(), "bad_row": bad, "digest": row.digest}


@dataclass
class Summary:
    statuses: Counter[str] = field(default_factory=Counter)
    bad_rows: int = 0

    def add(self, record: Record) -> None:
        self.statuses[record["status"]] += 1
        self.bad_rows += record["bad_row"]

    @property
    def rows(self) -> int:
        return self.statuses.total()

    @property
    def pass_rate(self) -> float:
        return (self.statuses[Status.GROUNDED] + self.statuses[Status.NO_CLAIMS]) / max(1, self.rows)

    def __str__(self) -> str:
        counts = Counter({**self.statuses, "error": self.statuses["error"] - self.bad_rows, "bad rows": self.bad_rows})
        parts = ", ".join(f"{count} {status}" for status, count in (+counts).most_common())
        return f"{self.rows} {'row' if self.rows == 1 else 'rows'}, {self.pass_rate:.1%} passed: {parts}"
