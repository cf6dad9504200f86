"""One request's log-prob queries: the answer, given some of the source sentences."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import wait
from functools import partial
from typing import Protocol

import numpy as np

from ..core.context import Context
from ..errors import ScoringError
from ..models.logprobs import BadReplyError, Logprobs, PromptTooLongError
from ..models.meter import CallCapError, Meter
from ..models.prompt import OPENING, SOURCE_END, closing
from ..runtime import spawn
from ..text.claims import Answer
from ..text.control import defuse
from .bandit import Subset
from .fragments import token_range


class LogprobSource(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def concurrency(self) -> int: ...
    def score(self, prompt: str, answer: str, meter: Meter) -> Logprobs: ...
    def check_fits(self, prompt: str, answer: str, meter: Meter) -> None: ...


class Queries:
    """A subset holds original sentences, and stands for their copies too. None is paid for twice."""

    def __init__(self, route: LogprobSource, meter: Meter, context: Context, question: str, answer: Answer) -> None:
        self.route, self.meter, self.context, self.question, self.answer = route, meter, context, question, answer
        self.text = defuse(answer.clean[: max((claim.end for claim in answer.segments), default=0)])
        self.results: dict[Subset, Logprobs] = {}
        self.capped = False

    def prompt(self, subset: Subset) -> str:
        context, parts = self.context, []
        for source in context.distinct_sources:
            text, pieces, end = context.texts[source], [], 0
            for index in context.by_source[source]:
                sentence = context.sentences[index]
                if context.original[index] in subset:
                    pieces.append(text[end : sentence.end])
                end = sentence.end
            if pieces:
                parts.append(f"{context.headings[source]}\n{''.join(pieces).strip()}".strip() + SOURCE_END)
        return defuse(OPENING + "".join(parts) + closing(self.question))

    def ask(self, subset: Subset) -> Logprobs:
        if subset not in self.results:
            result = self.route.score(self.prompt(subset), self.text, self.meter)
            if list(result.spans) != list(next(iter(self.results.values()), result).spans):
                raise BadReplyError("The server split the answer into different tokens for different sources.")
            self.results[subset] = result
        return self.results[subset]

    def ranges(self) -> list[slice]:
        """Each claim's tokens."""
        spans = next(iter(self.results.values())).spans
        return [slice(*token_range(spans, claim.start, claim.end)) for claim in self.answer.segments]

    def values(self, subset: Subset) -> np.ndarray:
        """The log-probs of the claims' tokens, claim after claim. Their mean is the subset's reward."""
        values = np.array(self.ask(subset).values)
        return np.concatenate([values[tokens] for tokens in self.ranges()])

    def by_claim(self, values: np.ndarray) -> np.ndarray:
        """Each claim's mean, along a last axis that is laid out as `values` gives it."""
        ends = np.cumsum([tokens.stop - tokens.start for tokens in self.ranges()])
        return np.stack([part.mean(-1) for part in np.split(values, ends[:-1], axis=-1)], axis=-1)

    def values_of_all(self, subsets: list[Subset]) -> list[np.ndarray]:
        """Ask side by side. At the cap on calls, the results so far are returned."""
        futures = [spawn(partial(self.values, subset)) for subset in subsets]
        wait(futures)
        results = []
        for future in futures:
            if isinstance(future.exception(), CallCapError):
                self.capped = True
                break
            results.append(future.result())
        return results

    def windows(self, segments: Sequence[int], budget: int) -> list[Subset]:
        """`segments` in as few halves as the model can read, each asked about in full."""
        subset = frozenset(segments)
        if len(self.results) >= budget:
            raise ScoringError(f"The sources need more windows than budget={budget} allows. Raise the budget.")
        try:
            self.route.check_fits(self.prompt(subset), self.text, self.meter)
            self.ask(subset)
        except PromptTooLongError:
            if len(segments) < 2:
                raise
            half = len(segments) // 2
            return self.windows(segments[:half], budget) + self.windows(segments[half:], budget)
        return [subset]
