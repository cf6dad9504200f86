"""Calibrate from saved results and their labels, without scoring again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..core.verdict import Verdict
from ..errors import InputError
from ..gate.calibration import Calibration
from ..guard.calibrate import Example, Goal, calibration_from, example_of
from .cells import read_label
from .reading import read_entries
from .records import Record
from .rows import Layout, plain_name


class Label(NamedTuple):
    supported: bool | None
    random: bool = False


Labels = dict[tuple[str, str], Label]
"""By ("key", a record's key), or by ("id", its id) in a file that has no keys."""


def read_labels(path: str) -> Labels:
    """Of two labels for one answer, the later counts."""
    labels: Labels = {}
    for entry in read_entries(path, Layout()):
        try:
            data = entry.value()
            row = {plain_name(name): value for name, value in data.items()} if isinstance(data, dict) else {}
            by = next((name for name in ("key", "id") if row.get(name) is not None), None)
            if by is None or "supported" not in row:
                raise InputError("A label needs 'supported', and the answer's 'key' or 'id'.")
            label = Label(read_label(row["supported"]), bool(read_label(row.get("random"), "random")))
        except InputError as error:
            raise InputError(f"Line {entry.line} of {path}: {error}") from None
        if label.supported is not None:
            labels[by, str(row[by])] = label
    if not labels:
        raise InputError(f"{path} holds no labels.")
    return labels


def calibrate_results(records: Iterable[Record], labels: Labels, goal: Goal) -> Calibration:
    """Only a fair sample gives a guarantee: all the answers, or those labelled in random order if there are enough."""
    examples: list[Example] = []
    drawn: list[Example] = []
    complete = True
    for record, label in _labelled(records, labels):
        if label.supported is None:
            complete = complete and not record["attribution"]
        elif example := example_of(Verdict.from_dict(record), label.supported, _name(record)):
            examples.append(example)
            drawn += [example] if label.random else []
    if not examples:
        raise InputError(
            "None of the checked answers has a label. Label some in the page from `rag-attrib report`, "
            "and pass the file that it downloads as --labels."
        )
    if not complete and goal.found_in(example.supported for example in drawn) >= goal.needed:
        return calibration_from(drawn, goal, labels="given", sample="random", left_out=len(examples) - len(drawn))
    return calibration_from(examples, goal, labels="given", sample="all" if complete else "picked")


def _name(record: Record) -> str:
    """What the report calls the answer."""
    if record.get("id") is not None:
        return repr(record["id"])
    return f"row {record['line']}" if "line" in record else repr(record["key"])


def _labelled(records: Iterable[Record], labels: Labels) -> Iterator[tuple[Record, Label]]:
    """A label in the file goes before the log's own."""
    used: Counter[tuple[str, str]] = Counter()
    for record in records:
        names = [name for by in ("key", "id") if (name := (by, str(record.get(by)))) in labels]
        used.update(names)
        if not names and record.get("bad_label"):
            raise InputError(f"{record['bad_label']} Mend the log, or give that answer a label in --labels.")
        yield record, labels[names[0]] if names else Label(record.get("supported"))
    if stray := [name for name in labels if name not in used]:
        raise InputError(
            f"{len(stray)} of the {len(labels)} labels match no result, such as the {stray[0][0]} {stray[0][1]!r}. "
            "Give the results that the report was made from."
        )
    if shared := [name for (_, name), count in used.items() if count > 1]:
        raise InputError(
            f"Several results have the id {shared[0]!r}, so its label fits none. Label them in the report."
        )
