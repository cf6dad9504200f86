"""What a scorer returns: the method's own scores, and how they were obtained."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class SentenceScore:
    """A source sentence and its score for the whole answer. `std` is CAMAB's posterior standard deviation."""

    source: int
    start: int
    end: int
    score: float
    std: float | None = None


@dataclass(frozen=True)
class TokenScore:
    """One answer token, in nats.

    `jsd` is between the model's predictions with all the sources and with none. `logprob` and `prior_logprob` are
    the written token's in those two, and `top_logprob` is that of the likeliest token with the sources.
    """

    start: int
    end: int
    jsd: float
    logprob: float
    prior_logprob: float
    top_logprob: float


@dataclass(frozen=True)
class ClaimScores:
    """One claim's tokens, and the score of every source sentence for it.

    `attention`, for each sentence, comes from a local model's passes. It informs the citations, and is not serialised.
    """

    start: int
    end: int
    scores: tuple[float, ...]
    tokens: tuple[TokenScore, ...]
    attention: np.ndarray | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Attribution:
    """Scores for every source sentence, in order.

    `path` names the way that the scores were computed: "masked", "prefix-cache" or "recompute" for ARC-JSD, and the
    log-prob route for CAMAB. `exact` is false where they are approximations or bounds. `calls` counts forward passes
    or API requests, and `tokens_spent` the tokens that they read.
    """

    sentences: tuple[SentenceScore, ...]
    claims: tuple[ClaimScores, ...]
    method: str
    model: str
    path: str
    exact: bool
    calls: int
    tokens_spent: int
    windows: int = 1
    queries: int | None = None
    interactions: tuple[tuple[int, int, float], ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def tokens(self) -> tuple[TokenScore, ...]:
        return tuple(token for claim in self.claims for token in claim.tokens)

    def to_dict(self) -> dict[str, Any]:
        return {
            **vars(self),
            "sentences": [asdict(sentence) for sentence in self.sentences],
            "claims": [
                {"start": c.start, "end": c.end, "scores": list(c.scores), "tokens": [dict(vars(t)) for t in c.tokens]}
                for c in self.claims
            ],
            "interactions": [list(pair) for pair in self.interactions],
            "notes": list(self.notes),
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Attribution:
        fields: dict[str, Any] = {
            **data,
            "sentences": tuple(SentenceScore(**sentence) for sentence in data["sentences"]),
            "claims": tuple(
                ClaimScores(c["start"], c["end"], tuple(c["scores"]), tuple(TokenScore(**t) for t in c["tokens"]))
                for c in data["claims"]
            ),
            "interactions": tuple(tuple(pair) for pair in data["interactions"]),
            "notes": tuple(data["notes"]),
        }
        return cls(**fields)
