"""Tables as sources have them: in Markdown, HTML, CSV or aligned columns."""

from __future__ import annotations

import csv
import html
import re
from collections.abc import Iterator
from itertools import groupby, pairwise

Span = tuple[int, int]

_HTML_TABLE = re.compile(r"<table\b", re.I)
_HTML_ROW = re.compile(r"<tr\b(?:(?!</?tr\b).){1,2000}+</tr>", re.I | re.S)
_HTML_CELL = re.compile(r"<t[dh]\b[^<>]*>", re.I)
_TAG = re.compile(r"<[^<>]*>")
_EDGES = {"|": r"(?<!\\)\|", "\t": r"\t", "  ": r"(?<=\S) {2,}(?=\S)"}
_IN_MARKUP = re.compile(r"\s*(?:[-*+>{\[]|#+ |\d+[.)] )")
_LONGEST_ROW = 400


def separator(header: str) -> str | None:
    """What parts a header's cells. A comma or semicolon with a space after it is prose."""
    if _HTML_CELL.search(header):
        return "<"
    edges = {**_EDGES, ";": r";\S", ",": r",\S"}
    return next((mark for mark, edge in edges.items() if re.search(edge, header.strip())), None)


def cells(row: str, mark: str | None) -> list[str]:
    if mark == "<":
        found = [html.unescape(_TAG.sub(" ", cell)) for cell in _HTML_CELL.split(row)[1:]]
    elif mark in (",", ";"):
        found = next(csv.reader([row.replace("\r", " ")], delimiter=mark))
    else:
        found = re.split(_EDGES[mark or "|"], row.strip().removeprefix("|").removesuffix("|"))
    return [" ".join(cell.split()) for cell in found]


def unruled_tables(text: str) -> Iterator[list[Span]]:
    """The header and rows of each table that has no Markdown rule to mark it.

    A chunk may start in mid-table, so a first line is a header only if it has no figure, above a column of figures.
    """
    for start, end in pairwise([0, *(tag.start() for tag in _HTML_TABLE.finditer(text)), len(text)]):
        rows = list(_HTML_ROW.finditer(text, start, end))
        if len(rows) > 1 and ("</th>" in rows[0][0].lower() or _is_headed([row[0] for row in rows], "<")):
            yield [row.span() for row in rows]
    if "</tr>" in text.lower():
        return
    for (mark, width), run in groupby(re.finditer(r"(?m)^.*$", text), lambda line: _shape(line[0])):
        lines = list(run)
        if width > 1 and len(lines) > (1 if mark in ("|", "\t") else 2) and _is_headed([ln[0] for ln in lines], mark):
            yield [line.span() for line in lines]


def _shape(line: str) -> tuple[str | None, int]:
    mark = separator(line) if len(line) <= _LONGEST_ROW and not _IN_MARKUP.match(line) else None
    return (mark, len(cells(line, mark))) if mark not in (None, "<") else (None, 0)


def _is_headed(rows: list[str], mark: str | None) -> bool:
    figures = [[bool(re.search(r"\d", cell)) for cell in cells(row, mark)] for row in rows]
    return not any(figures[0]) and any(map(all, zip(*figures[1:], strict=False)))
