"""Make a supported answer wrong by rule, for calibrating where there are no labels."""

from __future__ import annotations

import random
import re
from collections.abc import Sequence

from ..core.context import Context
from ..text.claims import Answer
from ..text.words import Word, content_words, keys, split_words

_AUXILIARY = re.compile(r"\b(?:is|are|was|were|can|will|should|could|would|must|has been|have been)\b(?! not|['’])")
_PAST = re.compile(r"(?<=[a-z] )(?<!\bthe )(?<!\ba )(?<!\bbe )(?<!been )(?<!have )(?<!has )(?<!had )([a-z]{3,})ed\b")
_NOT = re.compile(r"(?<=\w) (?:not|never)\b")


def _claim_words(answer: Answer) -> list[Word]:
    return [
        word._replace(start=claim.start + word.start, end=claim.start + word.end)
        for claim in answer.segments
        for word in content_words(answer.clean[claim.start : claim.end])
    ]


def _replaced(answer: Answer, start: int, end: int, new: str) -> str:
    return answer.clean[:start] + new + answer.clean[end:]


def change_number(answer: Answer, context: Context, rng: random.Random) -> str | None:
    """Change one digit of a number that the answer took from its sources. The new number may be in them too."""
    numbers = [
        word
        for word in _claim_words(answer)
        if word.kind == "number" and word.key in context.vocabulary and answer.clean[word.start] in "123456789"
    ]
    if not numbers:
        return None
    word = rng.choice(numbers)
    digits = list(answer.clean[word.start : word.end])
    at = rng.choice([n for n, digit in enumerate(digits) if digit.isdecimal()])
    digits[at] = rng.choice([digit for digit in "123456789" if digit != digits[at]])
    return _replaced(answer, word.start, word.end, "".join(digits))


def change_name(answer: Answer, context: Context, rng: random.Random, names: Sequence[str]) -> str | None:
    """Put one of `names` that the sources lack in place of a name that they have."""
    own = [word for word in _claim_words(answer) if word.kind == "name" and word.key in context.vocabulary]
    foreign = [name for name in rng.sample(names, min(20, len(names))) if not keys(name) & context.vocabulary]
    if not own or not foreign:
        return None
    word = rng.choice(own)
    return _replaced(answer, word.start, word.end, foreign[0])


def negate(answer: Answer, rng: random.Random) -> str | None:
    """Turn one English claim into its opposite."""
    for claim in rng.sample(answer.segments, len(answer.segments)):
        if found := _NOT.search(answer.clean, claim.start, claim.end):
            return _replaced(answer, *found.span(), "")
        if any(word.kind == "negation" for word in split_words(answer.clean[claim.start : claim.end])):
            continue
        if found := _AUXILIARY.search(answer.clean, claim.start, claim.end):
            verb, _, rest = found[0].partition(" ")
            return _replaced(answer, *found.span(), f"{verb} not {rest}".strip())
        if found := _PAST.search(answer.clean, claim.start, claim.end):
            bare = found[1] if found[1].endswith(("n", "rt", "ck", "sh", "er", "ct", "nd")) else None
            return _replaced(answer, *found.span(), f"did not {bare}" if bare else f"never {found[0]}")
    return None


def names_in(texts: Sequence[str]) -> list[str]:
    return sorted({text[w.start : w.end] for text in texts for w in split_words(text) if w.kind == "name"})
