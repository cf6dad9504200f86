"""The log-probs of an answer that is already written, and the checks that every route's reply must pass."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ScoringError

Span = tuple[int, int]
_SENTINEL = -999  # servers write -9999 where they have no value


class BadReplyError(ScoringError):
    """The server refused the request, ignored it, or gave numbers that can't be right."""


class PromptTooLongError(ScoringError):
    """The prompt doesn't fit the model's window."""


@dataclass(frozen=True)
class Logprobs:
    """For each piece of the answer: its span, its log-prob, and that of the likeliest alternative."""

    spans: Sequence[Span]
    values: Sequence[float]
    top: Sequence[float]
    exact: bool = True


def is_logprob(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value) and _SENTINEL < value <= 1e-3


def checked(value: Any) -> float:
    if not is_logprob(value):
        raise BadReplyError("The server gave a null or a placeholder in place of a log-prob.")
    return min(0.0, value)


def jsd_bound(logp: np.ndarray, logq: np.ndarray) -> np.ndarray:
    """The JSD between (p, 1-p) and (q, 1-q): a lower bound on that of the whole distributions."""

    def entropy(p: np.ndarray) -> np.ndarray:
        p = np.clip(p, 1e-12, 1 - 1e-12)
        return -p * np.log(p) - (1 - p) * np.log1p(-p)

    p, q = np.exp(logp), np.exp(logq)
    return np.maximum(entropy((p + q) / 2) - (entropy(p) + entropy(q)) / 2, 0)


def align(tokens: Sequence[str], answer: str) -> list[Span]:
    """The spans of the last tokens, which must rebuild `answer`.

    A token that holds part of a character comes back empty or with U+FFFD. A run of them shares what it covers.
    """
    spans: list[Span] = []
    at, index = len(answer), len(tokens)

    def fits(token: str, end: int) -> bool:
        return answer.endswith(token, 0, end) or (len(token) > end and token.lstrip() == answer[:end])

    while index and (at or not tokens[index - 1]):
        token = tokens[index - 1]
        if token and fits(token, at):
            spans.append((max(0, at - len(token)), at))
            at, index = spans[-1][0], index - 1
            continue
        first = index
        while first and (not tokens[first - 1] or "\ufffd" in tokens[first - 1]):
            first -= 1
        run = "".join(tokens[first:index])
        # Empty fragments may be followed by a token that holds their whole character, and then cover nothing new.
        shortest = len(run.replace("\ufffd", "")) + ("\ufffd" in run)
        starts = range(at - min(at, shortest), max(-1, at - len(run) - (index - first) - 2), -1)
        start = next((s for s in starts if s == 0 or (first and fits(tokens[first - 1], s))), None)
        if first == index or start is None:
            raise BadReplyError("The server's tokens don't rebuild the answer.")
        spans += [(start, max(at, start + 1))] * (index - first)
        at, index = start, first
    if at:
        raise BadReplyError("The server's tokens don't rebuild the answer.")
    return spans[::-1]
