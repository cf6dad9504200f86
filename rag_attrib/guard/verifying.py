"""Gather each claim's evidence, and have the literals and the verifier read it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from ..cite.ranking import Ranker, Ranking
from ..core.attribution import ClaimScores
from ..core.context import Context
from ..core.entailment import Entailment, Statement, Verifier
from ..core.request import Request
from ..gate.evidence import MOST_TOKENS, Excerpt, excerpt, read_spans, select, statement, with_working, without_links
from ..gate.literals import LiteralCheck
from ..gate.support import Novelty, signals
from ..models.verifier.verifier import TwoModelVerifier
from ..runtime import checkpoint
from ..text.claims import Answer
from ..text.segments import Span
from ..text.words import content_keys, content_words

_EARLIER_CHARACTERS = 500
_KEPT_QUESTIONS, _KEPT_FINDINGS = 32, 2048  # for sources that are prepared once and used for long
_FEW_WORDS, _SMALL_SHARE = 2, 0.35  # a sentence with no more of its words in its evidence may be talk
_GLANCE_TOKENS, _SURELY_TALK = 32, math.log(0.8)


class Finding(NamedTuple):
    """What is known of one segment. Spans index its text. Without a verifier, there is only the ranking."""

    ranking: Ranking
    entailment: Entailment | None = None
    wrong_literals: tuple[Span, ...] = ()
    final: bool = False  # whether one of those is an address
    novelty: Novelty = Novelty()
    needs: Mapping[int, float] = {}  # the verifier's log-odds for the sentences that it read

    def signals(self, scores: ClaimScores) -> dict[str, float]:
        return signals(scores.tokens, self.entailment, self.novelty, bool(self.wrong_literals))


class Inquiry:
    """One question's sources, kept with them, so that a draft that grows has only its new claims read."""

    def __init__(self, context: Context, texts: Sequence[str], question: str, verifier: Verifier | None) -> None:
        self._question, self._context, self._verifier = question, context, verifier
        self._ranker = Ranker(context, question) if context.sentences else None
        self._literals = LiteralCheck(texts, question)
        self._quick = verifier.small if isinstance(verifier, TwoModelVerifier) and self._ranker else None
        self._loose = lru_cache(_KEPT_FINDINGS)(self._ranked_if_loose)
        self._talk = lru_cache(_KEPT_FINDINGS)(self._glance)
        self._known = lru_cache(_KEPT_FINDINGS)(self._examine)

    @classmethod
    def of(cls, request: Request, verifier: Verifier | None) -> Inquiry:
        work = request.sources.work
        if cls not in work:
            work[cls] = lru_cache(_KEPT_QUESTIONS)(partial(cls, request.context, request.sources.searchable))
        return work[cls](request.question, verifier)

    def findings(self, answer: Answer, scored: Sequence[ClaimScores]) -> Iterator[Finding]:
        """One for each of the answer's segments. Without scores, the evidence is chosen on words alone."""
        earlier, said, end = "", "", 0
        for number, segment in enumerate(answer.segments):
            checkpoint()
            claim, scores = statement(answer, number, "", self._question), scored[number] if scored else None
            earlier = (earlier + answer.clean[end : segment.start])[-_EARLIER_CHARACTERS:]
            claim = claim._replace(previous=claim.previous and said)
            yield (finding := self._known(claim, scores, earlier, segment.kind == "code"))
            # Saying a wrong number again must not make it an earlier result, to the literals or to the verifier.
            said = _without(claim.claim, finding.wrong_literals)
            earlier, end = earlier + said, segment.end

    def only_talk(self, answer: Answer) -> bool:
        """Whether it is plain without any scores that no segment makes a claim."""
        if self._quick is None or any(segment.kind == "code" for segment in answer.segments):
            return False
        claims = [statement(answer, number, "", self._question) for number in range(len(answer.segments))]
        return all(map(self._loose, claims)) and all(map(self._talk, claims))

    def _ranked_if_loose(self, claim: Statement) -> Ranking | None:
        checkpoint()
        ranking = self._rank(claim, None, False)
        return ranking if ranking.shared <= max(_FEW_WORDS, _SMALL_SHARE * len(content_keys(claim.claim))) else None

    def _glance(self, claim: Statement) -> Finding | None:
        """For a greeting and the like. It has few of any sentence's words, so a little evidence is as good as much."""
        if self._quick is None or (ranking := self._loose(claim)) is None:
            return None
        evidence = excerpt(self._context, select(self._context, ranking.cited[:1], ranking.needs, _GLANCE_TOKENS)).text
        if self._literals.check(claim.claim, evidence, "", False).faults:
            return None
        reading = self._quick.read(claim._replace(evidence=evidence))
        return Finding(ranking, reading) if reading.no_claim >= _SURELY_TALK else None

    def _examine(self, claim: Statement, scores: ClaimScores | None, earlier: str, code: bool) -> Finding:
        if not code and (talk := self._talk(claim)):
            return talk
        ranking = self._rank(claim, scores, code)
        if self._verifier is None:
            return Finding(ranking)
        evidence = self._excerpt(ranking, claim)
        literals = self._literals.check(claim.claim, evidence.text, earlier, code)
        if code:
            (reading, needs), novelty = self._weakest_piece(self._verifier, claim, scores), Novelty(code=True)
        else:
            evidence = with_working(evidence, literals)
            reading = self._verifier.read(evidence.beside(claim))
            needs, novelty = evidence.needs(reading), self._novelty(claim.claim)
        return Finding(ranking, reading, literals.faults, literals.final, novelty, needs)

    def _novelty(self, claim: str) -> Novelty:
        words = content_words(without_links(claim))  # which the literal check has matched
        own = {word.key for word in words}
        new = own - self._context.vocabulary
        return Novelty(len(new) / (len(own) + 1), new == own and any(word.kind == "name" for word in words))

    def _weakest_piece(
        self, verifier: Verifier, claim: Statement, scores: ClaimScores | None
    ) -> tuple[Entailment, dict[int, float]]:
        """And how much any piece needs each sentence."""
        readings, needs = [], dict[int, float]()
        for first, last in read_spans(claim.claim, code=True):
            piece = claim._replace(claim=claim.claim[first:last])
            evidence = self._excerpt(self._rank(piece, scores, code=True), piece)
            reading = verifier.read(evidence.beside(piece))
            needs |= {at: max(odds, needs.get(at, odds)) for at, odds in evidence.needs(reading).items()}
            readings.append(reading._replace(faults=tuple((first + a, first + b) for a, b in reading.faults)))
        return min(readings, key=lambda reading: reading.margin), needs

    def _rank(self, claim: Statement, scores: ClaimScores | None, code: bool) -> Ranking:
        return self._ranker.rank(claim, scores, code) if self._ranker else Ranking({}, [], {})

    def _excerpt(self, ranking: Ranking, claim: Statement) -> Excerpt:
        chosen = select(self._context, ranking.cited, ranking.needs, most=MOST_TOKENS)
        return excerpt(self._context, chosen, claim.claim)


def _without(text: str, spans: Sequence[Span]) -> str:
    for start, end in spans:
        text = text[:start] + " " * (end - start) + text[end:]
    return text
