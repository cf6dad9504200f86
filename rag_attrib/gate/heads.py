"""The gate: linear heads for the whole claim, for its clauses, and for each kind of word that can flip it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import SetupError
from ..text.words import Word
from .case import Case
from .contradictions import contradicted
from .features import Features, claim_features, head_of, word_features


@dataclass(frozen=True)
class Head:
    """Gives a logit of support: 0 at the default threshold."""

    bias: float
    weights: Mapping[str, float] = field(default_factory=dict)
    probes: Mapping[str, np.ndarray] = field(default_factory=dict, compare=False)

    def logit(self, features: Features) -> float:
        try:
            total = self.bias + sum(weight * features.values[name] for name, weight in self.weights.items())
            return float(total + sum(probe @ features.internals[name] for name, probe in self.probes.items()))
        except (KeyError, ValueError) as error:
            raise SetupError(
                f"The calibration doesn't fit this scorer's outputs ({error}). Calibrate again."
            ) from error

    def to_dict(self) -> dict[str, Any]:
        return {
            "bias": self.bias,
            "weights": dict(self.weights),
            "probes": {n: p.tolist() for n, p in self.probes.items()},
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Head:
        weights = {name: float(weight) for name, weight in data["weights"].items()}
        return cls(float(data["bias"]), weights, {n: np.array(p, dtype=float) for n, p in data["probes"].items()})


Heads = Mapping[str, Head]


def word_logits(heads: Heads, case: Case) -> list[tuple[Word, float]]:
    named = ((at, word, head_of(case, word)) for at, word in enumerate(case.words))
    logits = [(word, heads[name].logit(word_features(case, at))) for at, word, name in named if name in heads]
    if "contradiction" in heads:
        logits += [(word, heads["contradiction"].bias) for word in contradicted(case)]
    return logits


def support(heads: Heads, case: Case) -> float:
    """From 0 to 1. A claim is as weak as its weakest head says."""
    logits = [heads["claim"].logit(claim_features(case)), *(logit for _, logit in word_logits(heads, case))]
    if "clause" in heads:
        logits += [heads["clause"].logit(claim_features(clause)) for clause in case.clauses]
    return 0.5 + math.tanh(np.min(logits) / 2) / 2
