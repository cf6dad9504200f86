"""Split a paragraph into its sentences, as exact spans."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import regex
import sentencex

from .segments import MEANINGFUL, Segment, Span, pieces, trimmed
from .verbatim import CODE_SPAN, unbroken_mask

_THAI_SENTENCE = 160  # Thai, Lao, Khmer and Burmese mark a sentence's end with a mere space
_SPLITTER_INPUT = 4000  # sentencex is far from linear on some long inputs

_UNSTOPPED = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_SPACING = re.compile(r"\n[ \t>]*|\t")
_WORD = regex.compile(r"[\p{L}\p{N}]")
_NUMBER = regex.compile(r"[\s*_\p{So}\ufe0f]*(?:\d{1,9}|\p{L}{1,12} \d\d?)\.[*_]*\s*")  # "**2.", "Step 2."
_MAY_BE_SHORT = regex.compile(r"(?<=\b(?:[b-df-hj-np-tv-xz]{2,5}|\p{Lu}\p{L}{1,3}|\p{Cyrillic}{1,4})\. ?)")
_ENGLISH = re.compile(r"\b(?:the|and|you|is|are|to|of|it|on|for|with)\b", re.I)
_OTHER_LANGUAGES = ("de", "es", "ru")  # whose abbreviations often stand before a capital
_HARD_STOP = regex.compile(
    r"[。！？｡।॥؟۔።։။។]+[\p{Pe}\p{Pf}\"]*|(?<=(?<![\w.])\p{Ll}{3,30}|\d{4})[.!?](?=\p{Lu}\p{Ll}+ )"
)
_MISSED_STOP = regex.compile(
    r"(?<=[\p{Ll}\d]{2}|[)%])[.!?](?:\*{1,2}|_{1,2}|~~|(?:</\w{1,10}>)+)(?= )"
    r"|(?<=[\p{Ll}\d]{2}[.!?])\)(?= \p{Lu})|(?<=[.!?])(?: ?\[\d{1,2}\])+(?= \p{Lu})"
)
_DANGLING = regex.compile(r"(?:[\p{Pe}\p{Pf}*_~]|</\w{1,10}>)+(?= |$)|(?:\[\d{1,2}\] ?)+")
# In any language, as in "max. 4 tablets" or "inkl. der Steuer". A number with a stop of its own opens an item.
_ABBREVIATED = regex.compile(r"(?<=(?<![\w.])(?:\p{L}{1,4}|[Aa]pp?rox)\. ?) ?(?:\p{Ll}{2}|\p{Sc}?\d++(?![.)] ))")
_IN_A_NAME = regex.compile(r"(?<=\.)\p{Latin}|(?<=[.?!])[/\\(]")  # as in "Socket.IO", "./run" and "empty?(list)"
_AFTER_AN_ASIDE = regex.compile(r"(?<=\) ?) ?\p{Ll}")  # the stop was in brackets
# sentencex makes no cut between two marks that it takes for quotes, as it does backticks and inches.
_NO_QUOTE = regex.compile(rf'{CODE_SPAN}|(?<!\w)"[^"`]{{0,500}}+"(*SKIP)(*FAIL)|(?<=\d)"')
_ORDINAL = re.compile(r"(?<![\w.,])\d{1,2}\. *$")
_WITH_ARTICLE = re.compile(r"\b(?:(?<!\bI )[ai]m|zu[mr]|vom|beim|de[mnrs]|die|das|jede[mnrs]?) \d{1,2}\. *$", re.I)
_AFTER_ORDINAL = re.compile(
    r" *(?:Jahrhundert|Januar\b|Februar\b|März|April|Mai\b|Juni|Juli\b|August|September|Oktober|November|Dezember)"
)


def sentences_of(work: str, block: Segment) -> Iterator[Segment]:
    """The sentences of a block of a `working_copy`, however long. None ends inside a link, a tag or inline code."""
    flat = _SPACING.sub(lambda gap: " " * len(gap[0]), work[block.start : block.end])
    for span in _spans(flat):
        found = [Segment(*trimmed(flat, *span))]
        if len(_UNSTOPPED.findall(flat, span[0], min(span[1], span[0] + 100))) > 40:
            found = list(pieces(flat, found[0], _THAI_SENTENCE))
        yield from (Segment(block.start + start, block.start + end, block.kind) for start, end, _ in found)


def is_ordinal(text: str, at: int) -> bool:
    """Whether the full stop before `at` is that of a German ordinal, as in "3. Mai" or "im 2. Stock"."""
    dated = _ORDINAL.search(text, max(0, at - 6), at) and _AFTER_ORDINAL.match(text, at)
    return bool(dated or _WITH_ARTICLE.search(text, max(0, at - 12), at))


def _spans(flat: str) -> list[Span]:
    """A symbol between stops goes with the sentence before it, and a number with the next."""
    unbroken = unbroken_mask(flat)
    cuts = {cut for cut in _cuts(flat) if not unbroken[cut]}
    spans: list[Span] = []
    for left, right in pairwise(sorted({0, *cuts, len(flat)})):
        if spans and (_NUMBER.fullmatch(flat, *spans[-1]) or not _WORD.search(flat, left, right)):
            spans[-1] = (spans[-1][0], right) if MEANINGFUL.search(flat, left, right) else spans[-1]
        elif flat[left:right].strip() and (MEANINGFUL.search(flat, left, right) or right - left == len(flat)):
            spans.append((left, right))
    return spans


def _cuts(flat: str) -> set[int]:
    found = (_past_marks(flat, stop.end()) for rule in (_HARD_STOP, _MISSED_STOP) for stop in rule.finditer(flat))
    stops = sorted({0, len(flat), *found})
    cuts, plain = set(stops), _NO_QUOTE.sub(lambda found: "X" * len(found[0]), flat)
    for left, right in pairwise(stops):
        while left < right:
            piece = plain[left : min(right, left + _SPLITTER_INPUT)]
            ends = [left + end for end in _ends(piece)]
            cuts.update(_past_marks(flat, cut) for cut in ends if not _goes_on(flat, cut))
            # A piece cut short ends in mid-sentence, so the next one starts at its last full stop.
            left = ends[-1] if ends and ends[-1] > left and left + len(piece) < right else left + len(piece)
    return cuts


def _ends(piece: str) -> list[int]:
    """In text that may not be English, a short word ends a sentence only if it does in other languages too."""

    @cache
    def ends(language: str) -> list[int]:
        return [span["end_index"] for span in sentencex.get_sentence_boundaries(language, piece)][:-1]

    def stands(start: int, end: int) -> bool:
        sure = not _MAY_BE_SHORT.match(piece, end) or _ENGLISH.search(piece, start, end)
        return bool(sure) or all(end in ends(language) for language in _OTHER_LANGUAGES)

    return [end for start, end in pairwise([0, *ends("en")]) if stands(start, end)]


def _goes_on(flat: str, cut: int) -> bool:
    return is_ordinal(flat, cut) or any(rule.match(flat, cut) for rule in (_ABBREVIATED, _IN_A_NAME, _AFTER_AN_ASIDE))


def _past_marks(flat: str, cut: int) -> int:
    dangling = _DANGLING.match(flat, cut)
    closes = flat.startswith("**", cut) and flat.count("**", max(0, cut - _SPLITTER_INPUT), cut) % 2  # with no space
    return dangling.end() if dangling else cut + 2 * closes
