"""Put a claim and its evidence into the words that the verifier reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import regex

from ..core.context import Context
from ..core.entailment import Entailment, Statement
from ..text.claims import Answer
from ..text.maths import plain_maths
from ..text.outline import asks, heading_level, introduces, line_depth
from ..text.reprs import with_plain_dates
from ..text.segments import MAX_SEGMENT, Span
from ..text.verbatim import inside_fence
from .literals import Findings

EVIDENCE_TOKENS, MOST_TOKENS = 128, 352
_TOKEN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]{1,2}|[\p{L}\p{M}]{1,6}|\d{1,3}|\S")
_CODE_PIECE = regex.compile(rf"(?s).{{1,{MAX_SEGMENT}}}(?:\n|\Z)|.{{{MAX_SEGMENT}}}")
_LINK = regex.compile(r"(?:\b\w{1,16}://|(?<=\]\())(?:www\.)?(?P<bare>[^\s<>`\"()\[\]]*[\w=])")
_HEADING_CHARACTERS = 300
_MAY_BE_NEEDED = 0.02
_BESIDE = 0.025  # of a sentence's need goes to its neighbours, which may name its subject or its exception
_LEAD_LEVELS = 3
_BARE_REPLY = 8  # tokens
_LABEL = re.compile(r"\A[^:：]{1,60}(?::[*_]*(?= )|：)")
_ASKS = re.compile("[?？؟]")


class Excerpt(NamedTuple):
    """Evidence as the verifier reads it, and the place of each sentence in that text, by its number in the context."""

    text: str
    places: Mapping[int, Span] = {}

    def beside(self, claim: Statement) -> Statement:
        return claim._replace(evidence=self.text, sentences=tuple(self.places.values()))

    def needs(self, reading: Entailment) -> dict[int, float]:
        """The log-odds that the claim needs each sentence, if the verifier says."""
        return dict(zip(self.places, reading.needs, strict=False))


def tokens(text: str) -> int:
    """About how many a multilingual model makes of it."""
    return len(_TOKEN.findall(text))


def read_spans(claim: str, code: bool) -> list[tuple[int, int]]:
    """The parts of a claim that are each read against their own evidence. A code block is read a few lines at a time,
    and without its fence, since the name of its language would pass for an invented word."""
    return [piece.span() for piece in _CODE_PIECE.finditer(claim, *inside_fence(claim))] if code else [(0, len(claim))]


def select(
    context: Context,
    cited: Sequence[int],
    needs: Mapping[int, float],
    room: int = EVIDENCE_TOKENS,
    most: int = 0,
    size: Callable[[str], int] = tokens,
) -> list[int]:
    """The cited sentences, then those that are likeliest to be needed for their size, while they fit in `room` tokens.
    One with a fair chance need only fit in `most`.

    Each brings the heading, lead-in or FAQ question that it stands under. The first is taken whatever its size.
    """
    chances, chosen, titled, used = _with_neighbours(context, needs), set[int](), set[int](), 0
    rest = sorted(chances, key=lambda index: -chances[index] / (tokens(context.readable(index)) + 10) ** 0.7)
    for index in dict.fromkeys([*cited, *(index for index in rest if chances[index] >= _MAY_BE_NEEDED), *rest]):
        wanted, source = set(_with_parents(context, index)) - chosen, context.sentences[index].source
        cost = sum(size(context.readable(at)) for at in wanted)
        cost += 0 if source in titled else size(_title(context, source))
        likely = index in cited or chances[index] >= _MAY_BE_NEEDED
        if used + cost <= (max(room, most) if likely else room) or not chosen:
            chosen |= wanted
            titled.add(source)
            used += cost
    return sorted(chosen)


def _with_neighbours(context: Context, needs: Mapping[int, float]) -> dict[int, float]:
    chances = dict(needs)
    for index, need in needs.items():
        for near in (index - 1, index + 1):
            if 0 <= near < len(context.sentences) and context.sentences[near].source == context.sentences[index].source:
                chances[near] = chances.get(near, 0) + _BESIDE * need
    return chances


def _with_parents(context: Context, index: int) -> Iterator[int]:
    """The sentence, the levels above it, and the other half of an FAQ's question and answer."""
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
    for _ in range(_LEAD_LEVELS):
        if above is not None:
            if context.kinds[above] != "header":  # a row is read with its columns' names already
                yield above
            above = context.parents[above]


