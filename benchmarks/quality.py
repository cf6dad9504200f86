"""The shipped guard beside the baselines, on rows that nothing was fitted on: python -m benchmarks.quality DATA"""

from dataclasses import replace

import numpy as np

from rag_attrib import ArcJsd
from rag_attrib.core.attribution import Attribution, ClaimScores, TokenScore
from rag_attrib.core.request import Request
from rag_attrib.gate.support import DEFAULT_THRESHOLD, Gate, fitted
from rag_attrib.scorers.base import Scorer
from rag_attrib.text.words import content_words

from .data import CHAT, REPORTED, load
from .judged import signalled, support
from .metrics import auroc, bm25, figure, table
from .outputs import CachedScorer, CachedVerifier, arguments
from .released import released_supports

ENTAILMENT = Gate(0.0, {"entailment": 1.0})
THRESHOLDED = ("default", "without int8", "released gate", "JSD alone")


class Bm25(Scorer):
    """Finds the evidence with no model, and so gives no JSD."""

    method = model_name = "bm25"

    def score(self, request: Request) -> Attribution:
        claims = []
        for number, segment in enumerate(request.answer.segments):
            row = {"question": request.question, "answer": request.answer.text(number), "sources": request.sources}
            span = request.answer.original(segment.start, segment.end)
            claims.append(ClaimScores(*span, tuple(bm25(row)), (TokenScore(*span, 0, 0, 0, 0),)))
        return Attribution((), tuple(claims), self.method, self.model_name, "words", True, 0, 0)


def word_overlap(row: dict) -> float:
    """The share of the worst sentence's content words that the sources have."""
    request = Request.parse(row["question"], row["answer"], row["sources"])
    sentences = [content_words(request.answer.text(number)) for number in range(len(request.answer.segments))]
    known = request.context.vocabulary
    return min((np.mean([word.key in known for word in words]) for words in sentences if words), default=1.0)


def methods(model: str) -> dict:
    """Each gives the supports of a list of rows."""
    scorer, verifier, gate = CachedScorer(ArcJsd(model)), CachedVerifier(), fitted("calibrated")

    def through(scorer, verifier, gate, change=lambda claim: claim):
        return lambda rows: [support(gate, list(map(change, own))) for own in signalled(rows, scorer, verifier)]

    return {
        "default": through(scorer, verifier, gate),
        "without JSD": through(scorer, verifier, replace(gate, weights={**gate.weights, "jsd": 0})),
        "without the place": through(scorer, verifier, replace(gate, weights={**gate.weights, "place": 0})),
        "without literals": through(scorer, verifier, gate, lambda claim: claim._replace(wrong_literal=False)),
        "JSD alone": through(scorer, None, fitted("jsd")),
        "word overlap": lambda rows: list(map(word_overlap, rows)),
        "answer length": lambda rows: [-len(row["answer"]) for row in rows],
        "released gate": released_supports,
        "BM25's evidence, no scorer": through(Bm25(), verifier, ENTAILMENT),
        "untuned verifier and literals": through(scorer, CachedVerifier(None, int8=False), ENTAILMENT),
        "without int8": through(scorer, CachedVerifier(int8=False), gate),
    }


def refused(rows: list[dict], name: str) -> str:
    return f"{sum(row[name] < DEFAULT_THRESHOLD for row in rows)} of {len(rows)}"


def balanced_accuracy(name: str):
    def measure(rows):
        right = [
            [(r[name] >= DEFAULT_THRESHOLD) == side for r in rows if r["supported"] is side] for side in (True, False)
        ]
        return np.mean([np.mean(side or [np.nan]) for side in right])

    return measure


def report(sets: dict[str, list[dict]], names: list[str]) -> None:
    def line(label: str, name: str, cell) -> list:
        return [label, *(cell(rows) if name in rows[0] else "-" for rows in sets.values())]

    header = ["", *(f"{name} ({len(rows)})" for name, rows in sets.items())]
    table("AUROC", header, [line(n, n, lambda rows, n=n: auroc(rows, lambda row: row[n])) for n in names])
    lines = []
    for name in THRESHOLDED:
        lines.append(line(f"{name}: balanced accuracy", name, lambda rows, n=name: figure(rows, balanced_accuracy(n))))
        for label, side in (("right refused", True), ("wrong refused", False)):
            lines.append(line(label, name, lambda rows, n=name, s=side: refused(_with(rows, "supported", s), n)))
    table("At the default threshold", header, lines)
    chats = [rows for rows in sets.values() if "kind" in rows[0]]
    kinds = sorted({(not row["supported"], row["kind"]) for rows in chats for row in rows})
    lines = [[kind, *(refused(_with(rows, "kind", kind), "default") for rows in chats)] for _, kind in kinds]
    table("Refused, by kind", ["", *(rows[0]["set"] for rows in chats)], lines)


def _with(rows: list[dict], field: str, value) -> list[dict]:
    return [row for row in rows if row[field] == value]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", default=list(REPORTED))
    parser.add_argument("--slow", nargs="*", default=CHAT[:1], help="the sets for BM25 and the untuned verifier")
    parser.add_argument("--float32", nargs="*", default=CHAT[:1], help="the sets for the verifier without int8")
    parser.add_argument("--released", nargs="*", default=CHAT, help="the sets for the released gate")
    options = parser.parse_args()
    known = methods(options.model)
    only = dict(zip(list(known)[-4:], (options.released, options.slow, options.slow, options.float32), strict=True))
    sets = {name: load(options.data, name, REPORTED[name]) for name in options.sets}
    for name, rows in sets.items():
        for method in [method for method in known if name in only.get(method, sets)]:
            for row, value in zip(rows, known[method](rows), strict=True):
                row[method] = value
    report(sets, list(known))
