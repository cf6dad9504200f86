"""The gates: from a claim's JSD, entailment and literals to one support between 0 and 1."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ..core.attribution import Attribution, TokenScore
from ..core.entailment import Entailment
from ..core.verdict import Label

GateName = Literal["calibrated", "jsd", "paper"]

FITTED = Path(__file__).parent / "fitted.json"
DEFAULT_THRESHOLD = 0.5  # the fitted gates are shifted so that the threshold set from data falls here
PAPER_THRESHOLD = 0.02  # bits
_SURELY = 0.9  # how likely a contradiction must be, for a claim to be labelled so
_LIKELY_TALK = 0.4  # from here on a sentence passes as talk, and so must not be cited as if it were supported


@dataclass(frozen=True)
class Gate:
    """A logistic function of a few signals.

    `supported` and `unsupported` are the percentiles of answers' supports on the data that it was fitted to.
    `digest` changes whenever its supports may, so a calibration can tell that it was made for another version.
    """

    bias: float
    weights: Mapping[str, float]
    supported: Sequence[float] = ()
    unsupported: Sequence[float] = ()
    digest: str = ""

    def support(self, signals: Mapping[str, float], final: bool = False) -> float:
        """A `final` fault, such as an invented link, leaves no support."""
        logit = self.bias + sum(weight * signals[name] for name, weight in self.weights.items())
        return 0.0 if final else 0.5 + math.tanh(logit / 2) / 2


@cache
def fitted(name: str) -> Gate:
    data = json.loads(FITTED.read_bytes())[name]
    digest = hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:12]
    return Gate(data["bias"], data["weights"], data["supported"], data["unsupported"], digest)


class Novelty(NamedTuple):
    """How far a claim's words stray from the sources'."""

    new_words: float = 0  # the share of them that no source has
    recalled: bool = False  # all are new, and one is a name. A translation would keep the sources' names
    code: bool = False  # whose words are not counted, since boilerplate is all new words


def signals(
    tokens: Sequence[TokenScore], entailment: Entailment | None, novelty: Novelty, unsourced: bool
) -> dict[str, float]:
    """What the fitted gates read. `novelty` says nothing against a greeting. `unsourced` is whether the claim has a
    literal that no source has."""
    if entailment is None:
        return {"jsd": signed_jsd(tokens)}
    if unsourced:  # "Would you like the $499 plan?" states a price, though it only asks
        entailment = entailment._replace(no_claim=-math.inf)
    return {
        "jsd": signed_jsd(tokens),
        "entailment": entailment.margin,
        **{name: value * -math.expm1(entailment.no_claim) for name, value in novelty._asdict().items()},
        "unsourced": unsourced,
    }


def signed_jsd(tokens: Sequence[TokenScore]) -> float:
    """The mean JSD between all sources and none, in bits, counted against a token that the sources made less likely."""
    return float(np.mean([math.copysign(t.jsd, t.logprob - t.prior_logprob) for t in tokens])) / math.log(2)


def makes_no_claim(entailment: Entailment) -> bool:
    return entailment.no_claim > max(math.log(_LIKELY_TALK), *entailment[:3])


def label_of_unsupported(entailment: Entailment | None) -> Label:
    return Label.CONTRADICTED if entailment and entailment.contradicted > math.log(_SURELY) else Label.NOT_STATED


def paper_support(attribution: Attribution) -> float:
    """The ARC-JSD paper's rule: the whole answer's highest sentence score, in bits, here capped at 1."""
    return min(1.0, max(sentence.score for sentence in attribution.sentences) / math.log(2))