def excerpt(context: Context, chosen: Iterable[int], claim: str = "") -> Excerpt:
    """The sentences under their sources' titles, with a mark where some are left out.

    Links' targets are left out for room. One that the `claim` has too follows its sentence, as the claim writes it.
    So does a source's own URL, after its title.
    """
    shown, places, last, links = "", {}, None, list(_LINK.finditer(claim))
    for index in chosen:
        sentence, text = context.sentences[index], context.readable(index)
        if last is None or sentence.source != context.sentences[last].source:
            same = (
                last is not None
                and context.headings[context.sentences[last].source] == context.headings[sentence.source]
            )
            shown += " " * bool(shown) + ("§" if same else _title(context, sentence.source))
        elif index != last + 1 and text:
            shown += " …"
        pieces = [text if context.kinds[index] == "code" or "\\" in claim else with_plain_dates(plain_maths(text))]
        pieces += (f"({link[0]})" for link in links if link[0] not in text and _has_link(sentence.text, link["bare"]))
        start, shown = len(shown), " ".join([shown, *filter(None, pieces)])
        places[index], last = (start, len(shown)), index
    owners = {url: at for at, url in enumerate(context.urls) if any(_has_link(url, link["bare"]) for link in links)}
    shown += "".join(f" {_title(context, at)} {url}." for url, at in owners.items())
    return Excerpt(shown, {index: (start, end) for index, (start, end) in places.items() if start < end})


def without_links(claim: str) -> str:
    return _LINK.sub(" ", claim)


def _has_link(text: str, bare: str) -> bool:
    whole = rf"(?<![\w.@-]|[^/]/)(?:www\.)?{regex.escape(bare)}(?![\w=-]|[./]\w)"
    return bare in text and bool(regex.search(whole, text))


def with_working(evidence: Excerpt, found: Findings) -> Excerpt:
    """The verifier can't do sums or convert units, so it is shown those that the literal check found."""
    text, places = evidence
    for theirs, ours in found.respelled:
        if place := re.search(rf"(?<![\d.,:]){re.escape(theirs)}(?![.,:]?\d)", text):
            at, added = place.end(), f" ({ours})"
            text = text[:at] + added + text[at:]
            places = {n: (a + len(added) * (a >= at), b + len(added) * (b >= at)) for n, (a, b) in places.items()}
    return Excerpt(f"{text} § {'; '.join(found.derived)}." if found.derived else text, places)


def _title(context: Context, source: int) -> str:
    heading = context.headings[source][:_HEADING_CHARACTERS].replace("\n", "; ")
    return f"§ {heading}:" if heading else "§"


def statement(answer: Answer, number: int, evidence: str, question: str) -> Statement:
    """The answer's segment `number`, with what it leans on."""
    first = answer.opening(number)
    above, begun = answer.parents[first], [answer.text(at) for at in range(first, number)]
    same_line = first > 0 and "\n" not in answer.clean[answer.segments[first - 1].end : answer.segments[first].start]
    leads = _leads(answer, first)
    follows = first and not begun and (same_line or not leads or (above != first - 1 and not _hangs(answer, first)))
    previous = answer.text(first - 1) if follows and not _opens_a_part(answer, first, same_line) else ""
    if tokens(answer.text(number)) <= _BARE_REPLY and not leads:
        question = _answered(question)
    return Statement(evidence, question, previous, " ".join(leads + begun), _in_words(answer, number))


def _opens_a_part(answer: Answer, number: int, same_line: bool) -> bool:
    """A heading, or a lead-in after a list. "Not covered:" is no word on the item above it."""
    after_item = not same_line and answer.segments[number - 1].kind == "prose" and _hangs(answer, number - 1)
    segment = answer.segments[number]
    return bool(heading_level(answer.clean, segment)) or (after_item and introduces(answer.clean, segment))


def _in_words(answer: Answer, number: int) -> str:
    """An empty box says no, beside a bare name or after a ticked one. Otherwise it marks a task that is yet to do."""
    text, start = answer.text(number), answer.segments[number].start
    denies = text.startswith("[ ] ") and (
        len(text[4:].split()) < 3 or "[x] " in answer.clean[max(0, start - 500) : start].lower()
    )
    return f"not{text[3:]}" if denies else text  # of the same length, so spans hold


def _answered(question: str) -> str:
    """The last turn alone, or a bare "Yes." would be read as the answer to an earlier one. But lines that ask nothing
    after one that does are more likely the rest of one message."""
    *earlier, last = question.strip().split("\n")
    return question if not _ASKS.search(last) and any(map(_ASKS.search, earlier)) else last


def _leads(answer: Answer, number: int) -> list[str]:
    """The heading, lead-ins, parent items and table header that a segment stands under, from the top."""
    above, leads = answer.parents[number], list[str]()
    while above is not None and len(leads) < _LEAD_LEVELS:
        text, segment = answer.text(above), answer.segments[above]
        if "\n" not in answer.clean[segment.end : answer.segments[number].start]:  # the item's first sentence
            leads += _LABEL.findall(text)
        else:
            leads.append(
                text if segment.kind == "header" or introduces(answer.clean, segment) else text.rstrip(".。") + ":"
            )
        above = answer.parents[above]
    return leads[::-1]


def _hangs(answer: Answer, number: int) -> bool:
    """The item or row before such a segment has no bearing on it."""
    return line_depth(answer.clean, answer.segments[number]) > 0
