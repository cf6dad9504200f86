"""Write the text that the user sees: the kept segments with their markers, and the reference list."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from ..core.sources import Source
from ..core.verdict import Claim, Reference
from ..text.claims import Answer
from ..text.json_members import is_json
from ..text.segments import Segment, pieces, working_copy
from ..text.splitting import split_answer
from ..text.verbatim import DEFINITION, unbroken_mask, verbatim_mask

_BEFORE_MARKER = r"(?: |\n[ \t>]*\n[ \t>]*)"
_OUR_MARKERS = re.compile(rf"{_BEFORE_MARKER}\[\d+\](?: \[\d+\])*(?!\()")
_OUR_LIST = re.compile(r"\n\nSources:\n(?:\n- \[\d+\] [^\n]*)+\s*$")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|]")
_BREAK = re.compile(r"\r?\n(?:[ \t>\r]*\n)?")
_JOINS_PARAGRAPH = re.compile(r" *\r?\n(?:\d+[.)]|---|===)")  # lines that a marker above them would swallow
_PARAGRAPH_END = re.compile(r"[ \t\r]*(?:\n[ \t\r>]*)?(?:\n|\Z)")
_LINE_END = re.compile(r"[^\r\n]*(?:\r?\n[ :\-]*\|[ |:\-]*(?=\r?\n))?")  # with the rule, under a table's header


def write_answer(
    answer: Answer, claims: Sequence[Claim | None], kept: Sequence[bool], sources: Sequence[Source], markers: bool
) -> tuple[str, tuple[Claim, ...], tuple[Reference, ...]]:
    """The text of the kept segments, the claims with their places in it, and what the markers stand for."""
    text, parts, written = answer.clean, [answer.indent], len(answer.indent)
    markers, previous, placed = markers and not is_json(text), -1, list(claims)
    references: dict[Hashable, Reference] = {}
    unbroken = unbroken_mask(text)
    for number in (number for number, stays in enumerate(kept) if stays):
        segment, claim, gap = answer.segments[number], claims[number], _between(answer, previous, number)
        at, space = _marker_place(text, answer.verbatim, unbroken, segment)
        cited = [c.source for c in claim.citations if not sources[c.source].standing] if claim else []
        own = sorted({_refer(references, index, sources[index]) for index in cited})
        marker = space + " ".join(f"[{n}]" for n in own) if own and space and markers else ""
        parts += [gap, text[segment.start : at], marker, text[at : segment.end]]
        start = written + len(gap)
        written, previous = start + segment.end - segment.start + len(marker), number
        if claim:
            placed[number] = replace(claim, shown=(start, written - (len(marker) if at == segment.end else 0)))
    if answer.finished:
        parts.append(_between(answer, previous, len(kept)))
    return "".join(parts), tuple(filter(None, placed)), tuple(references.values())


def _refer(references: dict[Hashable, Reference], index: int, source: Source) -> int:
    """Enter a cited chunk under its page, and give that page's number."""
    place = source.place or index
    known = references.get(place) or Reference(
        len(references) + 1, index, source.name, source.page, source.link, source.id
    )
    references[place] = known if index in known.sources else replace(known, sources=(*known.sources, index))
    return known.number


def _marker_place(text: str, verbatim: bytearray, unbroken: bytearray, segment: Segment) -> tuple[int, str]:
    """After the sentence, inside a row's last cell, or under a code block, with the space that goes before it.
    There is none where a marker would land in code, maths, a link or its definition, or become a link's text."""
    body, end = text[segment.start : segment.end], segment.end
    if segment.kind == "code":
        last = body.rpartition("\n")[2]
        margin = last[: len(last) - len(last.lstrip(" \t>"))]
        closed = "\n" in body and body.startswith(("```", "~~~")) and last.startswith(body[:3], len(margin))
        fits = _PARAGRAPH_END.match(text, end) if ">" in margin else margin or not _JOINS_PARAGRAPH.match(text, end)
        return end, f"\n{margin.rstrip()}\n{margin}" if closed and fits else ""
    if segment.kind in ("row", "header"):
        end = segment.start + len(body.rstrip("| \t"))
    inside = verbatim[end - 1 : end + 1] == b"\1\1" or verbatim[end - 1] == DEFINITION or unbroken[end]
    return end, "" if inside or text.startswith("(", end) else " "


