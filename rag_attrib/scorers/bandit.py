"""Linear Thompson sampling over subsets of segments (CAMAB, arXiv 2506.19977). It knows nothing of text or models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations, islice

import numpy as np

Subset = frozenset[int]
Arms = list[list[int]]  # the segments that each arm switches on

# Standard deviations, as shares of the range of the rewards seen.
PRIOR = 0.5
NOISE = 0.15
_LEAST_PRIOR = 0.03
_REFITS = 4
_DRAWS = 16
_WIDENINGS = 12
_PAIRED = 6


def posterior(x: np.ndarray, rewards: np.ndarray, refits: int = _REFITS) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of w, for rewards = w·(1, x) + noise. The precision is B = B₀ + Σ x xᵀ / σ².

    Few segments matter, so each refit narrows the prior of those that the rewards give no positive weight.
    """
    design, scale = np.hstack([np.ones((len(x), 1)), x]), float(np.ptp(rewards)) or 1.0
    prior = np.array([1.0, *[PRIOR**2] * x.shape[1]])
    for _ in range(refits + 1):
        covariance = np.linalg.inv(np.diag(1 / prior) + design.T @ design / NOISE**2)
        mean = covariance @ design.T @ (rewards - rewards.min()) / scale / NOISE**2
        prior[1:] = np.maximum(mean[1:], 0) ** 2 + 0.8 * np.diag(covariance)[1:] + _LEAST_PRIOR**2
    return mean * scale, covariance * scale**2


def thompson_draws(mean: np.ndarray, covariance: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw w `count` times, and keep the arms with a positive weight. The least predictable subsets come first."""
    keep = mean + rng.standard_normal((count, len(mean))) @ np.linalg.cholesky(covariance).T > 0
    keep[:, 0] = True
    return keep[np.argsort(-((keep @ covariance) * keep).sum(1), kind="stable"), 1:]


class Bandit:
    """Spends queries on `segments`. `query` gives each subset's rewards, and the first of them steers the search.

    It may return fewer results than subsets, which ends the search.
    """

    def __init__(
        self,
        segments: Sequence[int],
        query: Callable[[list[Subset]], list[np.ndarray]],
        seen: dict[Subset, np.ndarray],
        rng: np.random.Generator,
        batch: int = 1,
    ) -> None:
        self.seen, self._query, self._rng, self._batch = seen, query, rng, batch
        self.arms: Arms = [[segment] for segment in segments]
        self._stopped = False

    def run(self, budget: int, chunks: Arms) -> None:
        """With far more segments than queries, first find the chunks that matter, then the segments in them."""
        end, active = len(self.seen) + budget, [arm[0] for arm in self.arms]
        dropped: Arms = []
        while len(active) > max(1.5 * budget, 4) and (left := end - len(self.seen)) >= 6 and not self._stopped:
            arms = _regrouped(chunks, active, max(3, left // 3))
            self._play(arms, left // 2)
            ranked = [arms[index] for index in np.argsort(-self._fit(arms)[0][1:], kind="stable")]
            sizes = np.cumsum([len(arm) for arm in ranked])
            kept = min(len(arms) - 1, max(2, int(np.searchsorted(sizes, budget // 2, side="right"))))
            active, dropped = sorted(segment for arm in ranked[:kept] for segment in arm), dropped + ranked[kept:]
        arms = _regrouped([[segment] for segment in active], active, max(2 * budget, 4))
        self._play(arms, end - len(self.seen))
        self.arms = arms + dropped

    def scores(self) -> tuple[dict[int, np.ndarray], dict[int, float]]:
        """Each segment's posterior mean for every reward, and its standard deviation for the first."""
        fits = [self._fit(self.arms, target) for target in range(len(next(iter(self.seen.values()))))]
        mean, deviation = np.stack([fit[0] for fit in fits], axis=1), np.sqrt(np.diag(fits[0][1]))
        members = [(segment, index, len(arm)) for index, arm in enumerate(self.arms, 1) for segment in arm]
        return {s: mean[i] / size for s, i, size in members}, {s: deviation[i] / size for s, i, size in members}

    def interactions(self) -> list[tuple[int, int, float]]:
        """What each pair of the best segments adds beyond its parts: above 0 for complements, below for substitutes."""
        weights = self._fit(self.arms)[0][1:]
        best = [index for index in np.argsort(-weights) if len(self.arms[index]) == 1][:_PAIRED]
        pairs, x = list(combinations(sorted(best), 2)), self._design(self.arms)
        both = np.array([x[:, i] * x[:, j] for i, j in pairs]).reshape(len(pairs), len(x)).T
        mean = posterior(np.hstack([x, both]), self._rewards(0), refits=0)[0][1 + len(self.arms) :]
        return [(self.arms[i][0], self.arms[j][0], float(value)) for (i, j), value in zip(pairs, mean, strict=True)]

    def _play(self, arms: Arms, budget: int) -> None:
        end = len(self.seen) + budget
        while len(self.seen) < end and not self._stopped:
            mean, covariance = self._fit(arms)
            drawn: list[Subset] = []
            wanted = min(self._batch, end - len(self.seen))
            for attempt in range(_WIDENINGS * wanted):
                # A repeat would teach nothing, so the draws widen until they find a new subset.
                draws = thompson_draws(mean, covariance * 3.0 ** (attempt - len(drawn)), _DRAWS, self._rng)
                subsets = (frozenset(s for index in np.flatnonzero(keep) for s in arms[index]) for keep in draws)
                drawn += islice((subset for subset in subsets if subset not in self.seen and subset not in drawn), 1)
                if len(drawn) == wanted or attempt - len(drawn) > _WIDENINGS:
                    break
            if not drawn:
                return
            results = self._query(drawn)
            self.seen.update(zip(drawn, results, strict=False))
            self._stopped = len(results) < len(drawn)

    def _design(self, arms: Arms) -> np.ndarray:
        return np.array([[len(subset.intersection(arm)) / len(arm) for arm in arms] for subset in self.seen])

    def _fit(self, arms: Arms, target: int = 0) -> tuple[np.ndarray, np.ndarray]:
        return posterior(self._design(arms), self._rewards(target))

    def _rewards(self, target: int) -> np.ndarray:
        return np.array([rewards[target] for rewards in self.seen.values()])


def _regrouped(chunks: Arms, active: list[int], count: int) -> Arms:
    """The active segments by chunk, or in `count` even runs where the chunks are too many or too uneven."""
    wanted = set(active)
    arms = [arm for chunk in chunks if (arm := [segment for segment in chunk if segment in wanted])]
    if len(arms) <= count and max(map(len, arms)) <= max(1, len(active) / 3):
        return arms
    return [run.tolist() for run in np.array_split(active, min(count, len(active)))]
