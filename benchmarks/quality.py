"""The shipped guard beside the baselines, on rows that nothing was fitted on: python -m benchmarks.quality DATA"""

from dataclasses import replace
from itertools import product
from operator import itemgetter

import numpy as np
from scipy.stats import binomtest

from rag_attrib import ArcJsd
from rag_attrib.core.request import Request
from rag_attrib.gate.support import DEFAULT_THRESHOLD, fitted
from rag_attrib.text.words import content_words

from .data import REPORTED, load
from .judged import signalled, support
from .metrics import auroc, figure, table
from .outputs import CachedScorer, arguments, cached_verifier
from .released import released_supports

THRESHOLDED = ("default", "the small model alone", "the last release")


def word_overlap(row: dict) -> float:
    """The share of the worst sentence's content words that the sources have."""
    request = Request.parse(row["question"], row["answer"], row["sources"])
    sentences = [content_words(request.answer.text(number)) for number in range(len(request.answer.segments))]
    known = request.context.vocabulary
    return min((np.mean([word.key in known for word in words]) for words in sentences if words), default=1.0)


def methods(model: str, small: bool) -> dict:
    """Each gives the supports of a list of rows."""
    scorer, gate = CachedScorer(ArcJsd(model)), fitted("calibrated")

    readers = {"both": cached_verifier(), "small": cached_verifier(large=None), "none": None}
    found: dict[tuple, list] = {}

    def through(reader: str, gate, change=lambda claim: claim):
        def supports(rows: list[dict]) -> list[float]:
            if (key := (reader, rows[0]["set"])) not in found:
                found[key] = signalled(rows, scorer, readers[reader])
            return [support(gate, list(map(change, own))) for own in found[key]]

        return supports

    def without(signal: str, **options):
        return through("both", replace(gate, weights={**gate.weights, signal: 0}), **options)

    return {
        "default": through("both", gate),
        **({"the small model alone": through("small", gate)} if small else {}),
        "without JSD": without("jsd"),
        "without new words": without("new_words"),
        "without literals": without("unsourced", change=lambda claim: claim._replace(final=False)),
        "JSD alone": through("none", fitted("jsd")),
        "word overlap": lambda rows: list(map(word_overlap, rows)),
        "answer length": lambda rows: [-len(row["answer"]) for row in rows],
    }


def refused(rows: list[dict], name: str, threshold: float = DEFAULT_THRESHOLD) -> str:
    return f"{sum(row[name] < threshold for row in rows)} of {len(rows)}"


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


def report_thresholds(sets: dict[str, list[dict]]) -> None:
    def cell(rows: list[dict], threshold: float) -> str:
        return " and ".join(refused(_with(rows, "supported", side), "default", threshold) for side in (True, False))

    lines = [[level, *(cell(rows, level) for rows in sets.values())] for level in (0.2, 0.3, 0.5, 0.7, 0.9)]
    table("Right and wrong answers refused, by threshold", ["", *sets], lines)


def report_parts(name: str, rows: list[dict]) -> None:
    for field in {"genre", "language"} & rows[0].keys():
        lines = []
        for value in sorted({row[field] for row in rows}):
            own = _with(rows, field, value)
            areas = [auroc(own, itemgetter(method)) for method in ("default", "word overlap")]
            lines.append([value, *areas, *(refused(_with(own, "supported", s), "default") for s in (True, False))])
        table(f"{name} by {field}", ["", "AUROC", "word overlap's", "right refused", "wrong refused"], lines)
    lines = []
    for wrong, kind in sorted({(not row["supported"], row["kind"]) for row in rows}):
        own = _with(_with(rows, "kind", kind), "supported", not wrong)
        bounds = binomtest(sum(row["default"] < DEFAULT_THRESHOLD for row in own), len(own)).proportion_ci(
            method="wilson"
        )
        lines.append(["wrong" if wrong else "right", kind, refused(own, "default"), "[{:.0%}, {:.0%}]".format(*bounds)])
    table(f"{name} by kind", ["", "", "refused", "interval"], lines)


def _with(rows: list[dict], field: str, value) -> list[dict]:
    return [row for row in rows if row[field] == value]


def add(rows: list[dict], name: str, method) -> None:
    for row, value in zip(rows, method(rows), strict=True):
        row[name] = value


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", default=list(REPORTED))
    parser.add_argument("--released", type=int, default=0, help="how many of the documents the last release reads")
    parser.add_argument("--small", action="store_true", help="also the small model alone")
    options = parser.parse_args()
    known = methods(options.model, options.small)
    sets = {name: load(options.data, name, REPORTED.get(name, 90)) for name in options.sets}
    for rows, (name, method) in product(sets.values(), known.items()):
        add(rows, name, method)
    if "documents" in sets and options.released:
        sets["the first documents"] = [dict(row) for row in sets["documents"][: options.released]]
        add(sets["the first documents"], "the last release", released_supports)
    report(sets, [*known, "the last release"])
    report_thresholds(sets)
    for name in [name for name in options.sets if "kind" in sets[name][0]]:
        report_parts(name, sets[name])