def _between(answer: Answer, left: int, right: int) -> str:
    """What goes between two kept segments, or the answer's edges. Where others were dropped, that is the end of the
    first one's line, the widest break, and the bullet of the line on which the second stands."""
    text, segments = answer.clean, answer.segments
    ends = [segments[left].end if left >= 0 else 0, *(segment.end for segment in segments[left + 1 : right])]
    starts = [*(segment.start for segment in segments[left + 1 : right + 1]), len(text)]
    gaps = [text[end:start] for end, start in zip(ends, starts, strict=False)]
    if len(gaps) == 1:
        return gaps[0]
    opens = next((gap.rpartition("\n")[2] for gap in reversed(gaps) if "\n" in gap), gaps[0])
    if left < 0:
        return opens
    closing = answer.verbatim.find(0, ends[0], starts[0]) - ends[0]  # past a formula's closing mark
    line_end = _LINE_END.match(gaps[0], max(0, closing)) if "\n" in gaps[0] else None
    closes = gaps[0][: line_end.end()] if line_end else ""
    if right == len(segments):
        return closes.rstrip()
    breaks = [found for gap in gaps for found in _BREAK.findall(gap)]
    return closes + max(breaks, key=len) + opens if breaks else opens


def is_web_link(url: str | None) -> bool:
    return (url or "").lower().startswith(("http://", "https://"))


def reference_list(references: Sequence[Reference]) -> str:
    """A Markdown list, with the gap that goes before it. Empty where nothing was cited."""
    lines = []
    for reference in references:
        title = _literal(reference.title or f"Source {reference.source + 1}")
        if is_web_link(reference.url):
            link = quote(reference.url or "", safe="%/:?#@!$&'*+,;=~", errors="replace")
            title = f"[{title}]({link})"
        lines.append(
            f"\n- [{reference.number}] {title}" + (f", p. {_literal(reference.page)}" if reference.page else "")
        )
    return "\n\nSources:\n" + "".join(lines) if lines else ""


def _literal(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def strip_markers(text: str, verdict: Mapping[str, Any] | None = None) -> str:
    """An earlier reply without our markers and list, so that the LLM doesn't learn to write its own.

    The reply's stored `verdict` says where they are. Without it, brackets that stand where we write none stay.
    """
    if verdict and verdict.get("text") == text:
        return _without_recorded(text, verdict)
    text = _OUR_LIST.sub("", text)
    bare, found = _OUR_MARKERS.subn("", text)
    if not found:
        return text
    verbatim, unbroken, work, removed = verbatim_mask(bare), unbroken_mask(bare), working_copy(bare), 0
    segments = [piece for whole in split_answer(work) for piece in (*pieces(work, whole), whole)]
    places = dict(_marker_place(bare, verbatim, unbroken, segment) for segment in segments)

    def stripped(marker: re.Match[str]) -> str:
        nonlocal removed
        at, removed = marker.start() - removed, removed + len(marker[0])
        return "" if marker[0].partition("[")[0] == places.get(at) else marker[0]

    return _OUR_MARKERS.sub(stripped, text)


def _without_recorded(text: str, verdict: Mapping[str, Any]) -> str:
    if not verdict["references"]:
        return text
    ours = "|".join(str(reference["number"]) for reference in verdict["references"])
    marker = re.compile(rf"{_BEFORE_MARKER}\[(?:{ours})\](?: \[(?:{ours})\])*")
    in_cell, text = re.compile(marker.pattern + r"(?=[| \t]*\Z)"), _OUR_LIST.sub("", text)
    for claim in reversed([claim for claim in verdict["claims"] if claim["shown"] and claim["citations"]]):
        start, end = claim["shown"]
        found = marker.match(text, end) or (text[start:end] != claim["text"] and in_cell.search(text, start, end))
        text = text[: found.start()] + text[found.end() :] if found else text
    return text
