"""Find the claims of an answer, as exact spans."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Set
from dataclasses import dataclass

from .asides import Span, aside_spans, kept_offsets
from .framing import strip_framing
from .sentences import Segment, split_blocks, working_copy
from .words import content_words, keys, statement_words

# Words with which an answer speaks of itself. They are no news in a heading or a lead-in.
_ABOUT_THE_ANSWER = keys(
    """answer question summary summarize overview objective brief short concise detail information passage document
    source context article news text data structured JSON format provided given based according mentioned described
    follow following step way method tip instruction guideline list key main major general common typical possible
    potential point fact factor reason benefit difference example option feature include use found need take know
    several few different various local business note conclusion result ingredient direction mean like want tell
    specific refer ask interested explain help please say try make"""
)
_COUNT = re.compile(
    r"\b(?:\d+|two|three|four|five|six|seven)[ -](?:\w+ )?(?:words?|steps?|ways|points|tips|sentences|methods)"
    r"(?: or less| or fewer)?\b|\b(?:step|passage|method|option|source|document|part|tip) \d\d?\b",
    re.I,
)
_BOLD_LINE = re.compile(r"(\*\*|__)[^*_.!?]{1,60}\1:?$")


@dataclass(frozen=True)
class ClaimSpan:
    """A claim, and the sentence, row or block that holds it. Offsets index `Answer.clean`."""

    start: int
    end: int
    segment: Segment


@dataclass(frozen=True)
class Answer:
    """An answer taken apart. `clean` is the text without its asides, and `offsets` maps it back to the original."""

    clean: str
    offsets: list[int]
    segments: list[Segment]
    claims: list[ClaimSpan]

    def original(self, start: int, end: int) -> Span:
        """Where a non-empty span of `clean` lies in the answer as it was given."""
        return self.offsets[start], self.offsets[end - 1] + 1

    def within(self, claim: ClaimSpan, start: int, end: int) -> Span:
        """Like `original` for a token, which may reach outside its claim or be empty."""
        start = min(max(start, claim.start), claim.end - 1)
        return self.original(start, max(start + 1, min(end, claim.end)))

    def cleaned(self, start: int, end: int) -> Span:
        return bisect_left(self.offsets, start), bisect_left(self.offsets, end)


def parse_answer(answer: str, known: Set[str] = frozenset()) -> Answer:
    """Take `answer` apart. `known` holds the word keys of the question and the sources.

    A heading, a lead-in or a question is a claim only if it brings in matter that is not in `known`.
    """
    offsets = kept_offsets(len(answer), aside_spans(answer))
    indent = next((n for n, offset in enumerate(offsets) if not answer[offset].isspace()), len(offsets))
    offsets = offsets[indent:]
    clean = "".join(answer[offset] for offset in offsets)
    work = working_copy(clean)
    segments = split_blocks(work)
    claims = []
    for segment in segments:
        text = work[segment.start : segment.end]
        span = strip_framing(text) if segment.kind in ("prose", "heading") else (0, len(text))
        if span is None:
            # An abstention's topic is open, so it could carry a figure in.
            if any(w.kind == "number" and w.key not in known for w in statement_words(text)):
                claims.append(ClaimSpan(segment.start, segment.end, segment))
            continue
        asks = segment.kind == "prose" and text.endswith(("?", "？", "؟")) and len(text.split()) > 2
        introduces = segment is not segments[-1] and _is_label(text, segment)
        if (asks or introduces) and not _brings_news(text[slice(*span)], known, segment):
            continue
        claims.append(ClaimSpan(segment.start + span[0], segment.start + span[1], segment))
    return Answer(clean, offsets, segments, claims)


def _is_label(text: str, segment: Segment) -> bool:
    if segment.kind != "prose":
        return segment.kind in ("heading", "header")
    return text.rstrip("*_").endswith((":", "：")) or bool(_BOLD_LINE.match(text))


def _brings_news(text: str, known: Set[str], segment: Segment) -> bool:
    words = content_words(_COUNT.sub("", text))
    new = [word for word in words if word.key not in known and word.key not in _ABOUT_THE_ANSWER]
    if any(word.kind in ("number", "negation") for word in new):
        return True
    if segment.kind == "header":
        return False
    is_title = len(text.split()) <= 4
    return len(new) > 2 if is_title else len(new) > 1 or any(word.kind == "name" for word in new)
