"""What the verifier is trained on: statements with the readings that count as right."""

from typing import NamedTuple

from rag_attrib.core.entailment import Statement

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


# Examples that are trained on together: one alone, or a contrast of one that passes and one that fails.
Unit = tuple[Example, ...]
