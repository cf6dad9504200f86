"""Fit the shipped gates: python -m benchmarks.fit DATA

It uses the "fit" part of the data, which the verifier was not trained on and no figure is reported on. The threshold
is set on whole answers, since a long one has many chances to fail.
"""

import json
import math
from dataclasses import replace

import numpy as np

from rag_attrib import ArcJsd
from rag_attrib.gate.support import FITTED as FILE
from rag_attrib.gate.support import Gate
from rag_attrib.models.verifier.bases import LARGE, SMALL

from .data import FITTED, OWN, load
from .judged import Signalled, signalled, support
from .outputs import CachedScorer, arguments, cached_verifier, digest

FALSE_REFUSALS = 0.08  # to stay under a tenth on other answers, since these are few
# New words must outweigh a verifier that is undecided on a fact from memory, and an unsourced literal one that leans
# towards an invented command. There are too few of either among these answers to fit that. On 4,478 training claims,
# each read before it was learned, an unsourced number was worth only 1.2, but at 2 invented ones got through.
# Code has no share of new words, so without a weight of its own it would meet a lower bar than prose.
WEIGHTS = {
    "calibrated": {"entailment": 1.0, "jsd": 1.0, "new_words": -2.5, "recalled": -1.5, "code": -1.0, "unsourced": -3.0},
    "jsd": {"jsd": 10.0},
}
Labelled = list[tuple[bool, list[Signalled]]]


def supports(gate: Gate, answers: Labelled, supported: bool) -> np.ndarray:
    return np.array([support(gate, claims) for label, claims in answers if label is supported])


def shifted(weights: dict[str, float], answers: Labelled) -> Gate:
    """So that 0.5 refuses `FALSE_REFUSALS` of the right answers."""
    edge = np.quantile(supports(Gate(0.0, weights), answers, True), FALSE_REFUSALS)
    return Gate(round(math.log(1 / edge - 1), 3), weights)


def fit_gate(weights: dict[str, float], sets: list[Labelled], real: Labelled) -> Gate:
    """With the threshold of the `real` answers, and the percentiles that older calibrations are mapped onto."""
    gate = shifted(weights, real)
    pooled, shares = [answer for answers in sets for answer in answers], np.linspace(0, 1, 101)
    right, wrong = ([float(f"{v:.5g}") for v in np.quantile(supports(gate, pooled, s), shares)] for s in (True, False))
    return replace(gate, supported=right, unsupported=wrong)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--gates", nargs="+", default=["calibrated"], choices=WEIGHTS)
    options = parser.parse_args()
    sets = [load(options.data, name, size, "fit") for name, size in FITTED.items()]
    scorer, gates = CachedScorer(ArcJsd(options.model)), json.loads(FILE.read_bytes())
    for name in options.gates:
        verifier = cached_verifier() if name == "calibrated" else None
        labelled = [list(zip([r["supported"] for r in s], signalled(s, scorer, verifier), strict=True)) for s in sets]
        real = [answer for of, answers in zip(FITTED, labelled, strict=True) for answer in answers if of not in OWN]
        gate = fit_gate(WEIGHTS[name], labelled, real)
        adapters = [digest(base.adapter) for base in (SMALL, LARGE) if verifier]
        gates[name] = {"adapters": adapters, **{k: v for k, v in vars(gate).items() if k != "digest"}}
        print(name, gate.bias, gate.weights)
    FILE.write_text("{\n" + ",\n".join(f'  "{name}": {json.dumps(gate)}' for name, gate in gates.items()) + "\n}\n")
