"""What is shown of a judged answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from ..cite.markers import Notation
from ..cite.placing import held_from, placed_mark
from ..cite.references import linked
from ..cite.trimming import kept_segments
from ..cite.writing import Written, write_answer
from ..core.request import Request
from ..core.verdict import Claim, Status, Verdict
from ..text.claims import Answer
from ..text.json_members import is_json

Policy = Literal["refuse", "trim", "mark", "repair", "flag", "shadow", "raise"]
WATCHING = ("flag", "shadow")
BY_SENTENCE = ("trim", "mark")
ONLY_REASONING = "The draft is reasoning with no answer after it. The LLM may have run out of tokens."


def apply_policy(
    verdict: Verdict,
    request: Request,
    judged: Sequence[Claim | None],
    policy: Policy,
    notation: Notation,
    shown: Verdict | None = None,
) -> Verdict:
    """`verdict` comes with the refusal as its text. `judged` has an entry for each of the answer's segments.

    `shown` is the verdict on the part that a stream has let out. That part stays as it is, whatever is now found of it.
    """
    answer, judged = request.answer, [claim and linked(request, claim) for claim in judged]
    verdict = replace(verdict, claims=tuple(filter(None, judged)))
    if answer.start and not answer.segments:
        verdict = replace(verdict, status=Status.ERROR, support=0.0, reason=ONLY_REASONING)
    if policy in WATCHING:
        written = write_answer(request, judged, [True] * len(judged), Notation(markers=False, mark=None))
        claims = tuple(replace(claim, shown=(claim.start, claim.end)) for claim in written.claims if claim)
        return replace(verdict, text=verdict.answer, claims=claims, references=written.references)
    if verdict.status in (Status.NO_SOURCES, Status.ERROR):
        return verdict
    if shown:
        earlier = _as_shown(answer, judged, shown)
        written = write_answer(request, earlier, kept_under(policy, answer, earlier), notation)
        if written.text.startswith(shown.text):
            return _with_text(verdict, written, judged, earlier)
    kept = kept_under(policy, answer, judged)
    if not (verdict.passed or any(claim and stays for claim, stays in zip(judged, kept, strict=True))):
        return verdict
    return _with_text(verdict, write_answer(request, judged, kept, notation), judged, judged)


def kept_under(policy: Policy, answer: Answer, judged: Sequence[Claim | None]) -> list[bool]:
    """For each segment, whether it is shown. JSON can be neither trimmed nor marked."""
    passed = all(claim.supported for claim in judged if claim)
    if policy not in BY_SENTENCE or (passed and answer.finished) or is_json(answer.clean):
        return [passed] * len(judged)
    return kept_segments(answer, judged) if policy == "trim" else _markable(answer, judged)


def _markable(answer: Answer, judged: Sequence[Claim | None]) -> list[bool]:
    """All of a finished answer. Of another, all up to the last claim by whose end every mark so far is written."""
    count, marked = len(judged) if answer.finished else 0, 0
    for number, claim in enumerate(judged[: held_from(answer)]):
        if claim and not claim.supported:
            marked = max(marked, placed_mark(answer, number, "")[0])
        if claim and marked <= answer.segments[number].end:
            count = max(count, number + 1)
    return [number < count for number in range(len(judged))]


def _as_shown(answer: Answer, judged: Sequence[Claim | None], shown: Verdict) -> list[Claim | None]:
    """`judged`, but with the claims that the stream went by, up to the last one that it let out."""
    earlier = {(claim.start, claim.end): claim for claim in shown.claims}
    end = max(claim.end for claim in shown.claims if claim.shown)
    spans = (answer.original(start, stop) for start, stop, _ in answer.segments)
    return [earlier.get(span) if span[1] <= end else claim for span, claim in zip(spans, judged, strict=True)]


def _with_text(
    verdict: Verdict, written: Written, judged: Sequence[Claim | None], used: Sequence[Claim | None]
) -> Verdict:
    """The text was written from the claims in `used`. The verdict has those in `judged`, with their places in it."""
    claims, late = [], 0
    for number, (claim, old, numbered) in enumerate(zip(judged, used, written.claims, strict=True)):
        if claim:
            citations = numbered.citations if numbered and numbered.supported and claim.supported else claim.citations
            claims.append(replace(claim, citations=citations, shown=written.spans.get(number)))
            late += number in written.spans and not claim.supported and (old is None or old.supported)
    notes = (f"{late} of the unsupported claims had already gone out in the stream, unmarked.",) if late else ()
    return replace(
        verdict,
        text=written.text,
        claims=tuple(claims),
        references=written.references,
        additions=written.additions,
        notes=verdict.notes + notes,
    )
