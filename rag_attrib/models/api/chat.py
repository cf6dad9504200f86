"""For APIs that only report what they generate, such as OpenAI's: let the model answer, and look for our words.

A word's value is the highest log-prob that it gets anywhere in that reply. That says whether the sources bring the
word to the model's mind, which is not the probability of our answer. One call a query.
"""

from __future__ import annotations

from itertools import accumulate

from ..logprobs import Logprobs
from ..meter import Meter
from .route import Dialect, GeneratingRoute, Route, word_spans
from .server import Server

ABSENT = -12.0
_MOST_TOKENS = 1024


class Chat(GeneratingRoute):
    name = "chat"
    fewest_listed = 1  # an API may list no alternative to a token that it is sure of

    @classmethod
    def variants(cls, server: Server) -> list[Route]:
        """OpenAI's reasoning models refuse `max_tokens` and a very low cap, and give log-probs only with reasoning
        off. They and Azure list the top five at most.
        """
        newer = Dialect("max_completion_tokens", 16)
        dialects = Dialect(), newer, newer._replace(reasoning_effort="none")
        return [cls(server, dialect._replace(top_k=top_k)) for dialect in dialects for top_k in (20, 5)]

    def _score(self, prompt: str, answer: str, meter: Meter) -> Logprobs:
        spans = word_spans(answer)
        steps = self.generate(prompt, "", min(_MOST_TOKENS, 32 + 2 * len(spans)), meter)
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
