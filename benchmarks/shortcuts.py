"""What the default's shortcuts change, against `exact=True` and against float32: python -m benchmarks.shortcuts DATA"""

import numpy as np
from sklearn.metrics import roc_auc_score

from rag_attrib import ArcJsd
from rag_attrib.gate.support import DEFAULT_THRESHOLD, fitted

from .citations import cited, f1
from .data import load, request
from .judged import signalled, support
from .metrics import table
from .outputs import CachedScorer, arguments, cached_verifier


def against_exact(rows: list[dict], scorers: dict) -> None:
    def tops(scorer) -> np.ndarray:
        return np.array([np.argmax([s.score for s in scorer.attribute(**request(row)).sentences]) for row in rows])

    exact = tops(scorers.pop("exact"))
    lines = [[name, f"{np.sum(tops(scorer) == exact)} of {len(rows)}"] for name, scorer in scorers.items()]
    table("The top sentence is the exact method's, on tydiqa_en", ["", "rows"], lines)


def against_float32(sets: dict[str, list[dict]], scorers: dict) -> None:
    lines = []
    for name, rows in sets.items():
        labels, passed = [row["supported"] for row in rows], []
        for label, int8 in (("as shipped", True), ("float32", False)):
            models = scorers[label], cached_verifier(int8)
            found = signalled(rows, *models)
            supports = np.array([support(fitted("calibrated"), claims) for claims in found])
            claims = [c for row in rows if row["supported"] and "claims" in row for c in cited(row, *models)]
            passed.append(supports >= DEFAULT_THRESHOLD)
            figures = f"{roc_auc_score(labels, supports):.3f}", f"{f1('ours', claims):.3f}" if claims else ""
            lines.append([name, len(rows), label, *figures, np.sum(passed[-1] == passed[0])])
    table("Precision", ["", "n", "", "AUROC", "citation F1", "same verdicts"], lines)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=24)
    options = parser.parse_args()
    setups = {"as shipped": {}, "float32": {"dtype": "float32"}, "exact": {"dtype": "float32", "exact": True}}
    known = {label: CachedScorer(ArcJsd(options.model, **own), label) for label, own in setups.items()}
    against_exact(load(options.data, "tydiqa_en", options.rows), dict(known))
    against_float32({name: load(options.data, name, options.rows) for name in ("documents", "chat_other")}, known)
