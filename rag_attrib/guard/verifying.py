"""Gather each claim's evidence, and have the literals and the verifier read it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from ..cite.ranking import Ranker, Ranking
from ..core.attribution import ClaimScores
from ..core.context import Context
from ..core.entailment import Entailment, Statement
from ..core.request import Request
from ..core.verdict import Citation
from ..gate.evidence import EVIDENCE_TOKENS, passage, select, statement, with_working
from ..gate.literals import LiteralCheck
from ..gate.support import margin
from ..models.verifier.verifier import Verifier
from ..runtime import checkpoint
from ..text.claims import Answer
from ..text.segments import MAX_SEGMENT, Span
from ..text.verbatim import inside_fence

_EARLIER_CHARACTERS = 500
_KEPT_QUESTIONS, _KEPT_FINDINGS = 32, 2048  # for sources that are prepared once and used for long
_RIVALS = 4
_TELLING_SHARE = 0.35  # of a claim's words, for sentences to be cited on their strength
_CLEARLY_BETTER, _ENOUGH = 1.0, 1.5  # in log-odds
_PIECE = re.compile(rf"(?s).{{1,{MAX_SEGMENT}}}(?:\n|\Z)|.{{{MAX_SEGMENT}}}")


class Finding(NamedTuple):
    """What is known of one segment. Spans index its text. Without a verifier, there is only the ranking."""

    ranking: Ranking
    entailment: Entailment | None = None
    wrong_literals: tuple[Span, ...] = ()


class Inquiry:
    """One question's sources, kept with them, so that a draft that grows has only its new claims read."""

    def __init__(self, context: Context, texts: list[str], question: str, verifier: Verifier | None) -> None:
        self._question, self._context, self._verifier = question, context, verifier
        self._ranker = Ranker(context, question) if context.sentences else None
        self._literals = LiteralCheck(texts, question)
        self._known = lru_cache(_KEPT_FINDINGS)(self._examine)
        self._known_alone = lru_cache(_KEPT_FINDINGS)(self._alone)

    @classmethod
    def of(cls, request: Request, verifier: Verifier | None) -> Inquiry:
        work = request.sources.work
        if cls not in work:
            texts = [text for source in request.sources for text in (source.text, source.heading, source.url) if text]
            work[cls] = lru_cache(_KEPT_QUESTIONS)(partial(cls, request.context, texts))
        return work[cls](request.question, verifier)

    def findings(self, answer: Answer, scored: Sequence[ClaimScores]) -> Iterator[Finding]:
        """One for each of the answer's segments. Without scores, the evidence is chosen on words alone."""
        earlier, end = "", 0
        for number, segment in enumerate(answer.segments):
            checkpoint()
            claim, scores = statement(answer, number, "", self._question), scored[number] if scored else None
            earlier = (earlier + answer.clean[end : segment.start])[-_EARLIER_CHARACTERS:]
            yield (finding := self._known(claim, scores, earlier, segment.kind == "code"))
            # Saying a wrong number again must not make it an earlier result.
            earlier, end = earlier + _without(claim.claim, finding.wrong_literals), segment.end

    def _examine(self, claim: Statement, scores: ClaimScores | None, earlier: str, code: bool) -> Finding:
        ranking = self._rank(claim.claim, scores)
        if self._verifier is None:
            return Finding(ranking)
        evidence = self._evidence(self._verifier, ranking)
        literals = self._literals.check(claim.claim, evidence, earlier, code)
        if code:
            return Finding(ranking, self._weakest_piece(self._verifier, claim, scores), literals.faults)
        evidence = with_working(evidence, literals)
        return Finding(ranking, self._verifier.read(claim._replace(evidence=evidence)), literals.faults)

    def citations(self, answer: Answer, number: int, ranking: Ranking) -> tuple[Citation, ...]:
        """Of a supported claim. Words can't find what a paraphrase rests on, so the verifier tries the best few."""
        if self._verifier is None or ranking.shared >= _TELLING_SHARE or len(answer.text(number)) > MAX_SEGMENT:
            return ranking.citations
        claim, first = statement(answer, number, "", self._question), ranking.order[0]
        margins: dict[int, float] = {}
        for index in ranking.order[:_RIVALS]:
            margins[index] = self._known_alone(claim, index)
            if margins[index] >= _ENOUGH:
                break
        best = max(margins, key=margins.__getitem__)
        if margins[best] < margins[first] + _CLEARLY_BETTER:
            return ranking.citations
        return ranking._replace(cited=[best, *(at for at in ranking.cited if at not in (best, first))]).citations

    def _alone(self, claim: Statement, index: int) -> float:
        assert self._verifier
        evidence = passage(self._context, select(self._context, [index], [], self._verifier.size, 0))
        return margin(self._verifier.read(claim._replace(evidence=evidence)))

    def _weakest_piece(self, verifier: Verifier, claim: Statement, scores: ClaimScores | None) -> Entailment:
        """A code block is read a few lines at a time, each against its own evidence. Its fence is left out, since the
        name of its language would pass for an invented word."""
        readings = []
        for piece in _PIECE.finditer(claim.claim, *inside_fence(claim.claim)):
            evidence = self._evidence(verifier, self._rank(piece[0], scores))
            reading = verifier.read(claim._replace(evidence=evidence, claim=piece[0]))
            faults = tuple((piece.start() + start, piece.start() + end) for start, end in reading.faults)
            readings.append(reading._replace(faults=faults))
        return min(readings, key=margin)

    def _rank(self, text: str, scores: ClaimScores | None) -> Ranking:
        return self._ranker.rank(text, scores) if self._ranker else Ranking({}, [])

    def _evidence(self, verifier: Verifier, ranking: Ranking) -> str:
        return passage(
            self._context, select(self._context, ranking.cited, ranking.order, verifier.size, EVIDENCE_TOKENS)
        )


def _without(text: str, spans: Sequence[Span]) -> str:
    for start, end in spans:
        text = text[:start] + " " * (end - start) + text[end:]
    return text
