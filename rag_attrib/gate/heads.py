"""The gate: a linear head for the whole claim, and one for each kind of word that flips a claim on its own."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import SetupError
from ..text.words import Word
from .case import Case
from .features import Features, claim_features, dropped_negation, word_features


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
    logits = [(w, heads[w.kind].logit(word_features(case, at))) for at, w in enumerate(case.words) if w.kind in heads]
    if "dropped_negation" in heads:
        logits += [(word, heads["dropped_negation"].bias) for word in dropped_negation(case)]
    return logits


def support(heads: Heads, case: Case) -> float:
    """From 0 to 1. A claim is as weak as its weakest head says."""
    logits = [heads["claim"].logit(claim_features(case)), *(logit for _, logit in word_logits(heads, case))]
    return 0.5 + math.tanh(np.min(logits) / 2) / 2
