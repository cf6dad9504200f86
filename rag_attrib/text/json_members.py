"""Split JSON into its members, as exact spans."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence

from .segments import MEANINGFUL, Segment, Span, trimmed
from .sentences import sentences_of

_SHORT = 120
_STRING = r'"(?:[^"\\]|\\.)*+"'
_BREAK = re.compile(r"((?:\\[rn])++)|\\.")
_STRING_OR_BRACKET = re.compile(rf"{_STRING}?|([\[\]{{}}])", re.S)
_MEMBER = re.compile(rf'(?:{_STRING}\s*:\s*[\[{{\s]*+)*+(?:{_STRING}|[^\s,\[\]{{}}"]+)?', re.S)


def is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[")):
        return False
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def json_members(work: str, start: int, end: int) -> Iterator[Segment]:
    """Members with their keys. Short neighbours in one object stay together, since one often names the other."""
    spans: list[Span] = []
    for member in _MEMBER.finditer(work, start, end):
        if not member[0]:
            continue
        near = spans and member.end() - spans[-1][0] <= _SHORT
        if near and work[spans[-1][1] : member.start()].strip() == ",":
            spans[-1] = (spans[-1][0], member.end())
        else:
            spans.append(member.span())
    for left, right in spans:
        breaks = [edge for gap in _BREAK.finditer(work, left, right) if gap[1] for edge in gap.span()]
        edges = [left, *breaks, right]
        for first, last in zip(edges[::2], edges[1::2], strict=True):
            if MEANINGFUL.search(work, first, last):
                line = Segment(*trimmed(work, first, last), "json")
                yield from sentences_of(work, line) if right - left > _SHORT else [line]


def json_parents(text: str, members: Sequence[Segment]) -> Iterator[int | None]:
    """For each of a run of members, the first of its object or list, which mostly names it, or else of one around."""
    brackets = deque(mark for mark in _STRING_OR_BRACKET.finditer(text, members[0].start, members[-1].end) if mark[1])
    firsts: list[int | None] = [None]  # of each that is open
    for number, member in enumerate(members):
        while brackets and brackets[0].start() < member.start:
            bracket = brackets.popleft()
            keyed = bracket.start() < members[number - 1].end
            firsts = [*firsts, number - 1 if keyed else None] if bracket[1] in "[{" else firsts[:-1]
        yield next((first for first in reversed(firsts) if first is not None), None)
        firsts = [number if first is None else first for first in firsts]
