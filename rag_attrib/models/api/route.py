"""What the routes share."""

from __future__ import annotations

from typing import Any, ClassVar

import regex

from ..logprobs import BadReplyError, Logprobs, Span, is_logprob
from ..meter import Meter
from .server import Server

TOP_K = 20
_UNIT = regex.compile(
    r"\s*(?:[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]\p{M}*|\d+|[\p{L}\p{M}--[\p{Han}\p{Thai}]]+|\X)", regex.V1
)


class Route:
    name: ClassVar[str]

    def __init__(self, server: Server) -> None:
        self.server = server

    def score(self, prompt: str, answer: str, meter: Meter) -> Logprobs:
        """The log-probs of `answer` as the reply to the user's turn `prompt`."""
        try:
            return self._score(prompt, answer, meter)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            if type(error).__module__ != "builtins":
                raise
            raise BadReplyError("The server's reply lacks the log-probs that were asked for.") from None

    def check_fits(self, prompt: str, answer: str, meter: Meter) -> None:
        """Raise `PromptTooLongError` where the server would cut the prompt instead of refusing it."""

    def _score(self, prompt: str, answer: str, meter: Meter) -> Logprobs:
        raise NotImplementedError


class GeneratingRoute(Route):
    """Reads the top-k lists of generated tokens. We can't see the server's tokeniser, so values are for words."""

    def check_fits(self, prompt: str, answer: str, meter: Meter) -> None:
        self.server.check_not_cut(prompt, answer, meter)

    def generate(self, prompt: str, prefix: str, tokens: int, meter: Meter) -> list[tuple[str, dict[str, float]]]:
        """Each generated token, with its alternatives' log-probs."""
        reply = self.server.chat(prompt, prefix, meter, max_tokens=tokens, logprobs=True, top_logprobs=TOP_K)
        choice = reply["choices"][0]
        content = (choice.get("logprobs") or {}).get("content") or []
        if not content and (choice["message"].get("content") or "") not in ("", prefix):
            raise BadReplyError("The server ignores `logprobs`.")
        return [(step["token"], _alternatives(step)) for step in content]


def _alternatives(step: dict[str, Any]) -> dict[str, float]:
    ranked = sorted((e for e in step["top_logprobs"] if is_logprob(e["logprob"])), key=lambda entry: entry["logprob"])
    if len(ranked) < 2:
        raise BadReplyError("The server's top log-probs are missing, or are placeholders.")
    return {entry["token"]: min(0.0, entry["logprob"]) for entry in ranked}


def word_spans(answer: str) -> list[Span]:
    return [unit.span() for unit in _UNIT.finditer(answer)]
