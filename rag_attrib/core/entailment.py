"""What the verifier is asked about a claim, and what it answers."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np


class Statement(NamedTuple):
    """A claim with what it takes to understand it. Only `evidence` can support it.

    The last line of `question` is the turn that is answered, and any others came before it.
    `previous` is the answer's sentence before the claim, and `lead` the lead-in or table header that it completes.
    `sentences` are the spans of `evidence` that can be cited.
    """

    evidence: str
    question: str
    previous: str
    lead: str
    claim: str
    sentences: tuple[tuple[int, int], ...] = ()


class Entailment(NamedTuple):
    """Log-probabilities of the four readings of a statement, and the spans of its claim that look wrong.

    `needs` is empty, or has the log-odds that the claim needs each of the statement's `sentences`.
    """

    supported: float
    not_stated: float
    contradicted: float
    no_claim: float = -math.inf
    faults: tuple[tuple[int, int], ...] = ()
    needs: tuple[float, ...] = ()

    @property
    def margin(self) -> float:
        """The log-odds that nothing is wrong with the sentence."""
        return float(np.logaddexp(self.supported, self.no_claim) - np.logaddexp(self.not_stated, self.contradicted))

    def normalised(self) -> Entailment:
        """With probabilities that sum to 1, so that logits will do."""
        values = np.array(self[:4], dtype=float)
        return Entailment._make([*(values - np.logaddexp.reduce(values)).tolist(), tuple(self.faults), self.needs])


@runtime_checkable
class Verifier(Protocol):
    """Anything that can read a claim against its evidence."""

    def read(self, statement: Statement) -> Entailment: ...
