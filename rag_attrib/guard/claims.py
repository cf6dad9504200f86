"""From an attribution to judged claims: support, citations, and what is wrong with the rest."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from itertools import compress

from ..core.attribution import Attribution
from ..core.entailment import Verifier
from ..core.request import Request
from ..core.verdict import Claim, Fault, Label, Status, Verdict
from ..errors import ScoringError
from ..gate.faults import whole_words
from ..gate.support import GateName, fitted, label_of_unsupported, makes_no_claim, paper_support
from ..text.claims import Answer
from ..text.outline import asks, introduces
from .verifying import Finding, Inquiry

_FIGURE_OR_LINK = re.compile(r"\d|\w[.@]\w\w")


@dataclass(frozen=True)
class ClaimGate:
    gate: GateName
    threshold: float
    verifier: Verifier | None

    def claims(self, request: Request, attribution: Attribution | None) -> list[Claim | None]:
        """One for each segment of the answer, or None where it asserts nothing. Without scores, none is supported."""
        spans = [request.answer.original(start, end) for start, end, _ in request.answer.segments]
        if attribution and [(scores.start, scores.end) for scores in attribution.claims] != spans:
            raise ScoringError("The scorer did not score every claim.")
        inquiry = Inquiry.of(request, self.verifier)
        findings = inquiry.findings(request.answer, attribution.claims if attribution else ())
        claims: list[Claim | None] = []
        for number, finding in enumerate(findings):
            if asserts_nothing(request.answer, number, finding) and not request.unanswered:
                claims.append(None)
            else:
                support = self._support(finding, attribution, number) if attribution else None
                claims.append(self._claim(request, number, finding, support))
        return claims

    def _support(self, finding: Finding, attribution: Attribution, number: int) -> float:
        if self.gate == "paper":
            return paper_support(attribution)
        support = fitted(self.gate).support(finding.signals(attribution.claims[number]), finding.final)
        if not math.isfinite(support):
            raise ScoringError("A claim's support is not a number.")
        return support

    def _claim(self, request: Request, number: int, finding: Finding, support: float | None) -> Claim:
        answer, draft, citations = request.answer, request.draft, finding.ranking.revised(finding.needs).citations
        start, end = answer.original(*answer.segments[number][:2])
        if support is not None and support >= self.threshold and not finding.final:
            return Claim(start, end, draft[start:end], support, True, citations, label=Label.SUPPORTED)
        faults = _faults(request, number, finding)
        nearest, label = next(iter(citations), None), label_of_unsupported(finding.entailment if citations else None)
        claim = Claim(start, end, draft[start:end], support or 0.0, False, (), faults, nearest, label=label)
        return replace(claim, decided_by="literals") if finding.final else claim


def summed_up(blank: Verdict, request: Request, attribution: Attribution | None, judged: list[Claim | None]) -> Verdict:
    """The verdict before the policy has a say."""
    claims = tuple(claim for claim in judged if claim)
    if not claims:
        return replace(blank, status=Status.NO_CLAIMS, support=1.0)
    if not request.checkable:
        reason = "The answer makes claims, and there are no sources to check them against."
        return replace(blank, status=Status.NO_SOURCES, claims=claims, reason=reason)
    failed = sum(not claim.supported for claim in claims)
    if attribution:  # which small talk lacks, though a judge may find a claim in it
        attribution = replace(attribution, claims=tuple(compress(attribution.claims, judged)))
    return replace(
        blank,
        status=Status.UNGROUNDED if failed else Status.GROUNDED,
        support=min(claim.support for claim in claims),
        claims=claims,
        reason=f"The sources don't support {failed} of {len(claims)} claims." if failed else None,
        attribution=attribution,
    )


def _faults(request: Request, number: int, finding: Finding) -> tuple[Fault, ...]:
    """The wrong literals, or else the words that the verifier doubts, as spans of the draft."""
    answer, doubted = request.answer, finding.entailment.faults if finding.entailment else ()
    spans, offset = finding.wrong_literals or whole_words(answer.text(number), doubted), answer.segments[number].start
    places = [answer.original(offset + left, offset + right) for left, right in spans]
    return tuple(Fault(left, right, request.draft[left:right]) for left, right in places)


def asserts_nothing(answer: Answer, number: int, finding: Finding) -> bool:
    """The verifier decides. A gate that has none goes by form: a question, or a title or lead-in with more after it,
    unless it holds a figure or a link.
    """
    if finding.entailment:
        return makes_no_claim(finding.entailment) and not finding.wrong_literals
    segment = answer.segments[number]
    opens = segment.kind in ("heading", "header") or introduces(answer.clean, segment)
    frames = asks(answer.text(number)) or (opens and number + 1 < len(answer.segments))
    return frames and not _FIGURE_OR_LINK.search(answer.text(number))
