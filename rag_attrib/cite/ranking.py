"""Choose the sentences to cite for a claim, from the scorer's evidence and the words they share."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.attribution import ClaimScores
from ..core.context import Context
from ..core.entailment import Statement
from ..core.verdict import Citation
from ..text.outline import asks
from ..text.words import content_keys, content_words
from .matching import Features, Matcher

MAX_CITATIONS = 8
# Each set of weights is a softmax over a request's sentences. For a claim that is copied from a source, it was fitted
# to the evidence labels of HotpotQA, MuSiQue, TyDi QA and XQuAD.
COPIED = {
    "score": 1.176,
    "attention": 0.387,
    "new_words": 1.849,
    "words": 1.699,
    "verbatim": 2.557,
    "question": 0.766,
    "heading_asked": 1.162,
    "heading_claimed": 0.121,
    "heading_linked": 0.607,
    "question_beyond_heading": 0.654,
}
_FITTED = json.loads((Path(__file__).parent / "fitted.json").read_bytes())  # by `benchmarks.fit_citations`
REWORDED: dict[str, float] = _FITTED["merit"]
NEEDED: dict[str, float] = _FITTED["need"]  # the log-odds that a claim needs a sentence
READ: dict[str, float] = _FITTED["read"]  # the same, once the verifier has read it
_POINTER_COST = 4
_CANDIDATES = 48
_LIKELY, _LIKELY_ONCE_READ = 0.38, 0.44


class Ranking(NamedTuple):
    """Sentences by their number in the context: the best, in order, the few to cite, and how likely each is needed.

    `shared` counts the claim's content words that those few have, with their sources' titles. `open` are the sentences
    that the verifier may put first. If there are none, it has no say.
    """

    quotes: dict[int, Citation]
    cited: list[int]
    needs: dict[int, float]
    shared: int = 0
    open: frozenset[int] = frozenset()

    @property
    def citations(self) -> tuple[Citation, ...]:
        return tuple(self.quotes[index] for index in self.cited)

    def revised(self, read: Mapping[int, float]) -> Ranking:
        """With the verifier's log-odds that the claim needs each sentence that it has read."""
        odds = {at: sum(READ[name] * own[name] for name in READ) for at, own in self.opinions(read).items()}
        if self.open.isdisjoint(odds) or self.cited[0] not in read:
            return self
        needs = {at: float(_chance(odds[at])) for at in sorted(odds, key=lambda at: (at not in self.open, -odds[at]))}
        first, *rest = needs
        quotes = {at: replace(self.quotes[at], score=need / sum(needs.values())) for at, need in needs.items()}
        return self._replace(quotes=quotes, cited=[first, *(at for at in rest if needs[at] > _LIKELY_ONCE_READ)])

    def opinions(self, read: Mapping[int, float]) -> dict[int, dict[str, float]]:
        """What speaks for each sentence that was read. One in the `company` of a needed one is likelier needed too."""
        sources = {at: quote.source for at, quote in self.quotes.items() if at in read and self.open}
        return {
            at: {
                "bias": 1,
                "ranked": math.log(self.needs[at] / (1 - self.needs[at])),
                "read": read[at],
                "behind": read[at] - max(read.values()),
                "company": max((float(_chance(read[n])) for n in sources if n != at and sources[n] == own), default=0),
            }
            for at, own in sources.items()
        }


