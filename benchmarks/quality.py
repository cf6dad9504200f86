"""Verdicts and citations beside the baselines: python -m benchmarks.quality DATA

"Cross-validated" is the recipe of fit.py with each row's fold left out. "Shipped" is the files in the package, on the
fold that they never saw.
"""

import numpy as np
from sklearn.metrics import f1_score

from rag_attrib.cite.ranking import Evidence
from rag_attrib.gate.calibration import shipped
from rag_attrib.gate.heads import support
from rag_attrib.guard.judge import PAPER_THRESHOLD, paper_support
from rag_attrib.scorers.arc_jsd import ArcJsd

from .data import FOLDS, RAGTRUTH, SIZES, XQUAD, fold, gold_sentences, load
from .fit import as_bound, fit_citations, fit_heads, jsd_only, no_internals, with_cases, words_only
from .metrics import auroc, bm25, figure, mean, ranking, table
from .outputs import arguments, attach, scored_sets


def judge(rows: list[dict], name: str, heads) -> None:
    for row in rows:
        row[name] = min((support(heads, case) for case in row["cases"]), default=1.0)


def cross_validate(rows: list[dict], name: str, use=lambda feature: True) -> None:
    for held_out in range(FOLDS):
        judge([r for r in rows if fold(r) == held_out], name, fit_heads([r for r in rows if fold(r) != held_out], use))


def worst_claim(value):
    return lambda row: min(map(value, row["cases"]), default=1.0)


def bm25_support(case) -> float:
    keys = {word.key for word in case.words}
    return Evidence(case.context, "").bm25(keys).max() / max(1, len(keys))


BASELINES = {
    "word overlap": worst_claim(lambda case: 1 - np.mean([case.is_new(word) for word in case.words] or [0])),
    "BM25": worst_claim(bm25_support),
    "mean JSD": worst_claim(lambda case: case.values[0].mean()),
    "answer length": lambda row: -len(row["answer"]),
    "random": lambda row, rng=np.random.default_rng(0): rng.random(),  # noqa: B008
}


def of(rows: list[dict], name: str, kind: str = "real", **wanted) -> list[dict]:
    return [r for r in rows if r["set"] == name and r["kind"] == kind and all(r[key] == wanted[key] for key in wanted)]


def refused(name: str):
    return lambda row: row[name] < 0.5


def gate_tables(rows: list[dict], bound: list[dict]) -> None:
    names, unseen = [*RAGTRUTH, "squad2"], [row for row in rows if fold(row) == 0]
    header = ["", *(f"{name} ({len(of(rows, name))})" for name in names)]
    gates = {
        "default, cross-validated": "ours",
        "default, fitted on the other tasks": "transfer",
        "words alone": "words",
        "JSD alone": "jsd",
    }
    lines = [[label, *(auroc(of(rows, n), lambda row, k=key: row[k]) for n in names)] for label, key in gates.items()]
    lines.append(["API gate", *(auroc(of(bound, n), lambda row: row["api"]) for n in names)])
    lines += [[label, *(auroc(of(rows, n), value) for n in names)] for label, value in BASELINES.items()]
    for label, value in (
        ("shipped, unseen fold", lambda row: row["shipped"]),
        ("word overlap, same rows", BASELINES["word overlap"]),
    ):
        lines.append([label, *(f"{auroc(of(unseen, n), value)} ({len(of(unseen, n))})" for n in names)])
    table("Answer-level AUROC", header, lines)

    def rates(title: str, cells: list[tuple]) -> None:
        lines = []
        for label, chosen in cells:
            parts = [(rows, "ours"), (rows, "jsd"), (bound, "api"), (rows, "words"), (unseen, "shipped")]
            lines.append(
                [
                    label,
                    len(chosen(rows)),
                    *(mean(chosen(part), refused(key)) for part, key in parts),
                    len(chosen(unseen)),
                ]
            )
        table(title, ["", "n", "default", "JSD alone", "API gate", "words alone", "shipped, unseen fold", "n"], lines)

    rates("Supported answers refused", [(n, lambda part, n=n: of(part, n, supported=True)) for n in SIZES])
    kinds = sorted({row["kind"] for row in rows if not row["supported"]} - {"real"})
    rates(
        "Rule-made wrong answers refused", [(k, lambda part, k=k: [r for r in part if r["kind"] == k]) for k in kinds]
    )

    def delivered(sample):
        return np.mean([not row["supported"] for row in sample if not refused("ours")(row)] or [np.nan])

    def f1(sample):
        return f1_score([not row["supported"] for row in sample], list(map(refused("ours"), sample)))

    lines = []
    for label, own in [
        *((n, of(rows, n)) for n in RAGTRUTH),
        ("all three", [r for n in RAGTRUTH for r in of(rows, n)]),
    ]:
        rng, passed = np.random.default_rng(0), sum(not refused("ours")(row) for row in own)
        randomly = np.mean(
            [not own[i]["supported"] for _ in range(200) for i in rng.choice(len(own), passed, replace=False)]
        )
        before = np.mean([not row["supported"] for row in own])
        lines.append(
            [
                label,
                f"{before:.3f}",
                f"{randomly:.3f}",
                figure(own, delivered),
                f"{1 - delivered(own) / before:.0%}",
                figure(own, f1),
            ]
        )
    table("Hallucinated answers among those delivered", ["", "no gate", "random gate", "ours", "cut", "F1"], lines)

    first = {(row["id"], row["group"]): row for row in of(rows, "ragtruth_qa")}
    doubled = of(rows, "ragtruth_qa", "doubled")
    same = mean(doubled, lambda row: refused("ours")(row) == refused("ours")(first[row["id"], row["group"]]))
    print(f"\nVerdicts kept when every source is given twice: {same} of {len(doubled)}")
    unanswerable = of(rows, "squad2", supported=False)
    print(f"squad2's unanswerable questions refused: {mean(unanswerable, refused('ours'))} of {len(unanswerable)}")


