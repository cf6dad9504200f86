"""Gather each claim's evidence, and have the literals and the verifier read it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..cite.ranking import Ranker, Ranking
from ..core.attribution import ClaimScores
from ..core.entailment import Entailment, Statement
from ..core.request import Request
from ..gate.evidence import EVIDENCE_TOKENS, passage, select, statement, with_working
from ..gate.literals import LiteralCheck
from ..gate.support import margin
from ..models.verifier.verifier import Verifier
from ..runtime import checkpoint
from ..text.asides import Span
from ..text.claims import Answer
from ..text.sentences import MAX_SEGMENT

_EARLIER_CHARACTERS = 500
_PIECE = re.compile(rf"(?s).{{1,{MAX_SEGMENT}}}(?:\n|\Z)|.{{{MAX_SEGMENT}}}")


class Finding(NamedTuple):
    """What is known of one segment. Spans index its text. Without a verifier, there is only the ranking."""

    ranking: Ranking
    entailment: Entailment | None = None
    wrong_literals: tuple[Span, ...] = ()


class Inquiry:
    """One question's sources, kept with them, so that a draft that grows has only its new claims read."""

    def __init__(self, request: Request, verifier: Verifier | None) -> None:
        self._question, self._context, self._verifier = request.question, request.context, verifier
        self._ranker = Ranker(self._context, request.question) if self._context.sentences else None
        texts = [text for source in request.sources for text in (source.text, source.heading, source.url) if text]
        self._literals = LiteralCheck(texts, request.question)
        self._found: dict[object, Finding] = {}

    @classmethod
    def of(cls, request: Request, verifier: Verifier | None) -> Inquiry:
        inquiry = request.sources.work.get((cls, verifier))
        if inquiry is None or inquiry._question != request.question:
            inquiry = request.sources.work[cls, verifier] = cls(request, verifier)
        return inquiry

    def findings(self, answer: Answer, scored: Sequence[ClaimScores]) -> Iterator[Finding]:
        """One for each of the answer's segments. Without scores, the evidence is chosen on words alone."""
        earlier, end = "", 0
        for number, segment in enumerate(answer.segments):
            checkpoint()
            claim, scores = statement(answer, number, "", self._question), scored[number] if scored else None
            earlier = (earlier + answer.clean[end : segment.start])[-_EARLIER_CHARACTERS:]
            key = claim, earlier, scores and scores.scores
            if key not in self._found:
                self._found[key] = self._examine(claim, scores, earlier, code=segment.kind == "code")
            yield self._found[key]
            # Saying a wrong number again must not make it an earlier result.
            earlier, end = earlier + _without(claim.claim, self._found[key].wrong_literals), segment.end

    def _examine(self, claim: Statement, scores: ClaimScores | None, earlier: str, code: bool) -> Finding:
        ranking = self._rank(claim.claim, scores)
        if self._verifier is None:
            return Finding(ranking)
        evidence = self._evidence(self._verifier, ranking)
        literals = self._literals.check(claim.claim, evidence, earlier, code)
        if len(claim.claim) > MAX_SEGMENT:
            return Finding(ranking, self._weakest_piece(self._verifier, claim, scores), literals.faults)
        evidence = with_working(evidence, literals.derived)
        return Finding(ranking, self._verifier.read(claim._replace(evidence=evidence)), literals.faults)

    def _weakest_piece(self, verifier: Verifier, claim: Statement, scores: ClaimScores | None) -> Entailment:
        """A long code block is read a few lines at a time, each against its own evidence."""
        readings = []
        for piece in _PIECE.finditer(claim.claim):
            evidence = self._evidence(verifier, self._rank(piece[0], scores))
            reading = verifier.read(claim._replace(evidence=evidence, claim=piece[0]))
            faults = tuple((piece.start() + start, piece.start() + end) for start, end in reading.faults)
            readings.append(reading._replace(faults=faults))
        return min(readings, key=margin)

    def _rank(self, text: str, scores: ClaimScores | None) -> Ranking:
        return self._ranker.rank(text, scores) if self._ranker else Ranking([], [], ())

    def _evidence(self, verifier: Verifier, ranking: Ranking) -> str:
        return passage(
            self._context, select(self._context, ranking.cited, ranking.order, verifier.size, EVIDENCE_TOKENS)
        )


def _without(text: str, spans: Sequence[Span]) -> str:
    for start, end in spans:
        text = text[:start] + " " * (end - start) + text[end:]
    return text
