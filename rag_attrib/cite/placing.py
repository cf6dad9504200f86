"""Where a citation marker or a mark can follow a segment, and leave the Markdown as it was."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ..text.claims import Answer
from ..text.segments import Segment
from ..text.tables import cells
from ..text.verbatim import DEFINITION

_JOINS_PARAGRAPH = re.compile(r" *\r?\n(?:\d+[.)]|---|===)")  # lines that a marker above them would swallow
_PARAGRAPH_END = re.compile(r"[ \t\r]*(?:\Z|\n[ \t\r>]*(?:\n|\Z))")
_FENCE = re.compile(r"`{3,}|~{3,}")
_CELL_END = re.compile(r"[ \t]*(?:(?<!\\)\||\Z)")
_JSON_END = re.compile(r"(?:\s*[\]}])*")
_LABEL = re.compile(r"(?<![\w\\])\[(\d{1,3})\]", re.A)


def marker_place(answer: Answer, number: int) -> tuple[int, str] | None:
    """After the sentence, inside a row's last cell, or under a code block, with the space that goes before it.
    There is none where a marker would land in code, JSON, maths, a link or its definition, or become a link's text."""
    text, segment = answer.clean, answer.segments[number]
    if segment.kind == "code":
        end, margin = segment.end, _margin(text, segment)
        fits = _PARAGRAPH_END.match(text, end) if ">" in margin else margin or not _JOINS_PARAGRAPH.match(text, end)
        closed = text[segment.start] in "`~" and not closing_fence(text, segment)
        return (end, _below(margin)) if closed and fits else None
    end = _text_end(answer, number)
    barred = segment.kind == "json" or answer.verbatim[end - 1] == DEFINITION or _is_inside(answer, end)
    return None if barred or text.startswith("(", end) else (end, " ")


def placed_mark(answer: Answer, number: int, mark: str) -> tuple[int, str]:
    """An offset, and what to write there. Unlike a marker, a mark is never left out: it waits for the next place."""
    text, segment = answer.clean, answer.segments[number]
    if segment.kind == "code":
        below = _own_paragraph(text, segment.end, _margin(text, segment), mark)
        return segment.end, closing_fence(text, segment) + below
    number = answer.last_members.get(number, number)
    end = _text_end(answer, number)
    if segment.kind == "json" and (brackets := _JSON_END.match(text, end)):
        end = brackets.end()
    while _is_inside(answer, end):
        end += 1
    line = text[text.rfind("\n", 0, end) + 1 : end]
    if answer.verbatim[end - 1] == DEFINITION or line.strip(" \t>") in ("$$", "\\]"):
        return end, _own_paragraph(text, end, line[: len(line) - len(line.lstrip(" \t>"))], mark)
    mark = mark.replace("|", "\\|") if segment.kind in ("row", "header") else mark
    return end, mark + " " * text.startswith(("(", "["), end)


def new_labels(answer: Answer, shown: Iterable[int], highest: int) -> Iterator[tuple[int, str]]:
    """What to insert where, so that `[1]: https://…` makes no link of our marker: the label becomes `[ref-1]`.

    It is not the marker that gives way, since a stream may have let that out before the definition came.
    """
    text, labels = answer.clean, [found for number in shown for found in _labels(answer, number)]
    defined = {found[1] for found in labels if answer.verbatim[found.start()] == DEFINITION}
    for found in (found for found in labels if found[1] in defined and int(found[1]) <= highest):
        if answer.verbatim[found.start()] or text.endswith("]", 0, found.start()):
            yield found.start(1), "ref-"
        elif not text.startswith(("(", "["), found.end()):
            yield found.end(), f"[ref-{found[1]}]"


def held_from(answer: Answer) -> int:
    """The first segment of an unfinished answer that may yet get a new label, or else the number of segments."""
    count = len(answer.segments)
    return count if answer.finished else next((n for n in range(count) if _labels(answer, n)), count)


def _labels(answer: Answer, number: int) -> list[re.Match[str]]:
    found = _LABEL.finditer(answer.clean, *answer.segments[number][:2])
    return [label for label in found if answer.verbatim[label.start()] in (0, DEFINITION)]


def closing_fence(text: str, code: Segment) -> str:
    """The line that a code block lacks, if nothing closes its fence."""
    body, fence = text[code.start : code.end], _FENCE.match(text, code.start)
    last = body.rpartition("\n")[2].strip(" \t>")
    if not fence or ("\n" in body and last.startswith(fence[0]) and not last.strip(fence[0][0])):
        return ""
    return f"\n{_margin(text, code)}{fence[0]}"


def _margin(text: str, code: Segment) -> str:
    """What keeps a new line in the list or quote that a code block stands in."""
    before = re.sub(r"[^>\t]", " ", text[text.rfind("\n", 0, code.start) + 1 : code.start])
    return before if _FENCE.match(text, code.start) else before.expandtabs(4)[:-4]


def _below(margin: str) -> str:
    return f"\n{margin.rstrip()}\n{margin}"


def _own_paragraph(text: str, at: int, margin: str, mark: str) -> str:
    return _below(margin) + mark.lstrip() + ("" if _PARAGRAPH_END.match(text, at) else f"\n{margin.rstrip()}")


def _text_end(answer: Answer, number: int) -> int:
    """A row's text ends in the last cell that has any and is shown. A backslash at a line's end is a line break."""
    text, (start, end, kind), above = answer.clean, answer.segments[number], answer.parents[number]
    if kind not in ("row", "header"):
        return end - (text.startswith(("\\\n", "\\\r"), end - 1) and end - start > 1)
    ends = [found.start() for found in _CELL_END.finditer(text, start + 1, end) if found[0] or text[end - 1] != "|"]
    if above is not None and answer.segments[above].kind == "header":
        ends = ends[: len(cells(text[slice(*answer.whole(above)[:2])], "|"))]
    return next((at for at in reversed(ends) if text[at - 1] != "|" or text[at - 2] == "\\"), ends[0] if ends else end)


def _is_inside(answer: Answer, at: int) -> bool:
    return answer.verbatim[at - 1 : at + 1] == b"\1\1" or bool(answer.unbroken[at])