def citation_table(rows: list[dict]) -> None:
    weights = [fit_citations([row for row in rows if fold(row) != held_out], True) for held_out in range(FOLDS)]
    lines = []
    for name in ("hotpotqa", "musique", "tydiqa_en", *XQUAD):
        own = [row for row in of(rows, name) if row["cases"] and row["answer"].lower() not in ("yes", "no")]
        for row in own:
            case, evidence = row["cases"][0], Evidence(row["cases"][0].context, row["question"])
            gold = gold_sentences(row, case.context.sentences)
            row["cited"] = gold_sentences(row, evidence.rank(case.text, case.scores, weights[fold(row)]))[0]
            row["bm25"] = ranking(gold, bm25(row))
            row["own"], row["chance"] = ranking(gold, [s.score for s in row["attribution"].sentences]), np.mean(gold)
        cells = [
            mean(own, lambda r: r["cited"]),
            mean(own, lambda r: r["bm25"]["P@1"]),
            f"{np.mean([r['chance'] for r in own]):.2f}",
        ]
        scorer = [f"{np.nanmean([row['own'][metric] for row in own]):.2f}" for metric in ("P@1", "AUROC", "AP")]
        lines.append([name, len(own), *cells, *scorer])
    table(
        "The top citation is gold evidence", ["", "n", "ours", "BM25", "random", "scorer's P@1", "AUROC", "AP"], lines
    )


def exact_tables(options, rows: list[dict]) -> None:
    scorer = ArcJsd(options.model, exact=True)
    exact, fast = (
        attach(load(options.data, "tydiqa_en", 100), scorer, "exact"),
        {r["id"]: r for r in of(rows, "tydiqa_en")},
    )

    def top(row):
        return int(np.argmax([sentence.score for sentence in row["attribution"].sentences]))

    def right(row):
        return gold_sentences(row, row["attribution"].sentences)[top(row)]

    cells = [
        mean(exact, right),
        mean(exact, lambda r: right(fast[r["id"]])),
        mean(exact, lambda r: top(r) == top(fast[r["id"]])),
    ]
    table("Exact and fast, 100 rows of tydiqa_en", ["exact top-1", "fast top-1", "same top sentence"], [cells])
    wrong = attach([dict(r) for r in rows if r["set"] == "tydiqa_en" and r["kind"] != "real"][:50], scorer, "exact")
    twice = attach([{**row, "sources": row["sources"] * 2} for row in exact[:30]], scorer, "exact")
    lines = [
        [label, len(part), mean(part, lambda row: paper_support(row["attribution"]) < PAPER_THRESHOLD)]
        for label, part in (("right answers", exact), ("right answers, sources twice", twice), ("wrong answers", wrong))
    ]
    table("Refused by the paper's gate on exact scores, tydiqa_en", ["", "n", "refused"], lines)


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    rows = with_cases(scored_sets(options.data, SIZES, options.model))
    bound = with_cases([as_bound(row) for row in rows])
    cross_validate(rows, "ours")
    cross_validate(rows, "words", words_only)
    cross_validate(rows, "jsd", jsd_only)
    cross_validate(bound, "api", no_internals)
    judge([row for row in rows if fold(row) == 0], "shipped", shipped("default").heads)
    for task in (*RAGTRUTH, "squad2"):
        judge(of(rows, task), "transfer", fit_heads([row for row in rows if row["set"] != task]))
    gate_tables(rows, bound)
    citation_table(rows)
    exact_tables(options, rows)
