"""Fit the shipped gates: python -m benchmarks.fit DATA

It uses the "fit" part of the data, which the verifier was not trained on and no figure is reported on. The threshold
is set on whole answers, since a long one has many chances to fail.
"""

import json
import math
from dataclasses import replace

import numpy as np

from rag_attrib import ArcJsd
from rag_attrib.gate.support import DEFAULT_THRESHOLD, Gate
from rag_attrib.gate.support import FITTED as FILE

from .data import FITTED, load
from .judged import Signalled, signalled, support
from .outputs import CachedScorer, CachedVerifier, arguments

FALSE_REFUSALS = 0.12
# The development answers are too easy to tell its values apart, so it was chosen on every other group of the chat sets.
PLACE = 0.5
CANDIDATES = {
    "calibrated": [{"entailment": 1.0, "jsd": weight, "place": PLACE} for weight in (0.5, 1.0, 2.0)],
    "jsd": [{"jsd": 10.0}],
}
Labelled = list[tuple[bool, list[Signalled]]]


def supports(gate: Gate, answers: Labelled, supported: bool) -> np.ndarray:
    return np.array([support(gate, claims) for label, claims in answers if label is supported])


def shifted(weights: dict[str, float], sets: list[Labelled]) -> Gate:
    """So that 0.5 refuses `FALSE_REFUSALS` of the supported answers in the hardest set."""
    edge = min(np.quantile(supports(Gate(0.0, weights), answers, True), FALSE_REFUSALS) for answers in sets)
    return Gate(round(math.log(1 / edge - 1), 3), weights)


def fit_gate(candidates: list[dict[str, float]], sets: list[Labelled]) -> Gate:
    """The candidate that refuses most wrong answers, with the percentiles that older calibrations are mapped onto."""
    gate = max(
        (shifted(weights, sets) for weights in candidates),
        key=lambda gate: sum(np.mean(supports(gate, answers, False) < DEFAULT_THRESHOLD) for answers in sets),
    )
    pooled, shares = [answer for answers in sets for answer in answers], np.linspace(0, 1, 101)
    right, wrong = ([float(f"{v:.5g}") for v in np.quantile(supports(gate, pooled, s), shares)] for s in (True, False))
    return replace(gate, supported=right, unsupported=wrong)


if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    sets = [load(options.data, name, size, "fit") for name, size in FITTED.items()]
    scorer, gates = CachedScorer(ArcJsd(options.model)), {}
    for name, verifier in (("calibrated", CachedVerifier()), ("jsd", None)):
        labelled = [list(zip([r["supported"] for r in s], signalled(s, scorer, verifier), strict=True)) for s in sets]
        gate = fit_gate(CANDIDATES[name], labelled)
        gates[name] = {
            "adapter": verifier and verifier.digest,
            **{k: v for k, v in vars(gate).items() if k != "digest"},
        }
        print(name, gate.bias, gate.weights)
    FILE.write_text("{\n" + ",\n".join(f'  "{name}": {json.dumps(gate)}' for name, gate in gates.items()) + "\n}\n")
