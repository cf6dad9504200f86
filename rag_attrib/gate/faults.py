"""Point at the words that sank a claim."""

from __future__ import annotations

from collections.abc import Iterable

import regex

from ..text.literals.grammar import AND
from ..text.segments import Span

# A word, or one character of a script that is written without spaces.
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\w--\p{Han}--\p{Hiragana}--\p{Katakana}]+", regex.V1)
_JOINS_A_CLAUSE = regex.compile(rf"(?<=[,;] )(?:{AND}) (?=\w+ \w)")  # the clause is at fault, and not this word


def whole_words(claim: str, tokens: Iterable[Span]) -> list[Span]:
    """The phrases that the tokens touch. If they touch no word, the claim is wrong as a whole."""
    touched = {at for start, end in tokens for at in range(start, end)}
    phrases: list[Span] = []
    joins = False
    for word in _WORD.finditer(claim):
        wrong = not touched.isdisjoint(range(*word.span()))
        if wrong:
            phrases.append((phrases.pop()[0] if joins else word.start(), word.end()))
        joins = wrong
    return [_without_joint(claim, *phrase) for phrase in phrases] or [(0, len(claim))]


def _without_joint(claim: str, start: int, end: int) -> Span:
    joint = _JOINS_A_CLAUSE.match(claim, start, end)
    return joint.end() if joint else start, end
