"""Which of a claim's literals do the sources bear out?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Findings(NamedTuple):
    faults: tuple[tuple[int, int], ...] = ()
    asked: tuple[tuple[int, int], ...] = ()
    derived: tuple[str, ...] = ()


class LiteralCheck:
    def __init__(self, sources: Sequence[str], question: str) -> None:
        self._sources, self._question = sources, question

    def check(self, claim: str, evidence: str, earlier: str = "", code: bool = False) -> Findings:
        return Findings()
