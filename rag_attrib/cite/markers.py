"""What the guard writes into an answer, and how that is taken out again."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..core.verdict import Verdict
from ..text.claims import as_written
from ..text.segments import Span
from .placing import marker_place

DEFAULT_MARK = " [unverified]"
DEFAULT_TRIM_NOTICE = "Part of this answer was left out, because the sources don't support it."

_BELOW = r"\n[ \t>]*\n[ \t>]*"
_OUR_LIST = re.compile(r"\n\nSources:\n(?:\n- \[\d+\] [^\n]*)+\s*$")


@dataclass(frozen=True)
class Notation:
    """The options of `Guard` that have these names."""

    markers: bool = True
    references: bool = False
    mark: str | None = DEFAULT_MARK
    trim_notice: str | None = DEFAULT_TRIM_NOTICE


def strip_markers(text: str, verdict: Mapping[str, Any] | None = None, notation: Notation | None = None) -> str:
    """An earlier reply without what we added to it, so that the LLM doesn't learn to write its own.

    The reply's stored `verdict` says where that is. Without it, brackets that stand where we write none stay.
    """
    ours = r"\d+"
    if verdict and verdict.get("text") == text:
        spans = [(addition["start"], addition["end"]) for addition in verdict.get("additions", ())]
        if spans or not verdict["references"]:
            return _without(text, spans)
        ours = "|".join(str(reference["number"]) for reference in verdict["references"])  # stored without `additions`
    notation = notation or Notation()
    text = _OUR_LIST.sub("", text.removesuffix(f"\n\n{notation.trim_notice}") if notation.trim_notice else text)
    if notation.mark and notation.mark.strip() in text:
        text = _without_marks(text, notation.mark)
    markers = re.compile(rf"(?: |{_BELOW})\[(?:{ours})\](?: \[(?:{ours})\])*(?!\()")
    bare, found = markers.subn("", text)
    if not found:
        return text
    answer, removed = as_written(bare), 0
    places = dict(filter(None, (marker_place(answer, number) for number in range(len(answer.segments)))))

    def stripped(marker: re.Match[str]) -> str:
        nonlocal removed
        at, removed = marker.start() - removed, removed + len(marker[0])
        return "" if marker[0].partition("[")[0] == places.get(at) else marker[0]

    return markers.sub(stripped, text)


def without_citations(verdict: Verdict) -> str:
    """The text without markers and references. What warns of an unsupported claim stays."""
    spans = [(added.start, added.end) for added in verdict.additions if added.kind in ("marker", "references")]
    return _without(verdict.text, spans)


def _without(text: str, spans: Iterable[Span]) -> str:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _without_marks(text: str, mark: str) -> str:
    marks = re.finditer(rf"{_BELOW}{re.escape(mark.lstrip())}(?=\r?\n|\Z)|{re.escape(mark)}", text)
    code = as_written(text).verbatim
    return _without(text, (found.span() for found in marks if not code[found.end() - 1]))
