"""How often the top citation is labelled evidence: python -m benchmarks.citations DATA"""

import numpy as np

from rag_attrib import ArcJsd
from rag_attrib.cite.ranking import Ranker
from rag_attrib.core.request import Request

from .data import gold_sentences, load
from .metrics import bm25, mean, table
from .outputs import CachedScorer, arguments

SIZES = {"hotpotqa": 30, "tydiqa_en": 60}


def hits(row: dict, scorer) -> dict:
    request = Request.parse(row["question"], row["answer"], row["sources"])
    gold, attribution = gold_sentences(row, request.context.sentences), scorer.score(request)
    ranking = Ranker(request.context, request.question).rank(request.answer.text(0), attribution.claims[0])
    return {
        "group": row["group"],
        "ours": gold[ranking.cited[0]],
        "the scorer alone": gold[np.argmax([sentence.score for sentence in attribution.sentences])],
        "BM25": gold[np.argmax(bm25(row))],
        "random": np.mean(gold),
    }


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    scorer, lines, names = CachedScorer(ArcJsd(options.model)), [], ["ours", "the scorer alone", "BM25", "random"]
    for name, size in SIZES.items():
        rows = [
            hits(row, scorer) for row in load(options.data, name, size) if row["answer"].lower() not in ("yes", "no")
        ]
        lines.append([name, len(rows), *(mean(rows, lambda row, n=method: row[n]) for method in names)])
    table("The top citation is gold evidence", ["", "n", *names], lines)
