"""What is shown of a judged answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from ..cite.markers import reference_list, write_answer
from ..core.verdict import Claim, Status, Verdict
from ..text.asides import reasoning_spans, without
from ..text.claims import Answer
from ..text.sentences import is_json

Policy = Literal["refuse", "trim", "flag", "raise"]


def apply_policy(
    verdict: Verdict, answer: Answer, judged: Sequence[Claim | None], policy: Policy, markers: bool, references: bool
) -> Verdict:
    """`verdict` comes with the refusal as its text. `judged` has an entry for each of the answer's segments."""
    if verdict.status == Status.NO_SOURCES:
        return verdict
    if not verdict.passed:
        if policy == "flag":
            return _unchanged(verdict)
        trims = policy == "trim" and not is_json(answer.clean)  # half a JSON value is no value
        if not trims or not any(claim.supported for claim in verdict.claims):
            return verdict
    text, claims, cited = write_answer(answer, judged, verdict.sources, markers)
    if references and not is_json(answer.clean):
        text += reference_list(cited)
    return replace(verdict, text=text, claims=claims, references=cited)


def _unchanged(verdict: Verdict) -> Verdict:
    hidden = reasoning_spans(verdict.answer)
    text = without(verdict.answer, hidden)
    indent = len(text) - len(text.lstrip()) if hidden else 0

    def moved(offset: int) -> int:
        return offset - indent - sum(end - start for start, end in hidden if end <= offset)

    claims = tuple(replace(claim, shown=(moved(claim.start), moved(claim.end))) for claim in verdict.claims)
    return replace(verdict, text=text[indent:], claims=claims)
