"""What the gate reads off a claim, and off each of its numbers, names and negations.

Calibration files name these features, so a released feature keeps its meaning. A new one gets a new name.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..text.words import Word, content_words, neighbours
from .case import Case

WORD_HEADS = ("number", "new_name", "name", "negation")


def head_of(case: Case, word: Word) -> str:
    """A name that the sources lack goes wrong in other ways than one that they have."""
    return "new_name" if word.kind == "name" and case.is_new(word) else word.kind


class Features(NamedTuple):
    """Named values, and the scorer's internals averaged over the tokens in question."""

    values: dict[str, float]
    internals: dict[str, np.ndarray]


def claim_features(case: Case) -> Features:
    return Features({**_divergence(case), **_overlap(case)}, _internals(case, case.content))


def word_features(case: Case, at: int) -> Features:
    """For `case.words[at]`, whose head is one of `WORD_HEADS`."""
    word, tokens = case.words[at], case.cover[at] if case.cover[at].any() else case.content
    jsd, logprob, prior, _ = case.values[:, tokens]
    values = {
        "jsd_conflict": math.log1p(case.conflict[at]),
        "jsd_lift": math.tanh(case.lift[at] / 4),
        "jsd_least_signed": (jsd * np.tanh(logprob - prior)).min(),
        "jsd_least_logprob": math.tanh(logprob.min() / 6),
        "jsd_next_lift": math.tanh(case.lift[at + 1 : at + 2].sum() / 4),
        "jsd_claim": case.values[0, case.content].mean(),
        "one_sentence": share_held(case, case.matches[:1]),
    }
    values |= _negation(case, at) if word.kind == "negation" else _specific(case, at)
    return Features(values, _internals(case, tokens))


def _internals(case: Case, tokens: np.ndarray) -> dict[str, np.ndarray]:
    return {name: rows[tokens].mean(0, dtype=np.float32) for name, rows in (case.scores.internals or {}).items()}


def _divergence(case: Case) -> dict[str, float]:
    """From JSD and log-probs alone, so any model gives them. Such features' names start with "jsd"."""
    jsd, logprob, prior, top = case.values[:, case.content]
    helped, terse = np.tanh(logprob - prior), _is_terse(case)
    return {
        "jsd": jsd.mean(),
        "jsd_signed": (jsd * helped).mean(),
        "jsd_helped": helped.mean(),
        "jsd_peak_signed": (jsd * helped).max(),
        "jsd_lift": np.clip(logprob - prior, -5, 10).mean(),
        "jsd_least_lift": math.tanh(case.lift.min(initial=4) / 4),
        "jsd_best_lift": math.tanh(case.lift.max(initial=0) / 8),
        "jsd_lifted_words": (case.lift > 2).mean() if case.words else 0.5,
        "jsd_terse": terse,
        "jsd_terse_lift": terse * math.tanh(case.lift.mean() / 4 if case.words else 0.5),
        "jsd_logprob": np.maximum(logprob, -10).mean(),
        "jsd_conflict": math.log1p((jsd * np.maximum(top - logprob, 0)).mean()),
    }


def _is_terse(case: Case) -> bool:
    return len(case.text.split()) <= 4


def _overlap(case: Case) -> dict[str, float]:
    # A bare "Yes" asserts what the question asks.
    words = case.words or content_words(case.question)
    new = [word for word in words if case.is_new(word)]
    unasked = [word for word in new if word.key not in case.asked]
    pairs = [(a.key, b.key) in case.context.pairs for a, b in pairwise(words)]
    new_share = len(new) / max(1, len(words))
    false_field = _names_field(case, "false") and not any(word.kind == "negation" for word in words)
    structured = all(case.context.structured[source] for source in case.context.distinct_sources)
    return {
        "new_share": new_share,
        "new_terse": new_share * _is_terse(case),
        "new_count": math.log1p(len({word.key for word in unasked})),
        "new_number": any(word.kind == "number" for word in unasked),
        "new_name": any(word.kind == "name" for word in unasked),
        "anchored": any(w.kind in ("number", "name") and w.key not in case.asked for w in words)
        and not any(word.kind in ("number", "name") for word in new),
        "one_sentence": share_held(case, case.matches[:1]),
        "few_sentences": share_held(case, case.matches),
        "pairs": sum(pairs) / len(pairs) if pairs else float(not new),
        "verbatim": bool(case.words) and " ".join(case.text.casefold().split()).rstrip(".。") in case.context.folded,
        "false_field": false_field,
        "from_json": structured and not false_field and new_share < 0.75,
        "null_field": _names_field(case, "null"),
        "wordless": not case.words,
        "length": math.log1p(min(len(words), 30)),
    }


def _names_field(case: Case, value: str) -> bool:
    """Whether the claim speaks of a JSON field with this value, such as `"OutdoorSeating": false`."""
    own = {word.key for word in case.words}
    fields = (words for words, found in case.context.fields if found == value)
    return any(words[-1] in own and 2 * len(own.intersection(words)) >= len(words) for words in fields)


def share_held(case: Case, sentences: list[int]) -> float:
    context, own = case.context, {word.key for word in case.words if word.kind != "negation"}
    held = [context.sentence_keys[index] | context.heading_keys[context.sentences[index].source] for index in sentences]
    return len(own & set().union(*held)) / max(1, len(own))


def _specific(case: Case, at: int) -> dict[str, float]:
    word, context = case.words[at], case.context
    near, new = neighbours(case.words, at), case.is_new(word)
    places = context.numbers if word.kind == "number" else context.names
    fits = {key: max(len(near & around) for around in found) for key, found in places.items()}
    rival = max((fit for key, fit in fits.items() if key != word.key and key not in near), default=0)
    beside = [(a.key, b.key) in context.pairs for a, b in pairwise(case.words[max(0, at - 1) : at + 2])]
    rest = {other.key for other in case.words if other.kind != word.kind or other.kind == "name"} - {word.key}
    shared = np.array([len(rest & keys) for keys in context.sentence_keys])
    holding = shared[[word.key in keys for keys in context.sentence_keys]].max(initial=0)
    own = {other.key for other in case.words}
    ousts = any(w.kind == word.kind and w.key not in own for w in context.words[int(shared.argmax())])
    return {
        "ousts": ousts * min(3, shared.max() - holding),  # the sentence that best fits the rest has another one
        "new": new,
        "new_asked": new and word.key in case.asked,
        "new_short_form": new
        and (case.text[word.start].isalpha() if word.kind == "number" else _is_acronym(case, word)),
        "fit": min(4, fits.get(word.key, 0)),
        "rival": float(np.clip(rival - fits.get(word.key, 0), 0, 4)),  # another stands where the claim puts this one
        "beside": sum(beside) / max(1, len(beside)),
        "in_match": any(word.key in context.sentence_keys[index] for index in case.matches[:1]),
    }


def _is_acronym(case: Case, word: Word) -> bool:
    return case.text[word.start : word.end].isupper()


def _negation(case: Case, at: int) -> dict[str, float]:
    context = case.context
    after = [word.key for word in case.words[at + 1 : at + 2]]
    denials = ["not" in context.sentence_keys[index] for index in case.matches]
    return {
        "denied_in_match": any(denials[:1]),
        "denied_nearby": any(denials),
        "denied_pair": any(("not", key) in context.pairs for key in after),
        "stated_in_match": not any(denials[:1])
        and any(key in context.sentence_keys[index] for key in after for index in case.matches[:1]),
        "joined": at > 0 and any((case.words[at - 1].key, key) in context.pairs for key in after),
    }
