"""Log-probs from a local model, for prompts given as text."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ..logprobs import Logprobs, PromptTooLongError
from ..meter import Meter
from .handle import ModelHandle

if TYPE_CHECKING:
    from .layout import Layout
    from .model import Cache, Effort, LocalModel


class LocalRoute:
    """Serves one request: it keeps the last prompt's cache, since subsets often begin alike."""

    name = "local"
    concurrency = 1

    def __init__(self, handle: ModelHandle) -> None:
        self._handle = handle
        self._cache: Cache | None = None

    def check_fits(self, prompt: str, answer: str, meter: Meter) -> None:
        """`score` does."""

    def score(self, prompt: str, answer: str, meter: Meter) -> Logprobs:
        return self._handle.submit(partial(self._score, prompt, answer, meter)).result()

    def _score(
        self, prompt: str, answer: str, meter: Meter, model: LocalModel, layout: Layout, effort: Effort
    ) -> Logprobs:
        from .divergence import compare
        from .model import Cache

        written, spans = layout.encode(answer)
        ids = layout.turn(prompt)
        if len(ids) + len(written) > layout.limit:
            raise PromptTooLongError("The prompt and the answer don't fit the model's window.")
        meter.call()
        states, self._cache = model.read(ids + written[:-1], len(ids) - 1, self._cache or Cache(), effort)
        _, values, top = compare(model.logits, states, [], written)
        meter.read(effort.tokens)
        return Logprobs(spans, values[0].tolist(), top.tolist())
