"""HTML inside a text: which tags only lay it out, and which cells make up each row of a table."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from .segments import Span

# Any other name in angle brackets is more likely a placeholder, as in "ssh <user>". Struck text keeps its tags.
BLOCK_TAGS = "blockquote|br|caption|center|d[dlt]|details|div|fig(?:ure|caption)|h[1-6r]|li|[ou]l|p|pre|section|summary"
TABLE_TAGS = "table|t(?:body|head|foot|[dhr])|col(?:group)?"
INLINE_TAGS = "a|abbr|b|big|code|em|font|i|ins|kbd|mark|small|span|strong|sub|sup|tt|u"
_LAYOUT = re.compile(
    rf"(?:\s*</?(?:{BLOCK_TAGS}|{TABLE_TAGS})"
    r"(?:\s+(?:align|border|class|id|markdown|open|style|width)"
    r"""(?:=(?:["'][\w %;:#.-]*+["']|[\w%;:#.-]*+))?)*+\s*/?>)++""",
    re.I,
)
BLOCK_END = re.compile(r"</(?:h[1-6]|li|d[dt]|p)>", re.I)
_BLOCK_START = re.compile(r"(?:<[^<>]{1,200}>\s*){0,8}?<(h[1-6]|li|d[dt]|p)[\s>]", re.I)
_TABLE = re.compile(r"<table\b", re.I)
_ROW = re.compile(r"<tr\b(?:(?!</?tr\b).){1,8000}+</tr>", re.I | re.S)
_CELL = re.compile(r"<t([dh])\b([^<>]*+)>((?:(?!</?t[dhr]\b).)*+)", re.I | re.S)
_WIDEST = 64


class Row(NamedTuple):
    """`cells` has the span of each column's content. A merged cell stands in every row and column that it covers."""

    span: Span
    cells: list[Span]
    heads: bool  # all its own cells are `<th>`, or empty


def is_layout(line: str) -> bool:
    """Whether the line is only tags that show nothing of their own."""
    return bool(_LAYOUT.fullmatch(line))


def opened_block(text: str, at: int) -> str:
    """The tag of the heading, item or paragraph that starts there, if one does."""
    return found[1].lower() if (found := _BLOCK_START.match(text, at)) else ""


def html_tables(text: str) -> Iterator[list[Row]]:
    for start, end in pairwise([0, *(tag.start() for tag in _TABLE.finditer(text)), len(text)]):
        rows: list[Row] = []
        reaching: dict[int, tuple[Span, int]] = {}  # by column, a cell and the last row that it covers
        for number, row in enumerate(_ROW.finditer(text, start, end)):
            reaching = {column: cell for column, cell in reaching.items() if cell[1] >= number}
            own, column = list(_CELL.finditer(text, *row.span())), 0
            for cell in own:
                while column in reaching:
                    column += 1
                last = number + (_extent(cell[2], "rowspan") or len(text)) - 1  # 0 means all the rest
                for _ in range(max(1, min(_extent(cell[2], "colspan"), _WIDEST - column))):
                    reaching[column], column = (cell.span(3), last), column + 1
            cells = [reaching.get(at, ((0, 0),))[0] for at in range(max(reaching, default=-1) + 1)]
            kinds = {cell[1].lower() for cell in own if cell[3].strip()}
            rows.append(Row(row.span(), cells, kinds == {"h"}))
            reaching = {column: cell for column, cell in reaching.items() if column < _WIDEST}
        if rows:
            yield rows


def _extent(attributes: str, name: str) -> int:
    found = re.search(rf"""\b{name}\s*=\s*["']?(\d{{1,4}})""", attributes, re.I)
    return int(found[1]) if found else 1
