"""Prefill the answer so far, generate ahead, and start again wherever the model leaves the answer.

A token outside the top k gets the lowest listed value, which is an upper bound.
"""

from __future__ import annotations

import math
from bisect import bisect_right

from ..logprobs import Logprobs
from ..meter import Meter
from .route import GeneratingRoute, word_spans

_AHEAD = 6
_UNLISTED = math.log(1e-4)  # where the model would stop, and so lists nothing


class Prefill(GeneratingRoute):
    name = "prefill"
    concurrency = 1

    def _score(self, prompt: str, answer: str, meter: Meter) -> Logprobs:
        spans = word_spans(answer)
        values, top = [0.0] * len(spans), [0.0] * len(spans)
        at = 0
        while at < len(answer):
            for generated, listed in self.generate(prompt, answer[:at], _AHEAD, meter) or [("", {})]:
                word = bisect_right(spans, at, key=lambda span: span[1])
                # A lone space before a letter is a way of spelling that the model never saw.
                matches = [
                    t for t in listed if t and answer.startswith(t, at) and not (t == " " and answer[at + 1].isalpha())
                ]
                token = max(matches, key=len, default=None)
                values[word] += listed[token] if token else min(listed.values(), default=_UNLISTED)
                top[word] += max(listed.values(), default=0.0)
                at = at + len(token) if token else spans[word][1]
                if token != generated or at >= len(answer):
                    break
        return Logprobs(spans, values, top, exact=False)
