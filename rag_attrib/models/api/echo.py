"""`echo` on the completions endpoint. One call a query, exact. It has no chat template, so the frame is plain text."""

from __future__ import annotations

from ..logprobs import BadReplyError, Logprobs, PromptTooLongError, align, checked, is_logprob
from ..meter import Meter
from ..prompt import OPENING
from .route import Route


class Echo(Route):
    name = "echo"

    def _score(self, prompt: str, answer: str, meter: Meter) -> Logprobs:
        # Some servers read max_tokens=0 as no limit, so one token is generated and dropped.
        text = f"{prompt}\nAnswer:\n{answer}"
        reply = self.server.post("/completions", meter, prompt=text, echo=True, logprobs=1, max_tokens=1, temperature=0)
        apart = bool(reply.get("prompt"))  # Together keeps the prompt's values apart from the completion's
        echoed = (reply["prompt"] if apart else reply["choices"])[0]["logprobs"]
        tokens = echoed["tokens"]
        try:
            end = len(tokens) - (not apart)
            spans = align(tokens[:end], answer)
        except BadReplyError:  # the generated token was a stop, and was left out
            end = len(tokens)
            spans = align(tokens, answer)
        if OPENING.strip() not in "".join(tokens[:12]):
            raise PromptTooLongError("The server cut the start of the prompt.")
        rows = range(end - len(spans), end)
        values = [checked(echoed["token_logprobs"][row]) for row in rows]
        others = echoed.get("top_logprobs") or [None] * end
        top = [max([v, *filter(is_logprob, (others[row] or {}).values())]) for row, v in zip(rows, values, strict=True)]
        return Logprobs(spans, values, top)
