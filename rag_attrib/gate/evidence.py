"""Put a claim and its evidence into the words that the verifier reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..core.context import Context
from ..core.entailment import Statement
from ..text.claims import Answer
from ..text.outline import asks, introduces, line_depth
from .literals import Findings

EVIDENCE_TOKENS = 224
_HEADING_CHARACTERS = 300
_CANDIDATES = 24
_LEAD_LEVELS = 3


def select(
    context: Context, cited: Sequence[int], ranked: Sequence[int], size: Callable[[str], int], room: int
) -> list[int]:
    """The cited sentences, then their neighbours and the next best, for as long as they fit in `room` tokens.

    Each brings the heading, lead-in or FAQ question that it stands under. The first is taken whatever its size.
    """
    chosen: set[int] = set()
    titled: set[int] = set()
    for index in _by_need(context, cited, ranked):
        wanted, source = set(_with_parents(context, index)) - chosen, context.sentences[index].source
        cost = sum(size(context.readable(at)) for at in wanted)
        cost += 0 if source in titled else size(_title(context, source))
        if cost <= room or not chosen:
            chosen |= wanted
            titled.add(source)
            room -= cost
    return sorted(chosen)


def _by_need(context: Context, cited: Sequence[int], ranked: Sequence[int]) -> list[int]:
    """A sentence is needed less the lower it ranks, or the further it stands from one that ranks high."""
    need: dict[int, float] = {}
    for place, index in enumerate(dict.fromkeys([*cited, *ranked])):
        for step in range(-4, 5):
            near = index + step
            if 0 <= near < len(context.sentences) and context.sentences[near].source == context.sentences[index].source:
                cost = place - len(cited) if index in cited and not step else place + 1.3 * abs(step)
                need[near] = min(cost, need.get(near, cost))
    return sorted(need, key=need.__getitem__)[:_CANDIDATES]


def _with_parents(context: Context, index: int) -> Iterator[int]:
    """The sentence, the two levels above it, and the other half of an FAQ's question and answer."""
    yield index
    source = context.sentences[index].source
    for question, other in ((index - 1, index - 1), (index, index + 1)):
        if (
            0 <= other < len(context.sentences)
            and context.sentences[other].source == source
            and asks(context.sentences[question].text)
        ):
            yield other
    above = context.parents[index]
    for _ in range(2):
        if above is not None:
            if context.kinds[above] != "header":  # a row is read with its columns' names already
                yield above
            above = context.parents[above]


def passage(context: Context, chosen: Iterable[int]) -> str:
    """The sentences under their sources' titles, with a mark where some are left out."""
    pieces, last = [], None
    for index in chosen:
        source = context.sentences[index].source
        if last is None or source != context.sentences[last].source:
            pieces.append(_title(context, source))
        elif index != last + 1:
            pieces.append("…")
        pieces.append(context.readable(index))
        last = index
    return " ".join(filter(None, pieces))


def with_working(evidence: str, found: Findings) -> str:
    """The verifier can't do sums or convert units, so it is shown those that the literal check found."""
    for theirs, ours in found.respelled:
        if place := re.search(rf"(?<![\d.,:]){re.escape(theirs)}(?![.,:]?\d)", evidence):
            evidence = f"{evidence[: place.end()]} ({ours}){evidence[place.end() :]}"
    return f"{evidence} § {'; '.join(found.derived)}." if found.derived else evidence


def _title(context: Context, source: int) -> str:
    heading = context.headings[source][:_HEADING_CHARACTERS].replace("\n", "; ")
    return f"§ {heading}:" if heading else "§"


def statement(answer: Answer, number: int, evidence: str, question: str) -> Statement:
    """The answer's segment `number`, with what it leans on."""
    segment = answer.segments[number]
    same_line = number > 0 and "\n" not in answer.clean[answer.segments[number - 1].end : segment.start]
    lead = "" if same_line else _lead(answer, number)
    return Statement(
        evidence, question, answer.text(number - 1) if number and not lead else "", lead, answer.text(number)
    )


def _lead(answer: Answer, number: int) -> str:
    """The lead-ins and table header above a line. A list's item or a row also completes its heading or parent item."""
    hangs, above = line_depth(answer.clean, answer.segments[number]) > 0, answer.parents[number]
    pieces: list[str] = []
    while above is not None and len(pieces) < _LEAD_LEVELS:
        text, segment = answer.text(above), answer.segments[above]
        if segment.kind == "header" or introduces(answer.clean, segment):
            pieces.append(text)
        elif hangs:
            pieces.append(text.rstrip(".。") + ":")
        above = answer.parents[above] if hangs and segment.kind != "heading" else None
    return " ".join(reversed(pieces))
