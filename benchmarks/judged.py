"""What the gate is given for each claim of a row, by the guard's own steps."""

import sys
from itertools import groupby
from typing import NamedTuple

from rich.progress import track

from rag_attrib.core.attribution import ClaimScores
from rag_attrib.core.entailment import Entailment
from rag_attrib.core.request import Request
from rag_attrib.core.sources import Sources
from rag_attrib.gate.support import Gate
from rag_attrib.guard.claims import asserts_nothing
from rag_attrib.guard.verifying import Finding, Inquiry


class Signalled(NamedTuple):
    """A claim. `wrong` is its label: None in a wrong answer where the fault isn't known to lie in it."""

    signals: dict[str, float]
    final: bool
    wrong: bool | None
    entailment: Entailment | None


def signalled(rows: list[dict], scorer, verifier) -> list[list[Signalled]]:
    """Each row's claims. Neighbours with the same sources share one reading of them."""
    found = []
    for given, members in groupby(
        track(rows, rows[0]["set"], transient=True, disable=not sys.stdout.isatty()), key=lambda row: row["sources"]
    ):
        sources = Sources(given)
        found += [
            _claims(row, Request.parse(row["question"], row["answer"], sources), scorer, verifier) for row in members
        ]
    return found


def examined(request: Request, scorer, verifier) -> list[tuple[ClaimScores, Finding]]:
    """For each segment of the answer."""
    scored = scorer.score(request).claims
    return list(zip(scored, Inquiry.of(request, verifier).findings(request.answer, scored), strict=True))


def _claims(row: dict, request: Request, scorer, verifier) -> list[Signalled]:
    claims = []
    for number, (scores, finding) in enumerate(examined(request, scorer, verifier)):
        if not asserts_nothing(request.answer, number, finding):
            marked = any(span["start"] < scores.end and scores.start < span["end"] for span in row["unsupported_spans"])
            wrong = False if row["supported"] else marked or len(request.answer.segments) == 1 or None
            claims.append(Signalled(finding.signals(scores), finding.final, wrong, finding.entailment))
    return claims


def support(gate: Gate, claims: list[Signalled]) -> float:
    return min((gate.support(claim.signals, claim.final) for claim in claims), default=1.0)
