"""Write the text that the user sees: the answer with its markers, less any dropped claims, and the reference list."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

from ..core.sources import Source
from ..core.verdict import Claim, Reference
from ..text.asides import Span
from ..text.claims import Answer
from ..text.sentences import Segment, is_json

_OUR_MARKERS = re.compile(r"(?: |\n\n)\[\d+\](?: \[\d+\])*(?![(\w])")
_OUR_LIST = re.compile(r"\n\nSources:\n(?:\n- \[\d+\] [^\n]*)+\s*$")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|]")


def write_answer(
    answer: Answer, claims: Sequence[Claim | None], sources: Sequence[Source], markers: bool
) -> tuple[str, tuple[Claim, ...], tuple[Reference, ...]]:
    """The text of the supported claims, the claims with their places in it, and what the markers stand for."""
    text = answer.clean
    pieces = list(text)  # what is written in place of each character
    judged = {segment: claim for segment, claim in zip(answer.segments, claims, strict=True) if claim}
    dropped = set(judged) - {segment for segment, claim in judged.items() if claim.supported}
    for start, end in _removals(answer, list(judged), dropped):
        pieces[start:end] = [""] * (end - start)
    numbers: dict[int, int] = {}
    added: dict[int, str] = {}
    markers = markers and not is_json(text)
    for span, claim in judged.items():
        own = sorted({numbers.setdefault(citation.source, len(numbers) + 1) for citation in claim.citations})
        if own and markers:
            at, gap = _marker_place(text, span)
            added[at] = gap + " ".join(f"[{number}]" for number in own)
    starts, ends, written = [], [], 0
    for at, piece in enumerate(pieces):
        starts.append(written)
        ends.append(written + len(piece))
        pieces[at] += added.get(at + 1, "")
        written += len(pieces[at])
    placed = tuple(
        replace(claim, shown=(starts[span.start], ends[span.end - 1])) if claim.supported else claim
        for span, claim in judged.items()
    )
    references = tuple(
        Reference(number, index, sources[index].name, sources[index].page, sources[index].url, sources[index].id)
        for index, number in numbers.items()
    )
    return "".join(pieces).rstrip(), placed, references


def _marker_place(text: str, segment: Segment) -> tuple[int, str]:
    """After the sentence, inside a row's last cell, or under a code block."""
    body = text[segment.start : segment.end]
    if segment.kind == "code":
        fence = body[: len(body) - len(body.lstrip(body[0]))]
        closed = "\n" in body and body.endswith(fence)
        return segment.end, "\n\n" if closed else f"\n{fence}\n\n"
    if segment.kind in ("row", "header"):
        return segment.start + len(body.rstrip("| \t")), " "
    return segment.end, " "


def _removals(answer: Answer, claimed: list[Segment], dropped: set[Segment]) -> list[Span]:
    """The dropped sentences, with the spaces, bullets, lines and lead-ins that would be left dangling."""
    if not dropped:
        return []
    text, segments = answer.clean, answer.segments
    dropped, empty_below = set(dropped), False
    for segment in reversed(segments):
        if segment in claimed:
            empty_below = segment in dropped and (empty_below or segment == claimed[-1])
        elif empty_below and (segment.kind != "prose" or text[segment.start : segment.end].rstrip("*").endswith(":")):
            dropped.add(segment)
    removals: list[Span] = []
    kept_end, first = 0, 0
    for index, segment in enumerate([*segments, Segment(len(text), len(text))]):
        if segment in dropped:
            continue
        if first < index:  # segments[first:index] go, and one of the gaps around them stays
            run = segments[first:index]
            edges = [kept_end, *(edge for gone in run for edge in (gone.start, gone.end)), segment.start]
            gaps = list(zip(edges[::2], edges[1::2], strict=True))
            removals += _all_but_one_gap(text, gaps, opens=first == 0, closes=index == len(segments))
        kept_end, first = segment.end, index + 1
    return removals


def _all_but_one_gap(text: str, gaps: list[Span], opens: bool, closes: bool) -> list[Span]:
    """Keep the widest break, and the bullet of the line on which the next kept sentence stands."""
    start, end = gaps[0][0], gaps[-1][1]
    if closes:
        return [(start, end)]
    breaks = [gap for gap in gaps if "\n" in text[slice(*gap)]]
    line = (text.rindex("\n", *breaks[-1]) + 1, breaks[-1][1]) if breaks else gaps[0]
    if opens or not breaks:
        return [(start, line[0]), (line[1], end)]
    widest = max(breaks, key=lambda gap: text.count("\n", *gap))
    return [(start, widest[0]), (text.rindex("\n", *widest) + 1, line[0]), (line[1], end)]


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


def strip_markers(text: str) -> str:
    """An earlier reply without our markers and list, so that the LLM doesn't learn to write its own."""
    parts = re.split(r"(```.*?```|`[^`\n]+`)", _OUR_LIST.sub("", text), flags=re.S)
    return "".join(part if index % 2 else _OUR_MARKERS.sub("", part) for index, part in enumerate(parts))
