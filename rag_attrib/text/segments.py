"""The spans that a text is taken apart into, and the limit on their length."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

import regex

MAX_SEGMENT = 500

Span = tuple[int, int]
Kind = Literal["prose", "heading", "row", "header", "code", "json"]

# A tick, an arrow or a thumbs-up says something. Markup, which is ASCII, and drawn lines do not.
MEANINGFUL = regex.compile(r"[\p{L}\p{N}[\p{So}\p{Sc}\p{Sm}--[\p{ASCII}\u2500-\u259f]]]", regex.V1)
_ODD_SPACE = regex.compile(r"[\p{Zs}\p{Cc}\ufeff\u200b--[\n\t ]]", regex.V1)
_LINE_BREAK = re.compile(r"\r(?!\n)|[\x85\u2028\u2029]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Segment(NamedTuple):
    start: int
    end: int
    kind: Kind = "prose"


def working_copy(text: str) -> str:
    """`text` with unusual whitespace and lone surrogates replaced one for one, so that offsets carry over."""
    return _ODD_SPACE.sub(" ", _LINE_BREAK.sub("\n", without_surrogates(text)))


def without_surrogates(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text)


def trimmed(work: str, start: int, end: int) -> Span:
    piece = work[start:end]
    return start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())


def pieces(work: str, whole: Segment, limit: int = MAX_SEGMENT) -> Iterator[Segment]:
    """`whole` in pieces of at most `limit` characters, cut at the strongest pause."""
    start, end, kind = whole
    while start < end:
        cut = end
        if end - start > limit:
            marks = (
                work.rfind(mark, start + limit // 3, start + limit) for mark in ("\n", "; ", "；", ", ", "，", " ")
            )
            cut = next((at + 1 for at in marks if at >= 0), start + limit)
        if start == whole.start or MEANINGFUL.search(work, start, cut):
            yield Segment(*trimmed(work, start, cut), kind)
        start = cut
