"""What stands in a trimmed answer where segments were dropped, so that its Markdown stays well-formed."""

from __future__ import annotations

import re

from ..text.claims import Answer
from ..text.markdown import UNDERLINE
from ..text.segments import Span

_BREAK = re.compile(r"\r?\n(?:[ \t>\r]*\n)?")
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_WITH_RULE = {  # the line under these belongs to them
    "header": re.compile(r"[^\r\n]*(?:\r?\n[ \t>:\-]*\|[ \t|:\-]*(?=\r?\n))?"),
    "heading": re.compile(rf"[^\r\n]*(?:\r?\n[ \t>]*{UNDERLINE.pattern}(?=[ \t\r]*\n))?"),
}
_BREAK_BEFORE = re.compile(r"(?:\r?\n[ \t\r>]*)+\Z")
_BREAK_AFTER = re.compile(r"(?:[ \t\r]*\n)+")


def bridge(answer: Answer, left: int, right: int) -> str:
    """What joins two kept segments with dropped ones between them. -1 and the number of segments are the edges.

    That is the end of the first one's line, the widest break, and the bullet of the line on which the second stands.
    Markup that closed in the dropped text is closed before the break, and what opened there is opened after it.
    """
    text, segments = answer.clean, answer.segments
    ends = [segments[left].end if left >= 0 else 0, *(segment.end for segment in segments[left + 1 : right])]
    starts = [*(segment.start for segment in segments[left + 1 : right + 1]), len(text)]
    gaps = [text[end:start] for end, start in zip(ends, starts, strict=False)]
    line = _WITH_RULE.get(segments[left].kind, _REST_OF_LINE).match(gaps[0]) if left >= 0 and "\n" in gaps[0] else None
    tail = line[0] if line else ""
    lost = ends[0] + len(tail), starts[len(gaps) - 1]
    closing = _closing(answer, lost, left >= 0 and segments[left].kind == "prose")
    if right == len(segments):
        return tail.rstrip() + closing
    above, inline = _opening(answer, lost, segments[right].kind == "prose")
    margin = next((gap.rpartition("\n")[2] for gap in reversed(gaps) if "\n" in gap), gaps[0])
    breaks = [found for gap in gaps for found in _BREAK.findall(gap) if left >= 0]
    pause = max(breaks, key=len, default="" if margin or left < 0 or not (closing or inline) else " ")
    return (tail.rstrip() + closing if closing else tail) + pause + above + margin + inline


def _closing(answer: Answer, lost: Span, in_prose: bool) -> str:
    """A mark that had a line of its own keeps it."""
    spans = [e.closing for e in answer.enclosures if e.closing and e.opening[0] < lost[0] <= e.closing[0] < lost[1]]
    written = ""
    for start, end in sorted(spans):
        own_line = _BREAK_BEFORE.search(answer.clean, max(0, start - 40), start)
        written += (own_line[0] if own_line else "" if in_prose or written else "\n\n") + answer.clean[start:end]
    return written


def _opening(answer: Answer, lost: Span, in_prose: bool) -> tuple[str, str]:
    """The marks that go on lines above the next segment, and those that go right before it."""
    above = inline = ""
    for (start, end), closing, mark in answer.enclosures:
        if closing and lost[0] <= start < lost[1] <= closing[0]:
            own_line = _BREAK_AFTER.match(answer.clean, end)
            if own_line or not in_prose:
                above, inline = above + inline + mark + (own_line[0] if own_line else "\n\n"), ""
            else:
                inline += mark
    return above, inline
