"""CAMAB (arXiv 2506.19977): a bandit finds the sentences that make the answer likely, from log-probs alone."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

import numpy as np

from ..core.attribution import Attribution, ClaimScores, SentenceScore, TokenScore
from ..core.request import Request
from ..errors import SetupError
from ..models.api.probe import ROUTES, choose_route
from ..models.api.server import Server
from ..models.local.handle import DEFAULT_MODEL, ModelHandle
from ..models.local.subsets import LocalRoute
from ..models.logprobs import jsd_bound
from ..models.meter import Meter
from .bandit import Bandit, Subset
from .base import Scorer
from .queries import LogprobSource, Queries

_NOTHING: Subset = frozenset()


class _Found(NamedTuple):
    means: np.ndarray
    deviations: np.ndarray
    claims: tuple[ClaimScores, ...] = ()
    interactions: tuple[tuple[int, int, float], ...] = ()
    windows: int = 0


class Camab(Scorer):
    """Scores sentences through a log-prob API, or on a local model where there is no `client`.

    Args:
        model: The served model's name; or a hub name, a folder or a loaded model.
        client: Your `openai` client: sync, async or Azure. Its retries and time-out apply.
        budget: The most subsets of the sources to ask about, counting all of them and none.
        seed: The same seed and replies give the same scores.
        route: How to get log-probs. By default a first probe picks the best that the server has.
        concurrency: How many subsets are drawn, and sent, at a time. The default is 4 where each takes one call,
            and otherwise 1.
        max_calls: The most requests for one answer. Some routes need many for each subset.
    """

    method = "camab"

    def __init__(
        self,
        model: Any = DEFAULT_MODEL,
        *,
        client: Any = None,
        budget: int = 40,
        seed: int = 0,
        route: str | None = None,
        concurrency: int | None = None,
        max_calls: int = 2000,
        tokenizer: Any = None,
        device: str | None = None,
        dtype: Any = None,
        trust_remote_code: bool = False,
    ) -> None:
        numbers = {
            "budget": (budget, 2),
            "seed": (seed, 0),
            "concurrency": (1 if concurrency is None else concurrency, 1),
            "max_calls": (max_calls, 1),
        }
        for name, (value, least) in numbers.items():
            if not isinstance(value, int) or value < least:
                raise SetupError(f"{name} must be a whole number of at least {least}, not {value!r}.")
        if route is not None and (route not in ROUTES or client is None):
            raise SetupError(f"route needs a client, and must be one of {list(ROUTES)}.")
        if client is not None and not (
            isinstance(model, str) and hasattr(client, "base_url") and hasattr(client, "post")
        ):
            raise SetupError("client must be an openai client, and model the name that it serves.")
        self._backend = (
            ModelHandle(model, tokenizer, device, dtype, trust_remote_code) if client is None else Server(client, model)
        )
        self.model_name = self._backend.name if isinstance(self._backend, ModelHandle) else model
        self.device = self._backend.device if isinstance(self._backend, ModelHandle) else device
        self.budget, self.seed, self.concurrency, self.max_calls = budget, seed, concurrency, max_calls
        self.local = client is None
        self._named_route = route
        self._route: LogprobSource | None = None
        self._probing = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_probing": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _probing=threading.Lock())

    def route(self) -> LogprobSource:
        if isinstance(self._backend, ModelHandle):
            return LocalRoute(self._backend)
        with self._probing:
            self._route = self._route or choose_route(self._backend, self._named_route)
        return self._route

    def score(self, request: Request) -> Attribution:
        """A score is a posterior mean: how much the sentence raises the mean log-prob of the answer's tokens."""
        context, route, meter = request.context, self.route(), Meter(self.max_calls)
        queries = Queries(route, meter, context, request.question, request.answer)
        found = _Found(np.zeros(len(context.sentences)), np.zeros(len(context.sentences)))
        if request.answer.segments and context.sentences:
            found = self._search(queries)
        return Attribution(
            tuple(
                SentenceScore(*sentence[:3], float(mean), float(deviation))
                for sentence, mean, deviation in zip(context.sentences, found.means, found.deviations, strict=True)
            ),
            found.claims,
            self.method,
            self.model_name,
            path=route.name,
            exact=all(result.exact for result in queries.results.values()),
            calls=meter.calls,
            tokens_spent=meter.tokens,
            windows=found.windows,
            queries=len(queries.results),
            interactions=found.interactions,
            notes=(f"max_calls={self.max_calls} ended the search early.",) if queries.capped else (),
        )

    def _search(self, queries: Queries) -> _Found:
        """A claim is judged in the window that makes it likeliest, and those windows share the budget."""
        context, nothing = queries.context, queries.values(_NOTHING)
        read = [at for source in context.read for at in context.by_source[source]]
        windows = queries.windows(sorted({context.original[at] for at in read}), self.budget)
        best = queries.by_claim(np.array([queries.values(window) for window in windows])).argmax(0)
        chosen, rng = [windows[number] for number in sorted(set(best))], np.random.default_rng(self.seed)
        means, deviations = np.zeros((2, len(context.sentences)))
        by_claim = np.zeros((len(means), len(best)))
        interactions: list[tuple[int, int, float]] = []
        for done, window in enumerate(chosen):
            chunks = [[index for index in chunk if index in window] for chunk in context.by_source]
            seen = {_NOTHING: nothing, window: queries.values(window)}
            bandit = Bandit(chunks, queries.values_of_all, seen, rng, self.concurrency or queries.route.concurrency)
            bandit.run((self.budget - len(queries.results)) // (len(chosen) - done))
            mean, deviation = bandit.scores()
            segments, by_token = list(mean), np.array(list(mean.values()))
            means[segments], by_claim[segments] = by_token.mean(1), queries.by_claim(by_token)
            deviations[list(deviation)] = list(deviation.values())
            interactions += bandit.interactions()
        means, deviations, by_claim = (values[context.original] for values in (means, deviations, by_claim))
        claims = tuple(_claim(queries, n, windows[number], by_claim[:, n]) for n, number in enumerate(best))
        return _Found(means, deviations, claims, tuple(interactions), len(windows))


def _claim(queries: Queries, number: int, window: Subset, scores: np.ndarray) -> ClaimScores:
    answer, tokens = queries.answer, queries.ranges()[number]
    claim, full = answer.segments[number], queries.ask(window)
    logprob, prior = np.array(full.values[tokens]), np.array(queries.ask(_NOTHING).values[tokens])
    values = np.stack([jsd_bound(logprob, prior), logprob, prior, np.array(full.top[tokens])], axis=1).tolist()
    scored = [
        TokenScore(*answer.within(claim, *span), *row) for span, row in zip(full.spans[tokens], values, strict=True)
    ]
    return ClaimScores(*answer.original(claim.start, claim.end), tuple(scores.tolist()), tuple(scored))
