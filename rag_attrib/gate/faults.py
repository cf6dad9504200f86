"""Point at the words that sank a claim."""

from __future__ import annotations

from collections.abc import Iterable

import regex

from ..text.segments import Span

# A word, or one character of a script that is written without spaces.
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\w--\p{Han}--\p{Hiragana}--\p{Katakana}]+", regex.V1)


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
    return phrases or [(0, len(claim))]
