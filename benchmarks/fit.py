"""Fit the shipped gates: python -m benchmarks.fit DATA

Their weights are a logistic regression on claims, and their threshold is set on whole answers. Both use the "fit" part
of the data, which the verifier was not trained on and no figure is reported on.
"""

import json
import math
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from rag_attrib import ArcJsd
from rag_attrib.gate.support import FITTED as FILE
from rag_attrib.gate.support import Gate

from .data import FITTED, load
from .judged import Signalled, signalled, support
from .outputs import CachedScorer, CachedVerifier, arguments

FALSE_REFUSALS = 0.1


def fit_gate(rows: list[dict], claims: list[list[Signalled]], names: list[str]) -> Gate:
    """Shifted so that 0.5 refuses `FALSE_REFUSALS` of the supported answers."""
    known = [claim for own in claims for claim in own if claim.wrong is not None and not claim.wrong_literal]
    model = LogisticRegression().fit([[c.signals[name] for name in names] for c in known], [not c.wrong for c in known])
    gate = Gate(0.0, dict(zip(names, model.coef_[0].round(3).tolist(), strict=True)))

    def percentiles(label: bool, shares) -> list[float]:
        supports = [support(gate, own) for row, own in zip(rows, claims, strict=True) if row["supported"] is label]
        return [float(f"{value:.5g}") for value in np.quantile(supports, shares)]

    (edge,) = percentiles(True, [FALSE_REFUSALS])
    gate, shares = replace(gate, bias=round(math.log(1 / edge - 1), 3)), np.linspace(0, 1, 101)
    return replace(gate, supported=percentiles(True, shares), unsupported=percentiles(False, shares))


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    rows = [row for name, size in FITTED.items() for row in load(options.data, name, size, "fit")]
    scorer, verifier, gates = CachedScorer(ArcJsd(options.model)), CachedVerifier(), {}
    for name, own, names in (("calibrated", verifier, ["entailment", "jsd"]), ("jsd", None, ["jsd"])):
        gate = fit_gate(rows, signalled(rows, scorer, own), names)
        gates[name] = {"adapter": own and own.digest, **{k: v for k, v in vars(gate).items() if k != "digest"}}
        print(name, gate.bias, gate.weights)
    FILE.write_text("{\n" + ",\n".join(f'  "{name}": {json.dumps(gate)}' for name, gate in gates.items()) + "\n}\n")
