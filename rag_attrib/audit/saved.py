"""Read saved results back: an audit's, of any release, or a `VerdictLog`."""

from __future__ import annotations

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ..core.verdict import Verdict
from ..errors import InputError
from ..gate.support import DEFAULT_THRESHOLD
from .lines import Entry
from .reading import read_entries
from .records import Record, bad_row, with_empty
from .rows import Layout

logger = logging.getLogger("rag_attrib.audit")


def is_result(data: object) -> bool:
    return isinstance(data, dict) and {"version", "status", "claims"} <= data.keys()


def read_results(paths: Sequence[str]) -> Iterator[Record]:
    """Every file's records, each with its `key`."""
    named = len(paths) > 1
    records = (
        {"file": path, **record} if named else record
        for path in paths
        for record in results_in(read_entries(path, Layout()), path)
    )
    return keyed(records)


def results_in(entries: Iterable[Entry], path: str) -> Iterator[Record]:
    """A line that a kill tore costs no other, and counts as a bad row."""
    found, threshold = False, DEFAULT_THRESHOLD
    for entry in entries:
        place = f"Line {entry.line} of {path}"
        if entry.error:
            logger.warning("%s: %s", place, entry.error)
            yield with_empty({"line": entry.line, **bad_row(f"{place}: {entry.error}", threshold)})
            continue
        if not is_result(entry.data):
            raise InputError(f"{place} is not a result. To get results from a log: rag-attrib check LOG -o RESULTS")
        try:
            found, threshold = True, _whole(Verdict.from_dict(entry.data)).threshold
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        yield with_empty(entry.data)
    if not found:
        raise InputError(f"{path} holds no results.")


def _whole(verdict: Verdict) -> Verdict:
    """A file that went through a spreadsheet or a data frame may have lost values."""
    numbers = verdict.support, verdict.threshold, *(claim.support for claim in verdict.claims)
    if not all(isinstance(number, int | float) for number in numbers):
        raise InputError("A support or the threshold is not a number.")
    if not all(isinstance(text, str) for text in (verdict.text, verdict.question, verdict.answer)):
        raise InputError("The text, the question or the answer is not a string.")
    return verdict


def keyed(records: Iterable[Record]) -> Iterator[Record]:
    """A key rests on what a label is about, so labels still fit after the log has grown, or was checked again."""
    seen: Counter[str] = Counter()
    for record in records:
        about = str(record.get("id")), record["question"], record["answer"], [s["text"] for s in record["sources"]]
        key = hashlib.sha256(json.dumps(about).encode()).hexdigest()[:12]
        seen[key] += 1
        yield {**record, "key": key if seen[key] == 1 else f"{key}-{seen[key]}"}
