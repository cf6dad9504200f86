"""What is shown of a judged answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from ..cite.markers import reference_list, write_answer
from ..cite.trimming import kept_segments
from ..core.verdict import Claim, Status, Verdict
from ..text.claims import Answer
from ..text.json_members import is_json

Policy = Literal["refuse", "trim", "repair", "flag", "shadow", "raise"]
WATCHING = ("flag", "shadow")
_ONLY_REASONING = "The draft is reasoning with no answer after it. The LLM may have run out of tokens."


def apply_policy(
    verdict: Verdict, answer: Answer, judged: Sequence[Claim | None], policy: Policy, markers: bool, references: bool
) -> Verdict:
    """`verdict` comes with the refusal as its text. `judged` has an entry for each of the answer's segments."""
    if answer.start and not answer.segments:
        verdict = replace(verdict, status=Status.ERROR, support=0.0, reason=_ONLY_REASONING)
    if policy in WATCHING:
        cited = write_answer(answer, judged, [True] * len(judged), verdict.sources, markers=False)[2]
        claims = tuple(replace(claim, shown=(claim.start, claim.end)) for claim in verdict.claims)
        return replace(verdict, text=verdict.answer, claims=claims, references=cited)
    if verdict.status == Status.NO_SOURCES:
        return verdict
    kept = kept_under(policy, answer, judged)
    if not (verdict.passed or any(claim and stays for claim, stays in zip(judged, kept, strict=True))):
        return verdict
    text, claims, cited = write_answer(answer, judged, kept, verdict.sources, markers)
    if references and answer.finished and not is_json(answer.clean):
        text += reference_list(cited)
    return replace(verdict, text=text, claims=claims, references=cited)


def kept_under(policy: Policy, answer: Answer, judged: Sequence[Claim | None]) -> list[bool]:
    """For each segment, whether it passes. Only "trim" passes a part of an answer, and half a JSON value is none."""
    passed = all(claim.supported for claim in judged if claim)
    if policy == "trim" and not (passed and answer.finished) and not is_json(answer.clean):
        return kept_segments(answer, judged)
    return [passed] * len(judged)
