"""ARC-JSD (Li et al., arXiv 2505.16415): a sentence matters as much as its removal moves the model's predictions."""

from __future__ import annotations

import threading
import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.attribution import Attribution, ClaimScores, SentenceScore, TokenScore
from ..core.context import Context
from ..core.request import Request
from ..core.sources import Sources
from ..errors import ScoringError, SetupError
from ..models.local.handle import DEFAULT_MODEL, ModelHandle
from ..text.claims import Answer
from ..text.segments import Segment, Span
from .base import Scorer
from .fragments import Fragment, split_fragments

if TYPE_CHECKING:
    from ..models.local.layout import Layout
    from ..models.local.model import Effort, LocalModel
    from .reading import Reading, Scored

DEFAULT_WINDOW = 3072
QUESTION_CUT = "The question is longer than the room for it, so only its end was read."


class ArcJsd(Scorer):
    """Scores sentences on a local Hugging Face causal LM: a hub name, a folder, or a loaded model.

    By default the sources are read once, and each claim is rerun on that cache with one of its likeliest sentences
    masked. `exact=True` leaves every sentence out of the prompt in turn, as the paper does. `window` is the most
    source tokens read together; with `exact=True` it defaults to all that the model can take. `shortlist` fixes
    how many sentences are masked for each claim; the rest score 0.
    """

    method = "arc-jsd"
    local = leaves_one_out = True

    def __init__(
        self,
        model: Any = DEFAULT_MODEL,
        *,
        tokenizer: Any = None,
        exact: bool = False,
        window: int | None = None,
        shortlist: int | None = None,
        device: str | None = None,
        dtype: Any = None,
        trust_remote_code: bool = False,
    ) -> None:
        if window is not None and (not isinstance(window, int) or window < 16):
            raise SetupError(f"window must be a whole number of at least 16 tokens, not {window!r}.")
        if shortlist is not None and (exact or not isinstance(shortlist, int) or shortlist < 0):
            raise SetupError("shortlist must be a whole number of sentences, and doesn't go with exact=True.")
        self.handle = ModelHandle(model, tokenizer, device, dtype, trust_remote_code, rough=not exact)
        self.model_name, self.device = self.handle.name, self.handle.device
        self.incremental = self.handle.runs_beside_app  # a stream is read while the app's LLM writes
        self.exact, self.shortlist = exact, shortlist
        self.window = window or (None if exact else DEFAULT_WINDOW)

    def score(self, request: Request) -> Attribution:
        """Scores are in nats."""
        return self.handle.submit(partial(self._score, request)).result()

    def prepare(self, sources: Sources) -> None:
        """Load the model and encode the sources in the background. Dropping them stops the work and frees it."""
        if not self.handle.may_start_early:
            return
        stop, alive = threading.Event(), weakref.ref(sources)
        weakref.finalize(sources, stop.set)

        def read_ahead(number: int, model: LocalModel, layout: Layout, effort: Effort) -> None:
            if (given := alive()) is None:
                return
            Context.of(given).sentence_keys  # noqa: B018 (computed now, so that the check needn't)
            reading = self._reading(given, model, layout)
            del given
            if reading.read_ahead(number, effort):
                self.handle.submit(partial(read_ahead, number + 1), stop)

        self.handle.submit(partial(read_ahead, 0), stop)

    def _reading(self, sources: Sources, model: LocalModel, layout: Layout) -> Reading:
        from .reading import Reading

        if self not in sources.work:
            sources.work[self] = Reading(model, layout, Context.of(sources), self.exact, self.window, self.shortlist)
        return sources.work[self]

    def _score(self, request: Request, model: LocalModel, layout: Layout, effort: Effort) -> Attribution:
        answer, sentences = request.answer, request.context.sentences
        reading = self._reading(request.sources, model, layout)
        tail, cut = layout.tail(request.question)
        ids, spans = layout.encode(answer.clean)
        fragments = split_fragments(answer, spans, layout.answer_room, gaps=self.exact) if sentences else []
        scored = reading.score(tail, ids, fragments, effort)
        if not all(np.isfinite(part.tokens).all() and np.isfinite(part.scores).all() for part in scored):
            raise ScoringError("The model gave values that are not finite. Try dtype='float32'.")
        parts: list[list[tuple[Fragment, Scored]]] = [[] for _ in answer.segments if sentences]
        for fragment, part in zip(fragments, scored, strict=True):
            if fragment.claim is not None:
                parts[fragment.claim].append((fragment, part))
        claims = [_claim(answer, answer.segments[number], spans, own) for number, own in enumerate(parts)]
        totals = sum((part.scores for part in scored), np.zeros(len(sentences)))
        whole = len(reading.windows) == 1 and not cut and not any(fragment.origin for fragment in fragments)
        return Attribution(
            tuple(SentenceScore(*s[:3], score) for s, score in zip(sentences, totals.tolist(), strict=True)),
            tuple(claims),
            self.method,
            self.model_name,
            path="masked" if reading.masks else "prefix-cache" if model.shares_cache else "recompute",
            exact=whole and not reading.masks,
            calls=effort.calls,
            tokens_spent=effort.tokens,
            windows=len(reading.windows),
            notes=(QUESTION_CUT,) if cut else (),
        )


def _claim(answer: Answer, claim: Segment, spans: list[Span], parts: list[tuple[Fragment, Scored]]) -> ClaimScores:
    """A claim's scores, from those of its fragments."""
    if not parts:
        raise ScoringError("The tokenizer has no tokens for one of the claims.")
    tokens = [
        TokenScore(*answer.within(claim, *place), *values)
        for fragment, part in parts
        for place, values in zip(spans[fragment.start : fragment.end], part.tokens.tolist(), strict=True)
    ]
    return ClaimScores(
        *answer.original(claim.start, claim.end),
        tuple(np.sum([part.scores for _, part in parts], axis=0).tolist()),
        tuple(tokens),
        np.mean([part.attention for _, part in parts], axis=0),
    )
