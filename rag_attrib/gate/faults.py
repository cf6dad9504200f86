"""Point at the words that sank a claim."""

from __future__ import annotations

import numpy as np

from ..core.verdict import Fault
from .case import Case
from .heads import Heads, word_logits

_JOINED = 5  # characters between two faulty words that still make one phrase


def find_faults(draft: str, case: Case, heads: Heads) -> tuple[Fault, ...]:
    """Words that a head rejects or the sources lack; failing those, the one that the sources helped least."""
    rejected = [word for word, logit in word_logits(heads, case) if logit < 0]
    words = sorted({*rejected, *filter(case.is_new, case.words)})
    if not words and case.words:
        words = [case.words[int(np.argmin(case.lift))]]
    spans: list[tuple[int, int]] = []
    for word in words:
        joins = spans and word.start - spans[-1][1] <= _JOINED
        between = joins and any(spans[-1][1] <= other.start and other.end <= word.start for other in case.words)
        if joins and not between:
            spans[-1] = spans[-1][0], max(spans[-1][1], word.end)
        else:
            spans.append((word.start, word.end))
    places = [case.answer.original(case.span.start + a, case.span.start + b) for a, b in spans or [(0, len(case.text))]]
    return tuple(Fault(start, end, draft[start:end]) for start, end in places)
