"""Rules for a claim that follows a source sentence or the question closely, but for the one word that matters."""

from __future__ import annotations

from itertools import pairwise

from ..text.contrasts import displaced
from ..text.words import Word
from .case import Case
from .features import share_held

_CLOSE = 0.4  # of the claim's words in one source sentence


def contradicted(case: Case) -> list[Word]:
    """The words that break a rule."""
    return _dropped_negation(case) + _exchanged(case) + _made_up(case)


def _made_up(case: Case) -> list[Word]:
    """The claim repeats the question, and all that it adds is a name or a number that the sources lack."""
    added = [word for word in case.words if word.key not in case.asked]
    invented = all(map(case.is_new, added)) and any(word.kind in ("name", "number") for word in added)
    return added if invented and len(added) < len(case.words) else []


def _exchanged(case: Case) -> list[Word]:
    """As in "30 weeks" for "30 days": a rival word stands beside the same neighbour, and the claim's own never does."""
    if share_held(case, case.matches[:1]) < _CLOSE:
        return []
    pairs, own = case.context.pairs, {word.key for word in case.words}
    context = case.context
    closest = context.sentence_keys[case.matches[0]]
    # A JSON record is split into several segments, so its other members are not in the closest one.
    structured = context.structured[context.sentences[case.matches[0]].source]
    found = []
    for at, word in enumerate(case.words):
        before, after = ([w.key for w in side] for side in (case.words[:at][-1:], case.words[at + 1 : at + 2]))

        def stands_here(key: str, before: list[str] = before, after: list[str] = after) -> bool:
            return any((b, key) in pairs for b in before) or any((key, a) in pairs for a in after)

        if structured and not case.is_new(word):
            continue
        if word.kind == "number":
            wrong = any(map(stands_here, _rival_numbers(case, word)))
        else:
            wrong = any(map(stands_here, displaced(word.key, own, closest))) and not stands_here(word.key)
        found += [word] * wrong
    return found


def _rival_numbers(case: Case, number: Word) -> set[str]:
    """The numbers in the sentences that have all the claim's other words, unless one of those has this number."""
    own, context = {word.key for word in case.words}, case.context
    rest = own - {number.key}
    holders = [index for index, keys in enumerate(context.sentence_keys) if rest <= keys]
    if len(rest) < 2 or any(number.key in context.sentence_keys[index] for index in holders):
        return set()
    return {word.key for index in holders for word in context.words[index] if word.kind == "number"} - own


def _dropped_negation(case: Case) -> list[Word]:
    """Words that the claim repeats closely from a source, less the "not" before them or the `false` after them."""
    if not case.matches or any(word.kind == "negation" for word in case.words):
        return []
    own = [word.key for word in case.words if word.kind == "word"]
    for field, value in case.context.fields:
        # A key of one word says little in a long claim, where the word may be about something else.
        if value == "false" and set(field) <= set(own) and len(own) <= 4 * len(field):
            return [word for word in case.words if word.key in field]
    source = [word for word in case.context.words[case.matches[0]] if word.kind != "stop"]
    text, pairs = case.context.sentences[case.matches[0]].text, case.context.pairs
    denied = {
        (before.key, after.key)
        for before, word, after in zip(source, source[1:], source[2:], strict=False)
        if word.kind == "negation"
        and not any(mark in text[before.end : after.start] for mark in (",", " only", " just", "but "))
    }
    repeated = [b for a, b in pairwise(case.words) if (a.key, b.key) in denied]
    return [word for word in repeated if not any(after == word.key and before != "not" for before, after in pairs)]
