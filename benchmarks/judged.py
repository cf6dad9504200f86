"""What the gate is given for each claim of a row, by the guard's own steps."""

from itertools import groupby
from typing import NamedTuple

from rich.progress import track

from rag_attrib.core.request import Request
from rag_attrib.core.sources import Sources
from rag_attrib.gate.support import Gate, signals
from rag_attrib.guard.claims import asserts_nothing
from rag_attrib.guard.verifying import Inquiry


class Signalled(NamedTuple):
    """A claim. `wrong` is its label: None in a wrong answer where the fault isn't known to lie in it."""

    signals: dict[str, float]
    wrong_literal: bool
    wrong: bool | None


def signalled(rows: list[dict], scorer, verifier) -> list[list[Signalled]]:
    """Each row's claims. Neighbours with the same sources share one reading of them."""
    found = []
    for given, members in groupby(track(rows, rows[0]["set"], transient=True), key=lambda row: row["sources"]):
        sources = Sources(given)
        found += [
            _claims(row, Request.parse(row["question"], row["answer"], sources), scorer, verifier) for row in members
        ]
    return found


def _claims(row: dict, request: Request, scorer, verifier) -> list[Signalled]:
    claims, scored = [], scorer.score(request).claims
    findings = Inquiry.of(request, verifier).findings(request.answer, scored)
    for number, (scores, finding) in enumerate(zip(scored, findings, strict=True)):
        if not asserts_nothing(request.answer, number, finding):
            marked = any(span["start"] < scores.end and scores.start < span["end"] for span in row["unsupported_spans"])
            wrong = False if row["supported"] else marked or len(request.answer.segments) == 1 or None
            found = signals(scores.tokens, finding.entailment, len(claims))
            claims.append(Signalled(found, bool(finding.wrong_literals), wrong))
    return claims


def support(gate: Gate, claims: list[Signalled]) -> float:
    return min((gate.support(claim.signals, claim.wrong_literal) for claim in claims), default=1.0)
