"""For APIs that only report what they generate, such as OpenAI's: let the model answer, and look for our words.

A word's value is the highest log-prob that it gets anywhere in that reply. That says whether the sources bring the
word to the model's mind, which is not the probability of our answer. One call a query.
"""

from __future__ import annotations

from itertools import accumulate

from ..logprobs import BadReplyError, Logprobs
from ..meter import Meter
from .route import GeneratingRoute, word_spans

ABSENT = -12.0
_MOST_TOKENS = 1024


class Chat(GeneratingRoute):
    name = "chat"

    def _score(self, prompt: str, answer: str, meter: Meter) -> Logprobs:
        spans = word_spans(answer)
        steps = self.generate(prompt, "", min(_MOST_TOKENS, 32 + 2 * len(spans)), meter)
        if not steps:
            raise BadReplyError("The server generated nothing.")
        values = [best_mention(answer[start:end].strip().lower(), steps) for start, end in spans]
        return Logprobs(spans, values, [0.0] * len(spans), exact=False)


def best_mention(word: str, steps: list[tuple[str, dict[str, float]]]) -> float:
    """The word's best log-prob: spelled out by generated tokens, maybe with an alternative as its last token."""
    tokens = [token.lower() for token, _ in steps]
    best = ABSENT
    for first in range(len(steps)):
        spelled = accumulate(tokens[first:], initial="")
        total = 0.0
        for so_far, (token, listed) in zip(spelled, steps[first:], strict=False):
            if not word.startswith(so_far.lstrip()) or total <= best:
                break
            for alternative, value in listed.items():
                whole = (so_far + alternative.lower()).lstrip()
                if whole == word or (len(whole) >= max(4, len(word) / 2) and word.startswith(whole)):
                    best = max(best, total + value)
            total += listed.get(token, ABSENT)
    return best
