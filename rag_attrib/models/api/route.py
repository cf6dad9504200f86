"""What the routes share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import regex

from ..logprobs import BadReplyError, Logprobs, PromptTooLongError, Span, is_logprob
from ..meter import Meter
from .server import Server

_PADDING = " and" * 12
_UNIT = regex.compile(
    r"\s*(?:[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]\p{M}*|\d+|[\p{L}\p{M}--[\p{Han}\p{Thai}]]+|\X)", regex.V1
)


@contextmanager
def reading_replies() -> Iterator[None]:
    """A reply of another shape than the code expects is a bad reply."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        if type(error).__module__ != "builtins":
            raise
        raise BadReplyError("The server's reply lacks the log-probs that were asked for.") from None


class Dialect(NamedTuple):
    """How a chat API wants to be asked."""

    cap: str = "max_tokens"  # its name for the cap on a reply
    lowest_cap: int = 1
    reasoning_effort: str | None = None
    top_k: int = 20


class Route:
    name: ClassVar[str]
    # Subsets to send at a time. Where each takes many calls, they would push one another out of the server's cache.
    concurrency: ClassVar[int] = 4

    def __init__(self, server: Server) -> None:
        self.server = server

    @classmethod
    def variants(cls, server: Server) -> list[Route]:
        """The ways to take this route, best first."""
        return [cls(server)]

    def score(self, prompt: str, answer: str, meter: Meter) -> Logprobs:
        """The log-probs of `answer` as the reply to the user's turn `prompt`."""
        with reading_replies():
            return self._score(prompt, answer, meter)

    def check_fits(self, prompt: str, answer: str, meter: Meter) -> None:
        """Raise `PromptTooLongError` where the server would cut the prompt instead of refusing it."""

    def _score(self, prompt: str, answer: str, meter: Meter) -> Logprobs:
        raise NotImplementedError


class GeneratingRoute(Route):
    """Reads the top-k lists of generated tokens. We can't see the server's tokeniser, so values are for words."""

    fewest_listed: ClassVar[int] = 2

    def __init__(self, server: Server, dialect: Dialect | None = None) -> None:
        super().__init__(server)
        self.dialect = dialect or Dialect()

    def check_fits(self, prompt: str, answer: str, meter: Meter) -> None:
        """Some servers cut a long prompt and say nothing. If this one did, more words add no tokens."""
        replies = [self._chat(f"{prompt}\n{answer}{_PADDING * times}", "", 1, meter) for times in (1, 2)]
        shorter, longer = ((reply.get("usage") or {}).get("prompt_tokens") for reply in replies)
        if shorter is None or longer is None:
            raise BadReplyError("The server reports no token usage, so a cut prompt could not be noticed.")
        if longer - shorter < len(_PADDING.split()):
            raise PromptTooLongError("The server cuts this prompt short. Give its model a longer context.")

    def generate(self, prompt: str, prefix: str, tokens: int, meter: Meter) -> list[tuple[str, dict[str, float]]]:
        """Each generated token, with its alternatives' log-probs."""
        reply = self._chat(prompt, prefix, tokens, meter, logprobs=True, top_logprobs=self.dialect.top_k)
        choice = reply["choices"][0]
        content = (choice.get("logprobs") or {}).get("content") or []
        if not content and (choice["message"].get("content") or "") not in ("", prefix):
            raise BadReplyError("The server ignores `logprobs`.")
        return [(step["token"], self._alternatives(step)) for step in content]

    def _chat(self, prompt: str, prefix: str, tokens: int, meter: Meter, **body: Any) -> dict[str, Any]:
        body[self.dialect.cap] = max(tokens, self.dialect.lowest_cap)
        if self.dialect.reasoning_effort:
            body["reasoning_effort"] = self.dialect.reasoning_effort
        return self.server.chat(prompt, prefix, meter, **body)

    def _alternatives(self, step: dict[str, Any]) -> dict[str, float]:
        ranked = sorted((e for e in step["top_logprobs"] if is_logprob(e["logprob"])), key=lambda e: e["logprob"])
        if len(ranked) < self.fewest_listed:
            raise BadReplyError("The server's top log-probs are missing, or are placeholders.")
        return {entry["token"]: min(0.0, entry["logprob"]) for entry in ranked}


def word_spans(answer: str) -> list[Span]:
    return [unit.span() for unit in _UNIT.finditer(answer)]
