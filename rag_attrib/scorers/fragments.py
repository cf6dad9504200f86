"""An answer's tokens, divided by claim and into pieces that fit beside the sources."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from ..text.claims import Answer


class Fragment(NamedTuple):
    """The tokens `start:end` of claim number `claim` (None between claims), read after the tokens from `origin`."""

    claim: int | None
    origin: int
    start: int
    end: int


def token_range(spans: Sequence[tuple[int, int]], start: int, end: int) -> tuple[int, int]:
    """The tokens that overlap the characters `start:end`."""
    return bisect_right(spans, start, key=lambda span: span[1]), bisect_left(spans, end, key=lambda span: span[0])


def split_fragments(answer: Answer, spans: Sequence[tuple[int, int]], room: int, gaps: bool) -> list[Fragment]:
    """A fragment for each claim, and with `gaps` for the tokens between claims. Only a claim over `room` has several.

    A fragment depends on no later token, so a streamed answer is scored just as the whole one is.
    """
    ranges: list[tuple[int | None, int, int]] = []
    at = 0
    for number, claim in enumerate(answer.segments):
        start, end = token_range(spans, claim.start, claim.end)
        if gaps:
            ranges.append((None, at, start))
        ranges.append((number, start, end))
        at = end
    if gaps:
        ranges.append((None, at, len(spans)))
    fragments, origin = [], 0
    for owner, first, last in ranges:
        for start in range(first, last, room):
            end = min(last, start + room)
            origin = origin if end - origin <= room else start
            fragments.append(Fragment(owner, origin, start, end))
    return fragments
