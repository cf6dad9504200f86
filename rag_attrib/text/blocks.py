"""The paragraphs, items, rows, headings and code of a text, without the marks that only lay it out.

Markdown takes every run of lines for a paragraph. Logs, records and text from PDFs need more: each line of such a run
may wrap the one before, or stand alone.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

import regex

from .html import is_layout
from .markdown import Leaf, leaves
from .segments import MEANINGFUL, Segment, Span, trimmed
from .sentences import is_ordinal

_MARK = re.compile(
    r"[ \t]*+(?:(?P<quote>>)|[•\uf0a7\uf0b7]"
    r"|(?:[-*+‣◦▪●–]|(?P<count>\d{1,9}[.)]|\(\d\d?\)|[a-z]\)|Response \d\d?:))[ \t]++(?=\S))"
)
_HEADING = re.compile(r"[ \t]*+(?:#{1,6}(?!\S))?+(.*?)(?:[ \t]#++[ \t]*+)?")
_FENCE = re.compile(r"```|~~~")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[ \t>|:\-]+$")
_RECORD = re.compile(
    r"\[?\d{2,4}[-/:]\d\d[-/:]\d\d|\**[^\W\d](?:[\w ]{0,24}|[\w.-]{0,80})\**(?::\**| *=) "
    r"|[\w.-]{1,80}=\S|\[[^\]]{1,40}\]: |\[[ xX]\] "
)
_OPEN_END = re.compile(r"(?:[,(\-]|\b(?:the|an?|of|to|in|on|at|by|for|and|or|with|from|is|was|der|die|de|la))$")
_LONG_LINK = re.compile(r"\[[^\]]*+\]\(\S{25}")  # it is wrapped as one word, so the line before it may be short
SYMBOL = regex.compile(r"[\p{So}・]|\d\ufe0f?\u20e3|\d\d?、")  # it opens an item, and is a part of it
_WIDE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")


def split_blocks(work: str, indented_code: bool = True) -> list[Segment]:
    """The blocks of a `working_copy`, in order. A code block has its fences."""
    marks = _Marks(work)
    return [block for leaf in leaves(work, indented_code) for block in _blocks(work, leaf, marks)]


def wraps(previous: str, line: str) -> bool:
    """Whether a line break is a hard wrap, and not the end of a title, a log line or a record."""
    if not previous or previous.endswith((":", "：", "**")) or line.startswith('{"') or SYMBOL.match(line):
        return False
    if _RECORD.match(previous) and _RECORD.match(f"{line} "):  # also a key whose values follow
        return False
    breaks_off = previous[-1].isalpha() and bool(_OPEN_END.search(previous[-8:]))
    if _RECORD.match(line):
        return breaks_off and line[0].islower() and previous.count(" ") > 4
    if _MARK.match(line) and not line[:4].isdigit():  # a number that doesn't count on, and is no year
        return breaks_off
    width = len(previous) + len(_WIDE.findall(previous))
    pushed = " " in previous and previous.split()[-1].islower() and previous[-1].isalpha() and _LONG_LINK.match(line)
    return line[:1].islower() or width >= 45 or bool(pushed or _OPEN_END.search(previous[-8:]))


class _Marks:
    """Reads the marks of lists and quotes, line by line. A number or letter is a mark only where it counts on from
    1 or from an item before. Any other says something, as in "90. That is the limit."
    """

    def __init__(self, work: str) -> None:
        self._work = work
        self._latest: dict[tuple[int, bool], int] = {}  # by column, and by whether it is a letter

    def skip(self, line: Span) -> tuple[int, bool]:
        """Where the line's content starts, and whether it opens an item."""
        (at, end), item = line, False
        while mark := _MARK.match(self._work, at, end):
            if mark["count"] and not self._counts(mark, mark.start("count") - line[0]):
                break
            at, item = mark.end(), item or not mark["quote"]
        return at, item

    def _counts(self, mark: re.Match[str], column: int) -> bool:
        if is_ordinal(self._work, mark.end()):
            return False
        digits = re.search(r"\d+", mark["count"])
        number, lettered = (int(digits[0]), False) if digits else (ord(mark["count"][0]) - ord("a") + 1, True)
        counts = number == 1 or any(last + 1 == number and key[1] == lettered for key, last in self._latest.items())
        self._latest[min(column, 40), lettered] = number
        return counts and number < 1000  # years follow each other too


def _blocks(work: str, leaf: Leaf, marks: _Marks) -> Iterator[Segment]:
    if leaf.role == "text":
        yield from _text(work, leaf.lines, marks)
        return
    start, end = leaf.lines[0][0] if leaf.role == "indented" else marks.skip(leaf.lines[0])[0], leaf.lines[-1][1]
    if leaf.role in ("fence", "open fence", "indented"):
        fence = _FENCE.search(work, start, end) if leaf.role != "indented" else None
        if fence and work[start : fence.start()].strip():
            yield Segment(*trimmed(work, start, fence.start()))
        yield Segment(*trimmed(work, fence.start() if fence else start, end), "code")
    elif leaf.role == "heading":
        title = _HEADING.fullmatch(work, start, end)
        if title and MEANINGFUL.search(title[1]):
            yield Segment(*trimmed(work, *title.span(1)), "heading")
    elif work[start:end].strip("| \t") or (leaf.role == "header" and work[start:end].strip()):
        yield Segment(*trimmed(work, start, end), "prose" if leaf.role == "definition" else leaf.role)


def _text(work: str, lines: list[Span], marks: _Marks) -> list[Segment]:
    blocks: list[Segment] = []
    previous = ""
    for line, following in zip(lines, [*lines[1:], (0, 0)], strict=False):
        start, item = marks.skip(line)
        start, end = trimmed(work, start, line[1])
        body = work[start:end]
        if _TABLE_RULE.match(body) or is_layout(body) or not (MEANINGFUL.search(body) or _says(body, item)):
            body = ""
        elif body.startswith("|") and body.endswith("|"):  # of a table whose head is cut off or malformed
            blocks.append(Segment(start, end, "header" if _TABLE_RULE.match(work, *following) else "row"))
            body = ""
        elif not item and wraps(previous, body):
            blocks[-1] = blocks[-1]._replace(end=end)
        else:
            blocks.append(Segment(start, end))
        previous = body
    return blocks


def _says(signs: str, item: bool) -> bool:
    """Whether mere ASCII signs say something: as an item, such as "$$" or an empty box, that is no rule."""
    return item and bool(signs.strip("-*_ \t"))
