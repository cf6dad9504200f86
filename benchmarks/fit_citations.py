"""Fit the weights of rag_attrib/cite/fitted.json: python -m benchmarks.fit_citations DATA

The scorer would take too long on the training answers, so they show what words are worth, and the development answers
what the scorer adds to that. The verifier was trained on the former, so its say is fitted on the latter alone.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from rag_attrib import ArcJsd
from rag_attrib.cite import ranking
from rag_attrib.cite.matching import Features
from rag_attrib.core.request import Request
from rag_attrib.gate.evidence import statement
from rag_attrib.text.words import content_keys
from training.real_documents import written_answers

from .data import gold_of_claim, load
from .documents import version
from .judged import examined
from .outputs import CachedScorer, arguments, cached_verifier

BY_WORDS = ("new_words", "words", "pairs", "pieces", "beside", "around", "title", "code_for_prose")
BY_WORDS += ("heading_claimed", "heading_asked", "question_beyond_heading", "rare_words", "words_claimed")
BY_SCORER = ("score_alone", "attention_a_word")
NEED = ("bias", "share", "behind", "adds", "repeats", "near", "under", "above", "sibling", "for_code")
NEED += ("rare_words", "words_claimed", "code_for_prose", "heading_claimed", "attention", "score", *BY_SCORER)
SCORED_WEIGHT = 3  # there are few such claims, and the guard always has scores


class Labelled(NamedTuple):
    ranker: ranking.Ranker
    keys: set[str]
    features: Features
    gold: np.ndarray
    weight: float
    code: bool


def labelled(rows: list[dict], scorer=None) -> Iterator[Labelled]:
    for row in rows:
        request = Request.parse(row["question"], row["answer"], row["sources"])
        ranker, scored = ranking.Ranker(request.context, request.question), scorer and scorer.score(request).claims
        for number, segment in enumerate(request.answer.segments):
            gold = np.array(gold_of_claim(row, *request.answer.original(*segment[:2]), request.context.sentences))
            if gold.any():
                claim, code = statement(request.answer, number, "", ""), segment.kind == "code"
                ways = [(scored[number], SCORED_WEIGHT), (replace(scored[number], attention=None), 1)] if scored else []
                for scores, weight in ways or [(None, 1)]:  # a scorer over an API gives no attention
                    features = ranker.features(claim, scores, code)
                    yield Labelled(ranker, content_keys(claim.claim), features, gold, weight, code)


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
    parts = []
    for ranker, keys, features, gold, weight, code in claims:
        order, found = ranker.candidates(features, keys, code)
        parts.append((np.stack([found[name] for name in NEED], 1), gold[order], np.full(len(order), weight)))
    return _logistic(NEED, *map(np.concatenate, zip(*parts, strict=True)))


def fit_read(rows: list[dict], scorer) -> dict[str, float]:
    opinions, wanted = [], []
    for row in rows:
        request = Request.parse(row["question"], row["answer"], row["sources"])
        for scores, finding in examined(request, scorer, cached_verifier()):
            gold = gold_of_claim(row, scores.start, scores.end, request.context.sentences)
            for at, own in finding.ranking.opinions(finding.needs).items() if any(gold) else ():
                opinions.append([own[name] for name in ranking.READ])
                wanted.append(gold[at])
    return _logistic(list(ranking.READ), np.array(opinions), np.array(wanted), np.ones(len(wanted)))


def _logistic(names, rows: np.ndarray, wanted: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    def loss(weights):
        odds = rows @ weights
        return counts @ (np.logaddexp(0, odds) - wanted * odds), rows.T @ (counts * (1 / (1 + np.exp(-odds)) - wanted))

    return fitted(names, loss)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument(
        "--read", action="store_true", help="only the verifier's say, which leaves the evidence as it is"
    )
    options = parser.parse_args()
    development = [row for row in load(options.data, "development", part="fit") if row["supported"]]
    scorer = CachedScorer(ArcJsd(options.model))
    if not options.read:
        claims = [*labelled([version(options.data, written) for written in written_answers()])]
        claims += labelled(development, scorer)
        ranking.REWORDED = fit_order(claims)
        ranking.NEEDED = fit_need(claims)
    weights = {"merit": ranking.REWORDED, "need": ranking.NEEDED, "read": fit_read(development, scorer)}
    Path(ranking.__file__).with_name("fitted.json").write_text(json.dumps(weights, indent=2) + "\n")
