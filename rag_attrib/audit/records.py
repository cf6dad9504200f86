"""One result for each row, and the summary of many."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..core.sources import Sources
from ..core.verdict import Status, Verdict
from ..guard.case import Case
from ..guard.guard import Guard
from ..guard.policy import ONLY_REASONING
from .reading import Row

Record = dict[str, Any]


def check_rows(guard: Guard, rows: Iterable[Row]) -> Iterator[Record]:
    """Each row's `Verdict.to_dict()`, with its `id`, its `line`, its label, and whether it was a `bad_row`."""
    previous = Sources([])
    for row in rows:
        record = {"id": row.id, "line": row.line, **({"file": row.file} if row.file else {})}
        if request := row.request:
            previous = request.sources.reusing(previous)
            record |= guard.review(Case.of(request.question, request.answer, previous)).to_dict()
            record |= {
                "bad_row": False,
                "supported": request.supported,
                **({"bad_label": row.error} if row.error else {}),
            }
        else:
            record |= bad_row(row.error, guard.threshold)
        yield with_empty({**record, "digest": row.digest})


def bad_row(reason: str | None, threshold: float) -> Record:
    return {**Verdict(Status.ERROR, "", 0.0, threshold, reason=reason).to_dict(), "bad_row": True}


def with_empty(record: Record) -> Record:
    """A guard lets a blank answer through, since it claims nothing. In a log it is an outage, and no pass."""
    blank = record["status"] == Status.NO_CLAIMS and not record["text"].strip()
    if not (blank or record["reason"] == ONLY_REASONING):  # no second check would mend that
        return {**record, "empty": record.get("empty", False)}
    return {
        **record,
        "empty": True,
        "status": Status.UNCHECKED.value,
        "passed": False,
        "reason": record["reason"] or "The answer is empty.",
    }


@dataclass
class Summary:
    statuses: Counter[str] = field(default_factory=Counter)
    bad_rows: int = 0
    empty: int = 0

    def add(self, record: Record) -> None:
        self.statuses[record["status"]] += 1
        self.bad_rows += record.get("bad_row", False)
        self.empty += record["empty"]

    @property
    def rows(self) -> int:
        return self.statuses.total()

    @property
    def pass_rate(self) -> float:
        return (self.statuses[Status.GROUNDED] + self.statuses[Status.NO_CLAIMS]) / max(1, self.rows)

    def __str__(self) -> str:
        counts = self.statuses - Counter(error=self.bad_rows, unchecked=self.empty)
        counts += Counter({"bad rows": self.bad_rows, "empty": self.empty})
        parts = ", ".join(f"{count} {status}" for status, count in counts.most_common())
        return f"{self.rows} {'row' if self.rows == 1 else 'rows'}, {self.pass_rate:.1%} passed: {parts}"
