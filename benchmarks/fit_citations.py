"""Fit the weights of rag_attrib/cite/ranking.py, and print them: python -m benchmarks.fit_citations DATA

The scorer would take too long on the training answers, so they show what words are worth, and the development answers
what the scorer adds to that.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from rag_attrib import ArcJsd
from rag_attrib.cite import ranking
from rag_attrib.cite.matching import Features, content_keys
from rag_attrib.core.request import Request
from rag_attrib.gate.evidence import statement
from training.real_documents import written_answers

from .data import gold_of_claim, load
from .documents import version
from .outputs import CachedScorer, arguments

BY_WORDS = ("new_words", "words", "pairs", "pieces", "beside", "around", "title", "code_for_prose")
BY_WORDS += ("heading_claimed", "heading_asked", "question_beyond_heading")
BY_SCORER = ("score", "attention")
SCORED_WEIGHT = 3  # there are few such claims, and the guard always has scores


class Labelled(NamedTuple):
    ranker: ranking.Ranker
    keys: set[str]
    features: Features
    gold: np.ndarray
    weight: float


def labelled(rows: list[dict], scorer=None) -> Iterator[Labelled]:
    for row in rows:
        request = Request.parse(row["question"], row["answer"], row["sources"])
        ranker, scored = ranking.Ranker(request.context, request.question), scorer and scorer.score(request).claims
        for number, segment in enumerate(request.answer.segments):
            gold = np.array(gold_of_claim(row, *request.answer.original(*segment[:2]), request.context.sentences))
            if gold.any():
                claim = statement(request.answer, number, "", "")
                features = ranker.features(claim, scored and scored[number], segment.kind == "code")
                yield Labelled(ranker, content_keys(claim.claim), features, gold, SCORED_WEIGHT if scorer else 1)


def fitted(names, loss) -> dict[str, float]:
    """`loss` gives a value and its gradient. Weights are held near 0 by a ridge."""

    def with_ridge(weights):
        value, gradient = loss(weights)
        return value + weights @ weights, gradient + 2 * weights

    found = minimize(with_ridge, np.zeros(len(names)), jac=True, method="L-BFGS-B").x
    return dict(zip(names, found.round(2).tolist(), strict=True))


def fit_order(claims: list[Labelled]) -> dict[str, float]:
    names = BY_WORDS + BY_SCORER
    rows = np.concatenate([np.stack([claim.features[name] for name in names], 1) for claim in claims])
    owner = np.repeat(np.arange(len(claims)), [len(claim.gold) for claim in claims])
    wanted = np.concatenate([claim.gold / claim.gold.sum() for claim in claims])
    counts = np.array([claim.weight for claim in claims])[owner]

    def loss(weights):
        shares = (odds := np.exp(rows @ weights)) / np.bincount(owner, odds)[owner]
        return -(counts * wanted) @ np.log(shares), rows.T @ (counts * (shares - wanted))

    return fitted(names, loss)


def fit_need(claims: list[Labelled]) -> dict[str, float]:
    """Each candidate is seen after the needed ones that rank above it."""
    seen, wanted, counts = [], [], []
    for ranker, keys, features, gold, weight in claims:
        merit, order = ranker.ordered(features)
        cited = order[:1]
        for index in ranker.candidates(order):
            seen.append(ranker.need(index, cited, keys, merit, features))
            wanted.append(gold[index])
            counts.append(weight)
            cited = cited + [index] * int(gold[index])
    rows, wanted, counts = np.array([list(need.values()) for need in seen], float), np.array(wanted), np.array(counts)

    def loss(weights):
        odds = rows @ weights
        return counts @ (np.logaddexp(0, odds) - wanted * odds), rows.T @ (counts * (1 / (1 + np.exp(-odds)) - wanted))

    return fitted(list(seen[0]), loss)


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    development = [row for row in load(options.data, "development", part="fit") if row["supported"]]
    claims = [*labelled([version(options.data, written) for written in written_answers()])]
    claims += labelled(development, CachedScorer(ArcJsd(options.model)))
    ranking.REWORDED = fit_order(claims)
    print(f"REWORDED = {ranking.REWORDED}\nNEEDED = {fit_need(claims)}")
