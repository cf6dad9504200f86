"""Choose the sentences to cite for a claim, from the scorer's evidence and the words they share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..core.attribution import ClaimScores
from ..core.context import Context
from ..core.entailment import Statement
from ..core.verdict import Citation
from ..text.outline import asks
from ..text.words import content_words
from .matching import Features, Matcher, content_keys

MAX_CITATIONS = 4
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
# These two come from `python -m benchmarks.fit_citations`. NEEDED is the log-odds that a further sentence is needed.
REWORDED = {
    "new_words": 0.44,
    "words": 1.17,
    "pairs": 0.8,
    "pieces": 1.2,
    "beside": 1.21,
    "around": 3.07,
    "title": -1.17,
    "code_for_prose": -0.71,
    "heading_claimed": 1.09,
    "heading_asked": 1.39,
    "question_beyond_heading": 0.28,
    "score": 0.76,
    "attention": 0.01,
}
NEEDED = {
    "bias": -1.89,
    "behind": -0.58,
    "adds": 1.03,
    "near": 1.43,
    "lead_in": 1.12,
    "pairs": 0.53,
    "score": 1.21,
    "attention": -0.41,
}
_POINTER_COST = 4
_KEPT, _CANDIDATES = 24, 8
_LIKELY = -0.5  # in log-odds


class Ranking(NamedTuple):
    """Sentences by their number in the context: the best, in order, and the few to cite.

    `shared` is the share of the claim's content words that those few have, with their sources' titles.
    """

    quotes: dict[int, Citation]
    cited: list[int]
    shared: float = 0

    @property
    def order(self) -> list[int]:
        return list(self.quotes)

    @property
    def citations(self) -> tuple[Citation, ...]:
        return tuple(self.quotes[index] for index in self.cited)


class Ranker:
    """Ranks the sentences of one request's sources."""

    def __init__(self, context: Context, question: str) -> None:
        self.context, self.matcher = context, Matcher(context, question)
        self._pointers = {index for index in range(len(context.sentences) - 1) if _points_on(context, index)}

    def features(self, claim: Statement, scores: ClaimScores | None, code: bool = False) -> Features:
        return self.matcher.features(claim.claim, scores, f"{claim.previous} {claim.lead}", code)

    def rank(self, claim: Statement, scores: ClaimScores | None, code: bool = False) -> Ranking:
        """Without `scores`, the sentences are ranked on their words alone."""
        features, keys = self.features(claim, scores, code), content_keys(claim.claim)
        merit, order = self.ordered(features)
        share = np.exp(merit - merit.max())
        share /= share[order].sum()
        quotes = {at: Citation(*self.context.sentences[at], float(share[at])) for at in order[:_KEPT]}
        cited, specific = (
            order[:1],
            {word.key for word in content_words(claim.claim) if word.kind in ("name", "number")},
        )
        for index in self.candidates(order):
            need = self.need(index, cited, keys, merit, features)
            likely = sum(NEEDED[name] * need[name] for name in NEEDED) > _LIKELY
            # A sentence that ties the question to a copied answer adds none of the claim's words.
            links = (
                features["verbatim"].any() and need["score"] >= 0.3 and self._adds(index, cited, self.matcher.asked) > 1
            )
            if len(cited) < MAX_CITATIONS and (likely or links or self._adds(index, cited, specific)):
                cited.append(index)
        return Ranking(quotes, cited, 1 - len(keys.difference(*map(self._keys, cited))) / max(1, len(keys)))

    def ordered(self, features: Features) -> tuple[np.ndarray, list[int]]:
        """Each sentence's merit, and the sentences from the best down, each repeated one by its best copy."""
        weights = COPIED if features["verbatim"].any() else REWORDED
        merit = np.sum([weight * features[name] for name, weight in weights.items()], axis=0)
        for pointer in sorted(self._pointers):
            if self.context.kinds[pointer] != "header":
                merit[pointer + 1] = max(merit[pointer], merit[pointer + 1])
            merit[pointer] -= _POINTER_COST
        best_copies: dict[int, int] = {}
        for index in np.argsort(-merit, kind="stable").tolist():
            best_copies.setdefault(self.context.original[index], index)
        return merit, list(best_copies.values())

    def candidates(self, order: list[int]) -> list[int]:
        return [index for index in order[1:_CANDIDATES] if index not in self._pointers]

    def need(
        self, index: int, cited: list[int], keys: set[str], merit: np.ndarray, found: Features
    ) -> dict[str, float]:
        """What speaks for citing sentence `index` too, for a claim with these `keys`."""
        sentences = self.context.sentences
        nearest = min((abs(index - at) for at in cited if sentences[at].source == sentences[index].source), default=99)
        return {
            "bias": 1,
            "behind": merit[cited[0]] - merit[index],
            "adds": min(self._adds(index, cited, keys), 3),
            "near": 1 / nearest,
            "lead_in": any(self.context.parents[at] == index for at in cited) and not found["title"][index],
            **{name: found[name][index] for name in ("pairs", "score", "attention")},
        }

    def _adds(self, index: int, cited: list[int], keys: set[str]) -> int:
        return len(
            (self.context.sentence_keys[index] & keys).difference(*(self.context.sentence_keys[at] for at in cited))
        )

    def _keys(self, index: int) -> set[str]:
        return self.context.sentence_keys[index] | self.context.heading_keys[self.context.sentences[index].source]


def _points_on(context: Context, index: int) -> bool:
    """An FAQ's question and a table's header state nothing. What they match is stated after them."""
    sentence, following = context.sentences[index : index + 2]
    return sentence.source == following.source and (asks(sentence.text) or context.kinds[index] == "header")
