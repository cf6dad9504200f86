"""How well citations match the labelled evidence: python -m benchmarks.citations DATA

A baseline cites as many sentences as we do.
"""

from functools import partial

import numpy as np

from rag_attrib import ArcJsd
from rag_attrib.core.request import Request

from .data import gold_of_claim, gold_sentences, load
from .judged import examined
from .metrics import bm25, figure, table
from .outputs import CachedScorer, arguments, cached_verifier

SIZES = {"documents": 352, "clapnq": 40, "hotpotqa": 30}
METHODS = ("ours", "without the verifier", "the scorer alone", "BM25")


def cited(row: dict, scorer, verifier) -> list[dict]:
    """For each claim that needs evidence, or for the whole answer where only that is labelled: the gold sentences, and
    each method's, best first."""
    request = Request.parse(row["question"], row["answer"], row["sources"])
    sentences, found = request.context.sentences, []
    for number, (scores, finding) in enumerate(examined(request, scorer, verifier)):
        gold = (
            gold_of_claim(row, scores.start, scores.end, sentences)
            if "claims" in row
            else gold_sentences(row, sentences)
        )
        ours = finding.ranking.revised(finding.needs).cited
        others = (scores.scores, bm25({**row, "answer": request.answer.text(number)}))
        baselines = (np.argsort(-np.array(values), kind="stable")[: len(ours)].tolist() for values in others)
        chosen = [ours, finding.ranking.cited, *baselines]
        found.append(
            {"group": row["group"], "gold": set(np.flatnonzero(gold)), **dict(zip(METHODS, chosen, strict=True))}
        )
    if "claims" not in row:
        return [{**found[0], **{name: list(dict.fromkeys(at for f in found for at in f[name])) for name in METHODS}}]
    return [claim for claim in found if claim["gold"]]


def _hits(name: str, claims: list[dict]) -> int:
    return sum(len(claim["gold"].intersection(claim[name])) for claim in claims)


def f1(name: str, claims: list[dict]) -> float:
    return 2 * _hits(name, claims) / sum(len(claim[name]) + len(claim["gold"]) for claim in claims)


def measures(name: str, claims: list[dict]) -> list[str]:
    return [
        figure(claims, lambda sample: np.mean([claim[name][0] in claim["gold"] for claim in sample])),
        *(f"{_hits(name, claims) / sum(len(claim[key]) for claim in claims):.2f}" for key in (name, "gold")),
        figure(claims, partial(f1, name)),
    ]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", default=list(SIZES))
    options = parser.parse_args()
    scorer, lines = CachedScorer(ArcJsd(options.model)), []
    for name in options.sets:
        rows = load(options.data, name, SIZES.get(name), "fit" if name == "development" else "report")
        rows = [row for row in rows if row["supported"] and row["answer"].lower() not in ("yes", "no")]
        claims = [claim for row in rows for claim in cited(row, scorer, cached_verifier())]
        lines += [[name, len(claims), method, *measures(method, claims)] for method in METHODS]
    table("Citations", ["", "n", "", "The top one is gold", "Precision", "Recall", "F1"], lines)
