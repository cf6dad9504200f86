"""From an attribution to judged claims: support, citations, and what is wrong with the rest."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..cite.ranking import Evidence
from ..core.attribution import Attribution
from ..core.context import Context
from ..core.verdict import Claim
from ..errors import ScoringError
from ..gate.calibration import Calibration
from ..gate.case import Case
from ..gate.faults import find_faults
from ..gate.heads import support
from ..text.claims import Answer

PAPER_THRESHOLD = 0.02  # bits


def paper_support(attribution: Attribution) -> float:
    """The ARC-JSD paper's rule: the whole answer's highest sentence score, in bits, here capped at 1."""
    return min(1.0, max(sentence.score for sentence in attribution.sentences) / math.log(2))


def cases(question: str, answer: Answer, context: Context, attribution: Attribution) -> list[Case]:
    if [(c.start, c.end) for c in attribution.claims] != [answer.original(c.start, c.end) for c in answer.claims]:
        raise ScoringError("The scorer did not score every claim.")
    return [
        Case(question, answer, span, scores, context)
        for span, scores in zip(answer.claims, attribution.claims, strict=True)
    ]


def judge_claims(
    draft: str, found: list[Case], calibration: Calibration, threshold: float, override: float | None = None
) -> Iterator[Claim]:
    """`override` is a support to give every claim, in place of the calibration's."""
    evidence = Evidence(found[0].context, found[0].question)
    for case in found:
        start, end = case.scores.start, case.scores.end
        value = support(calibration.heads, case) if override is None else override
        if not math.isfinite(value):
            raise ScoringError("A claim's support is not a number.")
        ranked = evidence.rank(case.text, case.scores, calibration.citation_weights)
        if value >= threshold:
            yield Claim(start, end, draft[start:end], value, True, tuple(ranked))
        else:
            yield Claim(
                start, end, draft[start:end], value, False, (), find_faults(draft, case, calibration.heads), ranked[0]
            )
