"""A second opinion: which answers the judge reads, what it is shown, and what its rulings change."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from ..cite.ranking import MAX_CITATIONS, Ranker
from ..core.attribution import Attribution
from ..core.request import Request
from ..core.verdict import Citation, Claim, Fault, Label, Verdict
from ..gate.evidence import select, statement
from ..gate.literals import LiteralCheck
from ..models.api.judge import LlmJudge
from ..models.api.rulings import Ruling, Sentence, prompt, read_rulings, schema
from ..runtime import checkpoint
from ..text.claims import Answer
from .callbacks import without_message
from .policy import Policy, kept_under
from .telemetry import count_judge

logger = logging.getLogger("rag_attrib")

_LEAST_ROOM = 1_000  # bytes of sources for a claim, however many claims there are
_EARLIER_CHARACTERS = 500


def is_doubtful(claim: Claim, band: tuple[float, float], threshold: float) -> bool:
    """Whether its support lies within the band, which always reaches the threshold."""
    return min(band[0], threshold) <= claim.support <= max(band[1], threshold) and not _is_final(claim)


def _is_final(claim: Claim | None) -> bool:
    """People act on a link or an address, so no source may talk the judge into one that the sources don't have."""
    return claim is not None and claim.decided_by == "literals"


def needs_opinion(
    answer: Answer, judged: Sequence[Claim | None], doubts: Callable[[Claim | None], bool], policy: Policy
) -> bool:
    """Whether there is a doubtful segment that would be shown, if the judge passed all of those."""
    unsure = [doubts(claim) for claim in judged]
    hoped = [replace(c, supported=True) if c and doubted else c for c, doubted in zip(judged, unsure, strict=True)]
    return any(doubted and kept for doubted, kept in zip(unsure, kept_under(policy, answer, hoped), strict=True))


def second_opinion(
    judge: LlmJudge,
    blank: Verdict,
    request: Request,
    scores: Attribution | None,
    judged: list[Claim | None],
    seconds: float,
) -> tuple[Verdict, list[Claim | None]]:
    """`blank` with what there is to say of the judge, and the claims as it has them."""
    ends, total, tokens = time.monotonic() + seconds, len(request.context.sentences), 0
    sentences = _to_read(request, scores, judge.source_bytes)
    text = prompt_for(request, sentences)
    try:
        reply = judge.ask(text, schema(len(judged)), ends - time.monotonic())
        tokens = reply.tokens
        rulings = read_rulings(reply, len(judged), sentences)
    except Exception as error:
        count_judge("failed", tokens)
        checkpoint()
        logger.warning(note := f"The judge failed, so the local verdict stands. {without_message(error)}")
        return replace(blank, notes=(*blank.notes, note), judge_status="failed", judge_tokens=tokens), judged
    count_judge("ruled", tokens)
    claims = [_ruled(request, number, judged[number], ruling) for number, ruling in enumerate(rulings)]
    notes = list(blank.notes)
    if len(sentences) < total:
        notes.append(f"The judge read {len(sentences)} of {total} source sentences: those near the claims' evidence.")
    if cleared := sum(bool(old and not new) for old, new in zip(judged, claims, strict=True)):
        notes.append(f"The judge found no claim in {cleared} of the sentences that the gate refused.")
    return replace(blank, notes=tuple(notes), judge_status="ruled", judge_tokens=tokens), claims


def prompt_for(request: Request, sentences: Sequence[int]) -> str:
    """It shows nothing of what the local models found, so that the second opinion is independent of the first."""
    literals, answer, claims = LiteralCheck(request.sources.searchable, request.question), request.answer, []
    for number, segment in enumerate(answer.segments):
        checkpoint()
        text, earlier = answer.text(number), answer.clean[max(0, segment.start - _EARLIER_CHARACTERS) : segment.start]
        faults = literals.check(text, "", earlier, segment.kind == "code").faults
        claims.append(Sentence(text, statement(answer, number, "", "").lead, tuple(text[slice(*at)] for at in faults)))
    return prompt(request, claims, sentences)


def fits(request: Request, room: int) -> bool:
    return sum(_size(source.heading + source.text) for source in request.sources) <= room


def _to_read(request: Request, scores: Attribution | None, room: int) -> list[int]:
    if fits(request, room):
        return list(range(len(request.context.sentences)))
    count = len(request.answer.segments)
    ranker, share = Ranker(request.context, request.question), max(_LEAST_ROOM, room // count)
    chosen: set[int] = set()
    for number in range(count):
        checkpoint()
        ranking = ranker.rank(statement(request.answer, number, "", ""), scores.claims[number] if scores else None)
        chosen |= {*ranking.cited, *select(request.context, ranking.cited, ranking.needs, share, size=_size)}
    return sorted(chosen)


def _size(text: str) -> int:
    """Bytes stand for tokens more evenly across scripts than characters do."""
    return len(text.encode(errors="replace"))


def _ruled(request: Request, number: int, local: Claim | None, ruling: Ruling) -> Claim | None:
    """The segment's claim as the judge has it. A judge gives no degrees, so its support is 1 or 0."""
    if _is_final(local):
        return local
    if ruling.label == "no_claim":
        return local if local and local.supported else None  # one that passed keeps its citations
    if local is None and ruling.label == Label.SUPPORTED:
        return None  # it passes either way, and a title or a lead-in is better without a marker
    start, end = request.answer.original(*request.answer.segments[number][:2])
    claim = local or Claim(start, end, request.draft[start:end], 0.0, False, label=Label.NOT_STATED)
    evidence = ruling.evidence[:MAX_CITATIONS]
    named = tuple(Citation(*request.context.sentences[index], 1 / len(evidence)) for index in evidence)
    best = named or claim.citations or ((claim.nearest,) if claim.nearest else ())
    base = partial(Claim, claim.start, claim.end, claim.text, label=Label(ruling.label), decided_by="judge")
    if ruling.label == Label.SUPPORTED:
        return base(1.0, True, claim.citations or best)
    return base(0.0, False, (), _faults(claim, ruling.fault), next(iter(best), None))


def _faults(claim: Claim, words: str) -> tuple[Fault, ...]:
    if words and words in claim.text:
        start = claim.start + claim.text.index(words)
        return (Fault(start, start + len(words), words),)
    return claim.faults or (Fault(claim.start, claim.end, claim.text),)
