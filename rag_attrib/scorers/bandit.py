"""Linear Thompson sampling over subsets of segments (CAMAB, arXiv 2506.19977). It knows nothing of text or models."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, islice

import numpy as np

from .posterior import LinearModel, Posterior

Subset = frozenset[int]
Arms = list[list[int]]  # the segments that each arm switches on

_DRAWS = 64
_WIDENINGS = 12
_PAIRED = 6
_MIRROR_AFTER = 1.5  # queries for each arm
_ARMS_A_QUERY = 2  # the most that the queries can tell apart


class Bandit:
    """Spends queries on the segments of `chunks`. `query` gives a row of values for each subset, whose mean is its
    reward.

    `query` may return fewer rows than subsets, which ends the search.
    """

    def __init__(
        self,
        chunks: Arms,
        query: Callable[[list[Subset]], list[np.ndarray]],
        seen: dict[Subset, np.ndarray],
        rng: np.random.Generator,
        batch: int = 1,
    ) -> None:
        self.seen, self._chunks, self._query, self._rng, self._batch = seen, chunks, query, rng, batch
        self._chunk_of = {segment: number for number, chunk in enumerate(chunks) for segment in chunk}
        self.arms: Arms = [[segment] for segment in sorted(self._chunk_of)]
        self._stopped = False

    def run(self, budget: int) -> None:
        """With far more segments than queries, first find the chunks that matter, then the segments in them."""
        end, active = len(self.seen) + budget, sorted(self._chunk_of)
        dropped: Arms = []
        while (left := end - len(self.seen)) >= 6 and len(active) > _ARMS_A_QUERY * left and not self._stopped:
            arms = _regrouped(self._chunks, active, left)
            self._play(arms, left // 2)
            ranked = [arms[index] for index in np.argsort(-self._posterior(arms).mean, kind="stable")]
            sizes = np.cumsum([len(arm) for arm in ranked])
            kept = min(len(arms) - 1, max(2, int(np.searchsorted(sizes, left, side="right"))))
            active, dropped = sorted(segment for arm in ranked[:kept] for segment in arm), dropped + ranked[kept:]
        arms = _regrouped([[segment] for segment in active], active, max(_ARMS_A_QUERY * budget, 4))
        self._play(arms, end - len(self.seen))
        self.arms = arms + dropped

    def scores(self) -> tuple[dict[int, np.ndarray], dict[int, float]]:
        """Each segment's posterior mean for every value, and its standard deviation for the reward.

        Each value is fitted alone, since it rests on fewer segments than their mean does.
        """
        model = LinearModel(*self._design(self.arms))
        mean = np.stack([model.fit(values).mean for values in np.array(list(self.seen.values())).T], axis=1)
        deviation = np.sqrt(np.diag(model.fit(self._rewards()).covariance))
        members = [(segment, index, len(arm)) for index, arm in enumerate(self.arms) for segment in arm]
        return {s: mean[i] / size for s, i, size in members}, {s: deviation[i] / size for s, i, size in members}

    def interactions(self) -> list[tuple[int, int, float]]:
        """What each pair of the best segments adds beyond its parts: above 0 for complements, below for substitutes."""
        best = [index for index in np.argsort(-self._posterior(self.arms).mean) if len(self.arms[index]) == 1]
        pairs, (x, chunks) = list(combinations(sorted(best[:_PAIRED]), 2)), self._design(self.arms)
        both = np.array([x[:, i] * x[:, j] for i, j in pairs]).reshape(len(pairs), len(x)).T
        model = LinearModel(np.hstack([x, both]), np.append(chunks, -1 - np.arange(len(pairs))))
        mean = model.fit(self._rewards(), refits=0).mean[len(self.arms) :]
        return [(self.arms[i][0], self.arms[j][0], float(value)) for (i, j), value in zip(pairs, mean, strict=True)]

    def _play(self, arms: Arms, budget: int) -> None:
        end = len(self.seen) + budget
        while len(self.seen) < end and not self._stopped:
            posterior = self._posterior(arms)
            drawn: list[Subset] = []
            while len(drawn) < min(self._batch, end - len(self.seen)) and (new := self._next(arms, posterior, drawn)):
                drawn += new
            if not drawn:
                return
            results = self._query(drawn)
            self.seen.update(zip(drawn, results, strict=False))
            self._stopped = len(results) < len(drawn)

    def _next(self, arms: Arms, posterior: Posterior, drawn: list[Subset]) -> list[Subset]:
        """One new subset, if any can be found. A repeat would teach nothing, so the draws widen until one is new."""
        asked = [*self.seen, *drawn]
        shares = _shares(asked, arms)

        def candidates() -> Iterator[np.ndarray]:
            # By then the error comes mostly from interactions, and a query's complement cancels those of pairs.
            if len(asked) >= _MIRROR_AFTER * len(arms):
                yield from posterior.most_telling(shares < 0.5, 0.5)
            for attempt in range(_WIDENINGS):
                yield from posterior.most_telling(posterior.draw(_DRAWS, 2.0**attempt, self._rng), shares.mean(0))

        subsets = (frozenset(s for index in np.flatnonzero(keep) for s in arms[index]) for keep in candidates())
        return list(islice((subset for subset in subsets if subset not in asked), 1))

    def _design(self, arms: Arms) -> tuple[np.ndarray, np.ndarray]:
        return _shares(self.seen, arms), np.array([self._chunk_of[arm[0]] for arm in arms])

    def _posterior(self, arms: Arms) -> Posterior:
        return LinearModel(*self._design(arms)).fit(self._rewards())

    def _rewards(self) -> np.ndarray:
        return np.array([values.mean() for values in self.seen.values()])


def _shares(subsets: Iterable[Subset], arms: Arms) -> np.ndarray:
    """How much of each arm every subset keeps."""
    return np.array([[len(subset.intersection(arm)) / len(arm) for arm in arms] for subset in subsets])


def _regrouped(chunks: Arms, active: list[int], count: int) -> Arms:
    """The active segments by chunk, or in `count` even runs where the chunks are too many or too uneven."""
    wanted = set(active)
    arms = [arm for chunk in chunks if (arm := [segment for segment in chunk if segment in wanted])]
    if len(arms) <= count and max(map(len, arms)) <= max(1, len(active) / 3):
        return arms
    return [run.tolist() for run in np.array_split(active, min(count, len(active)))]
