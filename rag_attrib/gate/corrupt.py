"""Make a supported answer wrong by rule, for calibrating and fitting where there are no labels."""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..core.context import Context
from ..text.claims import Answer
from ..text.words import Word, keys, split_words, statement_words


class Corruption(NamedTuple):
    """The wrong answer, and the span that was changed in it."""

    answer: str
    start: int
    end: int


_AUXILIARY = re.compile(r"\b(?:is|are|was|were|can|will|should|could|would|must|has been|have been)\b(?! not|['’])")
_PAST = re.compile(r"(?<=[a-z] )(?<!\bthe )(?<!\ba )(?<!\bbe )(?<!been )(?<!have )(?<!has )(?<!had )([a-z]{3,})ed\b")
_SPELLED = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "twelve", "twenty")
_NOT = re.compile(r"(?<=\w) (?:not|never)\b")


def _claim_words(answer: Answer) -> list[Word]:
    return [
        word._replace(start=claim.start + word.start, end=claim.start + word.end)
        for claim in answer.claims
        for word in statement_words(answer.clean[claim.start : claim.end])
    ]


def _replaced(answer: Answer, start: int, end: int, new: str) -> Corruption:
    return Corruption(answer.clean[:start] + new + answer.clean[end:], start, start + max(1, len(new)))


def change_number(answer: Answer, context: Context, rng: random.Random) -> Corruption | None:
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


def change_spelled_number(answer: Answer, rng: random.Random) -> Corruption | None:
    """Change a number that is written as an English word."""
    words = [word for word in _claim_words(answer) if answer.clean[word.start : word.end] in _SPELLED]
    if not words:
        return None
    word = rng.choice(words)
    return _replaced(answer, word.start, word.end, rng.choice([n for n in _SPELLED if keys(n) != {word.key}]))


def swap_name(answer: Answer, context: Context, rng: random.Random) -> Corruption | None:
    """Put another of the sources' names in place of one that stands alone in the answer."""
    words = _claim_words(answer)
    edges = {edge for word in words if word.kind == "name" for edge in (word.start - 1, word.end + 1)}
    own = [w for w in words if w.kind == "name" and w.key in context.vocabulary and not {w.start, w.end} & edges]
    others = [name for name in names_in(context.texts) if not keys(name) & {word.key for word in words}]
    if not own or not others:
        return None
    word = rng.choice(own)
    return _replaced(answer, word.start, word.end, rng.choice(others))


def change_name(answer: Answer, context: Context, rng: random.Random, names: Sequence[str]) -> Corruption | None:
    """Put one of `names` that the sources lack in place of a name that they have."""
    own = [word for word in _claim_words(answer) if word.kind == "name" and word.key in context.vocabulary]
    foreign = [name for name in rng.sample(names, min(20, len(names))) if not keys(name) & context.vocabulary]
    if not own or not foreign:
        return None
    word = rng.choice(own)
    return _replaced(answer, word.start, word.end, foreign[0])


def negate(answer: Answer, rng: random.Random) -> Corruption | None:
    """Turn one English claim into its opposite."""
    for claim in rng.sample(answer.claims, len(answer.claims)):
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
