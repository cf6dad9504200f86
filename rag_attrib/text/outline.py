"""Which segment each segment stands under: a heading, a lead-in, a table's header, or the start of its item."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby

from .blocks import SYMBOL, wraps
from .html import opened_block
from .json_members import json_parents
from .markdown import UNDERLINE
from .segments import Segment

_BOLD_LINE = re.compile(r"(\*\*|__)[^*_]{0,80}[^*_.!。]\1:?$")
_OWN_NUMBER = re.compile(
    r"(?:\d{1,3}[.)]|\(\d\d?\)|\(?(?:[a-z]|[ivx]{2,4})\)) "
)  # one that doesn't count on is part of its item
_UNDERLINED = re.compile(rf"[ \t\r]*\n[ \t>]*{UNDERLINE.pattern}")
_UNDERLINE_LEVELS = {"#": 1, "*": 1, "=": 1, "-": 2, "~": 3, "^": 4}
_BOLD = 7  # the level of a bold line, which heads no more than one list
_DEEPEST = 16  # a blank form is thousands of lead-ins in a row


def bullet(text: str, segment: Segment) -> str:
    """What stands before the segment on its line, if that is only an indent and a list's mark."""
    before = text[max(0, segment.start - 24) : segment.start].rpartition("\n")[2]
    return before if re.fullmatch(r"[\s>]*(?:[^\w\s]|\(?\w{1,3}[.)])?\s*", before) else ""


def introduces(text: str, segment: Segment) -> bool:
    """Whether the segment ends in a colon, and so is only half a statement."""
    return segment.kind == "prose" and text[segment.start : segment.end].rstrip("*_ ").endswith((":", "："))


def asks(sentence: str) -> bool:
    return sentence.rstrip("*_\"'”»)」 ").endswith(("?", "？", "؟"))


def parents(text: str, segments: Sequence[Segment]) -> list[int | None]:
    """For each segment, the number of the one that it stands under, which always comes earlier."""
    found = _by_layout(text, segments)
    for kind, run in groupby(range(len(segments)), lambda number: segments[number].kind):
        numbers = list(run)
        for at, own in enumerate(json_parents(text, [segments[n] for n in numbers]) if kind == "json" else ()):
            found[numbers[at]] = found[numbers[at]] if own is None else numbers[own]
    return found


def _by_layout(text: str, segments: Sequence[Segment]) -> list[int | None]:
    found: list[int | None] = []
    headings: list[tuple[int, int]] = []  # the open ones, as (level, number)
    leads: list[tuple[int, int]] = []  # the open lead-ins, items and lines of code, as (depth, number)
    header, depth, opening = None, 0, 0
    for number, segment in enumerate(segments):
        previous = segments[number - 1]
        if number and _same_paragraph(text, previous, segment, depth):
            found.append(opening if _is_item(text, segments[opening]) else found[-1])
            if introduces(text, segment):
                leads = [*leads[-_DEEPEST:], (depth, number)]
            continue
        after_prose = number > 0 and previous.kind == "prose" and not (depth or heading_level(text, previous))
        after_list, depth, opening = depth > 0, line_depth(text, segment), number
        if level := heading_level(text, segment):
            headings, leads = [heading for heading in headings if heading[0] < level], []
            found.append(headings[-1][1] if headings else None)
            headings.append((level, number))
            continue
        header = header if segment.kind == "row" else None
        lead = leads[-1][1] if leads else -1
        if not (found[-1:] == [lead] and _is_listed(text, previous, segment) and not after_list):
            follows = lead == number - 1 and introduces(text, previous) and not _is_item(text, segment)
            leads = leads if follows else [lead for lead in leads if lead[0] < depth]
        if after_prose and lead != number - 1 and _opens_list(text, segment):  # a lead-in need not end in a colon
            leads = [*leads[-_DEEPEST:], (0, number - 1)]
        if after_list and not depth and not leads:
            headings = [heading for heading in headings if heading[0] < _BOLD]
        above = leads or headings
        found.append(header if header is not None else above[-1][1] if above else None)
        if segment.kind == "header":
            header = number
        elif introduces(text, segment) or (depth and _may_lead(text, segment)):
            leads = [*leads[-_DEEPEST:], (depth, number)]
    return found


def _is_listed(text: str, previous: Segment, segment: Segment) -> bool:
    """Whether two lines are items with no bullets: they end in no stop, or a symbol stands in for one."""
    bare = all(text[line.end - 1].isalnum() or text[line.end - 1] in "%)" for line in (previous, segment))
    next_line = text.count("\n", previous.end, segment.start) == 1 and previous.kind == segment.kind == "prose"
    return next_line and not _is_item(text, segment) and bool(bare or SYMBOL.match(text, segment.start))


def _opens_list(text: str, segment: Segment) -> bool:
    return _is_item(text, segment) and not re.search(r"[02-9]|11", bullet(text, segment))


def _may_lead(text: str, segment: Segment) -> bool:
    return segment.kind == "prose" or (segment.kind == "code" and "\n" not in text[segment.start : segment.end])


def _same_paragraph(text: str, previous: Segment, segment: Segment, depth: int) -> bool:
    """Whether the segment goes on with the line, paragraph or item of the one before it, which stands at `depth`."""
    gap = text[previous.end : segment.start]
    if opened_block(text, segment.start):
        return False
    if "\n" not in gap:
        return segment.kind == previous.kind != "row" and segment.kind != "header"
    if gap.count("\n") > 1 or {previous.kind, segment.kind} != {"prose"} or introduces(text, previous):
        return False
    if gap.strip(" \t\r\n>") or _OWN_NUMBER.match(text, segment.start) or heading_level(text, segment):
        return False
    line = text[max(0, previous.end - 80) : previous.end].rpartition("\n")[2].strip()
    hangs = depth and line_depth(text, segment) >= depth and not heading_level(text, previous)
    return bool(hangs) or wraps(line, text[segment.start : segment.end])


def line_depth(text: str, segment: Segment) -> int:
    """0 for a paragraph, and more for a list's item the further it is indented. Tables and code hang like items.
    A bullet is deeper than a number at the same indent.
    """
    mark = bullet(text, segment)
    item = mark.strip(" \t>") or _is_item(text, segment)
    hangs = bool(item or segment.kind in ("row", "header", "code"))
    return 3 * (len(mark) - len(mark.lstrip())) + hangs + (bool(mark.strip(" \t>")) and not re.search(r"\w", mark))


def _is_item(text: str, segment: Segment) -> bool:
    marked = bullet(text, segment).strip(" \t>") or _OWN_NUMBER.match(text, segment.start)
    return segment.kind == "prose" and bool(marked or opened_block(text, segment.start) in ("li", "dd"))


def heading_level(text: str, segment: Segment) -> int:
    if segment.kind == "heading":
        hashes = text[max(0, segment.start - 8) : segment.start].rpartition("\n")[2].count("#")
        underline = _UNDERLINED.match(text, segment.end)
        return hashes or (_UNDERLINE_LEVELS.get(underline[1], 5) if underline else 1)
    if (tag := opened_block(text, segment.start)).startswith("h"):
        return int(tag[1])
    alone = not bullet(text, segment).strip() and text[segment.end : segment.end + 1] in ("", "\n", "\r")
    return _BOLD if alone and _BOLD_LINE.match(text, segment.start, segment.end) else 0
