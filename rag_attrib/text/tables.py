"""Tables as sources have them: in Markdown, HTML, CSV or aligned columns."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from itertools import groupby, takewhile

from .html import Row, html_tables
from .segments import Segment

_EDGES = {"|": r"(?<!\\)\|", "\t": r"\t", "  ": r"(?<=\S) {2,}(?=\S)", ";": r";\S", ",": r",\S"}
_IN_MARKUP = re.compile(r"\s*(?:[-*+>{\[]|#+ |\d+[.)] )")
_LINE = re.compile(r"(?m)^(?![-=|]*+\+[-=+|]++\r?$).*$")  # but for the rules that SQL shells draw
_TAG = re.compile(r"<[^<>]*>")
_FIGURE, _YEAR = re.compile(r"\d"), re.compile(r"(?<![\d.,])(?:19|20)\d\d(?![.,]?\d)")
_LONGEST_ROW = 400
_DEEPEST_HEAD = 4


def separator(header: str) -> str | None:
    """What parts a header's cells. A comma or semicolon with a space after it is prose."""
    return next((mark for mark, edge in _EDGES.items() if mark in header and re.search(edge, header.strip())), None)


def cells(row: str, mark: str | None) -> list[str]:
    if mark in (",", ";"):
        found = next(csv.reader([row.replace("\r", " ").replace("\n", " ")], delimiter=mark))
    else:
        found = re.split(_EDGES[mark or "|"], row.strip().removeprefix("|").removesuffix("|"))
    return [" ".join(cell.split()) for cell in found]


def unruled_rows(text: str) -> Iterator[Segment]:
    """The headers and rows of the tables that no Markdown rule marks.

    A chunk may start in mid-table, so a first line is a header only if it has no figures, above a column of them.
    """
    for rows in html_tables(text):
        depth = head_depth(text, rows)
        yield from (Segment(*row.span, "header" if number < depth else "row") for number, row in enumerate(rows))
    if "</tr>" in text.lower():
        return
    for (mark, width), run in groupby(_LINE.finditer(text), lambda line: _shape(line[0])):
        lines = list(run)
        enough = width > 1 and len(lines) > (1 if mark in ("|", "\t") else 2)
        if enough and _is_headed([cells(line[0], mark) for line in lines]):
            yield from (Segment(*line.span(), "row" if number else "header") for number, line in enumerate(lines))


def head_depth(text: str, rows: list[Row]) -> int:
    """How many of an HTML table's first rows name its columns."""
    marked = len(list(takewhile(lambda row: row.heads, rows[: min(_DEEPEST_HEAD, len(rows) - 1)])))
    return marked or int(_is_headed([[_TAG.sub("", text[slice(*cell)]) for cell in row.cells] for row in rows[:50]]))


def _shape(line: str) -> tuple[str | None, int]:
    mark = separator(line) if 0 < len(line) <= _LONGEST_ROW and not _IN_MARKUP.match(line) else None
    return (mark, len(cells(line, mark))) if mark else (None, 0)


def _is_headed(rows: list[list[str]]) -> bool:
    """A year may name a column of other figures."""
    columns = [(top, below) for top, *below in zip(*rows, strict=False)]
    named = all(
        not _FIGURE.search(top if any(map(_YEAR.search, below)) else _YEAR.sub("", top)) for top, below in columns
    )
    return named and any(below and all(map(_FIGURE.search, below)) for _, below in columns)
