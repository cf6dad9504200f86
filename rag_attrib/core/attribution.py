"""What a scorer returns: the method's own scores, and how they were obtained."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

_MOST_SCORES = 50_000  # in a verdict, over all its claims
_FEWEST_FOR_A_CLAIM = 32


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
class TopScores(Sequence[float]):
    """A score for each of `length` sentences, of which only those in `kept` are stored. The rest read as 0."""

    length: int
    kept: tuple[tuple[int, float], ...]

    @classmethod
    def of(cls, scores: Sequence[float], count: int) -> TopScores:
        values = np.asarray(scores)
        top = np.sort(np.argpartition(-np.abs(values), count)[:count])
        return cls(len(scores), tuple((index, scores[index]) for index in top.tolist() if scores[index]))

    @cached_property
    def _by_index(self) -> dict[int, float]:
        return dict(self.kept)

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[float]:
        return map(self._by_index.get, range(self.length), repeat(0.0))

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index] if isinstance(index, slice) else self._by_index.get(range(self.length)[index], 0.0)


@dataclass(frozen=True)
class ClaimScores:
    """One claim's tokens, and the score of every source sentence for it.

    `attention`, for each sentence, comes from a local model's passes. It informs the citations, and is not serialised.
    """

    start: int
    end: int
    scores: Sequence[float]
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

    def thinned(self) -> Attribution:
        """What a verdict keeps. Every claim's score for every sentence would grow as the square of the input."""
        count = max(_FEWEST_FOR_A_CLAIM, _MOST_SCORES // max(1, len(self.claims)))
        if len(self.sentences) <= count:
            return self
        claims = tuple(replace(c, scores=TopScores.of(c.scores, count), attention=None) for c in self.claims)
        note = f"Each claim keeps its {count} strongest scores. The others read as 0."
        return replace(self, claims=claims, notes=(*self.notes, note))

    def to_dict(self) -> dict[str, Any]:
        return {
            **vars(self),
            "sentences": [asdict(sentence) for sentence in self.sentences],
            "claims": [
                {"start": c.start, "end": c.end, **_saved(c.scores), "tokens": [dict(vars(t)) for t in c.tokens]}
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
                ClaimScores(c["start"], c["end"], _read(c, data), tuple(TokenScore(**t) for t in c["tokens"]))
                for c in data["claims"]
            ),
            "interactions": tuple(tuple(pair) for pair in data["interactions"]),
            "notes": tuple(data["notes"]),
        }
        return cls(**fields)


def _saved(scores: Sequence[float]) -> dict[str, Any]:
    return {"top_scores": list(map(list, scores.kept))} if isinstance(scores, TopScores) else {"scores": list(scores)}


def _read(claim: dict[str, Any], data: dict[str, Any]) -> Sequence[float]:
    if "scores" in claim:
        return tuple(claim["scores"])
    return TopScores(len(data["sentences"]), tuple((index, score) for index, score in claim["top_scores"]))