class Ranker:
    """Ranks the sentences of one request's sources."""

    def __init__(self, context: Context, question: str) -> None:
        self.context, self.matcher = context, Matcher(context, question)
        self._pointers = {index for index in range(len(context.sentences) - 1) if _points_on(context, index)}
        self._parents = np.array([-1 if above is None else above for above in context.parents])

    def features(self, claim: Statement, scores: ClaimScores | None, code: bool = False) -> Features:
        return self.matcher.features(claim.claim, scores, f"{claim.previous} {claim.lead}", code)

    def rank(self, claim: Statement, scores: ClaimScores | None, code: bool = False) -> Ranking:
        """Without `scores`, the sentences are ranked on their words alone."""
        features, keys = self.features(claim, scores, code), content_keys(claim.claim)
        order, found = self.candidates(features, keys, code)
        odds = np.sum([weight * found[name] for name, weight in NEEDED.items()], axis=0)
        needs = dict(zip(order, _chance(odds).tolist(), strict=True))
        shares = zip(order, found["share"].tolist(), strict=True)
        quotes = {at: Citation(*self.context.sentences[at], share) for at, share in shares}
        cited, copied = order[:1], features["verbatim"].any()
        specific = {word.key for word in content_words(claim.claim) if word.kind in ("name", "number")}
        for index in sorted(set(order[1:MAX_CITATIONS]) - self._pointers, key=lambda index: -needs[index]):
            # A sentence that ties the question to a copied answer adds none of the claim's words.
            links = copied and features["score"][index] >= 0.3 and self._adds(index, cited, self.matcher.asked) > 1
            if needs[index] > _LIKELY or links or self._adds(index, cited, specific):
                cited.append(index)
        cited.sort(key=order.index)
        shared = len(keys) - len(keys.difference(*map(self._keys, cited)))
        return Ranking(quotes, cited, needs, shared, frozenset(() if copied else order) - self._pointers)

    def candidates(self, features: Features, keys: set[str], code: bool) -> tuple[list[int], Features]:
        """The best sentences in order, and what speaks for each being needed, given those that rank above it."""
        merit, order = self._ordered(features)
        at, behind = np.array(order), merit[order] - merit[order[0]]
        share = np.exp(behind) / np.exp(behind).sum()
        held = np.array([own[at] for own in self.matcher.holding(keys)]).reshape(len(keys), len(at))
        adds = np.diff(np.maximum.accumulate(held, axis=1), axis=1, prepend=0).sum(0)
        source, parent, others = self.matcher.source_of[at], self._parents[at], 1 - np.eye(len(at))
        near, under = (source[:, None] == source) * np.exp(-abs(at[:, None] - at) / 3), parent[:, None] == at
        return order, {
            **{name: values[at] for name, values in features.items()},
            "bias": np.ones(len(at)),
            "share": share,
            "behind": behind,
            "adds": np.minimum(adds, 3) * others[0],
            "repeats": (held.sum(0) - adds) / (len(keys) + 2),
            "near": (near * others) @ share,
            "under": under @ share,
            "above": under.T @ share * (1 - features["title"][at]),
            "sibling": ((parent[:, None] == parent) * (parent >= 0) * others) @ share,
            "for_code": np.full(len(at), float(code)),
        }

    def _ordered(self, features: Features) -> tuple[np.ndarray, list[int]]:
        """Each sentence's merit, and the candidates from the best down, each repeated one by its best copy."""
        weights = COPIED if features["verbatim"].any() else REWORDED
        merit = np.sum([weight * features[name] for name, weight in weights.items()], axis=0)
        for pointer in sorted(self._pointers):
            if self.context.kinds[pointer] != "header":
                merit[pointer + 1] = max(merit[pointer], merit[pointer + 1])
            merit[pointer] -= _POINTER_COST
        best_copies: dict[int, int] = {}
        for index in np.argsort(-merit, kind="stable").tolist():
            best_copies.setdefault(self.context.original[index], index)
        return merit, list(best_copies.values())[:_CANDIDATES]

    def _adds(self, index: int, cited: list[int], keys: set[str]) -> int:
        return len(
            (self.context.sentence_keys[index] & keys).difference(*(self.context.sentence_keys[at] for at in cited))
        )

    def _keys(self, index: int) -> set[str]:
        return self.context.sentence_keys[index] | self.context.heading_keys[self.context.sentences[index].source]


def _chance(odds: np.ndarray | float) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(odds, -30, 30)))


def _points_on(context: Context, index: int) -> bool:
    """An FAQ's question and a table's header state nothing. What they match is stated after them."""
    sentence, following = context.sentences[index : index + 2]
    return sentence.source == following.source and (asks(sentence.text) or context.kinds[index] == "header")
