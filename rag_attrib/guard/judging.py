"""A second opinion: which claims the judge reads, what it is shown, and what its rulings change."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import replace
from functools import partial

from ..cite.ranking import MAX_CITATIONS, Ranker
from ..core.attribution import Attribution
from ..core.request import Request
from ..core.verdict import Citation, Claim, Fault, Label
from ..errors import ScoringError
from ..gate.evidence import select, statement
from ..models.api.judge import LlmJudge
from ..models.api.rulings import Ruling, prompt, read_rulings, schema
from ..runtime import caller_loop, checkpoint, has_ended, spawn
from ..text.claims import Answer
from .callbacks import without_message
from .policy import Policy, kept_under

logger = logging.getLogger("rag_attrib")

_LEAST_ROOM = 1_000  # bytes of sources for a claim, however many claims there are


def doubtful(
    answer: Answer, judged: Sequence[Claim | None], band: tuple[float, float], threshold: float, policy: Policy
) -> list[int]:
    """The segments to ask about: those within the band, which always reaches the threshold, and which would be shown
    if the judge passed them all. A literal's fault is final.
    """
    low, high = min(band[0], threshold), max(band[1], threshold)
    unsure = {
        number: replace(claim, supported=True)
        for number, claim in enumerate(judged)
        if claim and low <= claim.support <= high and claim.decided_by != "literals"
    }
    kept = kept_under(policy, answer, [unsure.get(number, claim) for number, claim in enumerate(judged)])
    return [number for number in unsure if kept[number]]


def second_opinion(
    judge: LlmJudge, request: Request, scores: Attribution, judged: list[Claim | None], asked: list[int], seconds: float
) -> tuple[list[Claim | None], tuple[str, ...]]:
    """The claims after the judge has read those in `asked`, and notes for the verdict."""
    ends, total = time.monotonic() + min(seconds, judge.timeout), len(request.context.sentences)
    sentences = _to_read(request, scores, asked, judge.source_bytes)
    text = prompt(request, [statement(request.answer, number, "", "") for number in asked], sentences)
    try:
        reply = _apart(partial(judge.reply, text, schema(len(asked))), ends)
        rulings = dict(zip(asked, read_rulings(reply, len(asked), sentences), strict=True))
    except Exception as error:
        checkpoint()
        logger.warning(note := f"The judge failed, so the local verdict stands. {without_message(error)}")
        return judged, (note,)
    claims = [_ruled(c, rulings[n], request) if c and n in rulings else c for n, c in enumerate(judged)]
    notes = []
    if len(sentences) < total:
        notes.append(f"The judge read {len(sentences)} of {total} source sentences: those near the claims' evidence.")
    if cleared := sum(claims[number] is None for number in asked):
        notes.append(f"The judge found no claim in {cleared} of the sentences that the gate refused.")
    return claims, tuple(notes)


def _to_read(request: Request, scores: Attribution, asked: list[int], room: int) -> list[int]:
    if sum(_size(source.heading + source.text) for source in request.sources) <= room:
        return list(range(len(request.context.sentences)))
    ranker, share = Ranker(request.context, request.question), max(_LEAST_ROOM, room // len(asked))
    chosen: set[int] = set()
    for number in asked:
        ranking = ranker.rank(request.answer.text(number), scores.claims[number])
        chosen |= {*ranking.cited, *select(request.context, ranking.cited, ranking.order, _size, share)}
    return sorted(chosen)


def _size(text: str) -> int:
    """Bytes stand for tokens more evenly across scripts than characters do."""
    return len(text.encode(errors="replace"))


def _apart(ask: Callable[[], str], ends: float) -> str:
    """Ask in a context of its own, so that no callback or stream of the app's run hears of it, nor any adapter."""
    context = Context()
    context.run(caller_loop.set, caller_loop.get())
    checkpoint()
    if time.monotonic() >= ends:
        raise ScoringError("The deadline left no time to ask it.")
    future = spawn(ask, context=context)
    if not has_ended(future, ends):
        raise ScoringError("It did not reply in time.")
    return future.result()


def _ruled(claim: Claim, ruling: Ruling, request: Request) -> Claim | None:
    """The claim as the judge has it. A judge gives no degrees, so its support is 1 or 0."""
    if ruling.label == "no_claim":
        return claim if claim.supported else None  # one that passed keeps its citations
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
