"""What the verifier is trained on: statements with the readings that count as right."""

from typing import NamedTuple

from rag_attrib.core.entailment import Statement
from rag_attrib.gate.evidence import Excerpt, with_working
from rag_attrib.gate.literals import LiteralCheck

# Positions in `Entailment`. Where a label doesn't tell two readings apart, either is right.
SUPPORTED, NOT_STATED, CONTRADICTED, NO_CLAIM = (0,), (1,), (2,), (3,)
PASSES, FAILS = SUPPORTED + NO_CLAIM, NOT_STATED + CONTRADICTED


class Example(NamedTuple):
    """`faults` are the wrong spans of the claim, where they are known."""

    statement: Statement
    readings: tuple[int, ...]
    faults: tuple[tuple[int, int], ...] = ()

    @property
    def passes(self) -> bool:
        return self.readings[0] in PASSES


def worked(example: Example) -> Example:
    """With the sums that the guard would add to the evidence."""
    said = example.statement
    found = LiteralCheck([said.evidence], said.question).check(said.claim, said.evidence, said.previous)
    return example._replace(statement=said._replace(evidence=with_working(Excerpt(said.evidence), found).text))


# Examples that are trained on together: one alone, or a contrast of one that passes and one that fails.
Unit = tuple[Example, ...]
