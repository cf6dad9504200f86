"""The Gaussian posterior of a linear model of rewards, and Thompson draws from it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

# Standard deviations, as shares of the range of the rewards seen.
_PRIOR = 0.5
_LEAST_PRIOR = 0.03
_NOISE = 0.15
_KINSHIP = 0.3  # the prior correlation of two weights from one chunk
_REFITS = 4


class Posterior(NamedTuple):
    """Of the weights w in rewards = b + w·x + noise."""

    mean: np.ndarray
    covariance: np.ndarray

    def draw(self, count: int, widening: float, rng: np.random.Generator) -> np.ndarray:
        """For each of `count` draws of w, two subsets: the arms with a positive weight, and the rest.

        The first kind soon always holds the best arm, and beside it nothing else shows an effect. Its stand-ins show
        in the second.
        """
        noise = rng.standard_normal((count, len(self.mean))) @ np.linalg.cholesky(self.covariance).T
        positive = self.mean + widening * noise > 0
        return np.vstack([positive, ~positive])

    def most_telling(self, subsets: np.ndarray, known: np.ndarray | float) -> np.ndarray:
        """`subsets`, with those first whose reward is least predictable from the reward at `known`."""
        change = subsets - known
        return subsets[np.argsort(-(change @ self.covariance * change).sum(1), kind="stable")]


class LinearModel:
    """Fits rewards of the queries `x`, which has a column for each arm. `chunks` says where each arm comes from."""

    def __init__(self, x: np.ndarray, chunks: np.ndarray) -> None:
        self._design = np.hstack([x - 0.5, np.ones((len(x), 1))]) / _NOISE
        self._evidence = self._design.T @ self._design
        chunks = np.append(chunks, chunks.max() + 1)  # the intercept stands apart
        self._prior = np.linalg.inv(_KINSHIP * (chunks == chunks[:, None]) + (1 - _KINSHIP) * np.eye(len(chunks)))

    def fit(self, rewards: np.ndarray, refits: int = _REFITS) -> Posterior:
        """The precision is B = B₀ + Σ x xᵀ / σ².

        Few arms matter, so each refit narrows the prior of those that the rewards give no positive weight.
        """
        scale = float(np.ptp(rewards)) or 1.0
        pull = self._design.T @ (rewards - rewards.mean()) / scale / _NOISE
        spread = np.append(np.full(len(pull) - 1, _PRIOR), 1.0)
        for _ in range(refits + 1):
            covariance = np.linalg.inv(self._prior / np.outer(spread, spread) + self._evidence)
            mean = covariance @ pull
            spread[:-1] = np.sqrt(np.maximum(mean, 0) ** 2 + 0.8 * np.diag(covariance) + _LEAST_PRIOR**2)[:-1]
        return Posterior(mean[:-1] * scale, covariance[:-1, :-1] * scale**2)
