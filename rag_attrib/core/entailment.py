"""What the verifier is asked about a claim, and what it answers."""

from __future__ import annotations

from typing import NamedTuple


class Statement(NamedTuple):
    """A claim with what it takes to understand it. Only `evidence` can support it.

    `previous` is the answer's sentence before the claim, and `lead` the lead-in or table header that it completes.
    """

    evidence: str
    question: str
    previous: str
    lead: str
    claim: str


class Entailment(NamedTuple):
    """Log-probabilities of the four readings of a statement, and the spans of its claim that look wrong."""

    supported: float
    not_stated: float
    contradicted: float
    no_claim: float
    faults: tuple[tuple[int, int], ...] = ()
