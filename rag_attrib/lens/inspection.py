"""Score every head and MLP for one answer, as the ARC-JSD paper does."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from ..core.limits import check_request
from ..core.request import Request
from ..core.verdict import Citation
from ..errors import InputError, LimitError
from ..models.local.devices import weights_of
from ..models.local.divergence import compare
from ..models.local.handle import DEFAULT_MODEL, ModelHandle
from ..models.local.layout import Layout, window_of
from ..models.local.model import unembed
from ..runtime import giving_way, model_thread, sized, until
from ..scorers.arc_jsd import ArcJsd
from .components import Anatomy, trace
from .results import LensResult, MaskingResult
from .steering import mask_heads
from .tokens import token_text, whole_characters

T = TypeVar("T")

_ROWS = 128
_WORK = 50_000  # its place in the queue: that of a check of so many characters


class _Prompts(NamedTuple):
    full: list[int]
    ablated: list[int]
    written: list[int]
    sentence: Citation


def spearman(a: Sequence[float], b: Sequence[float]) -> float | None:
    """None where either side is constant. Ties share their mean rank."""
    ranks = [(np.sign(np.subtract.outer(values, values))).sum(1) for values in (a, b)]
    return float(np.corrcoef(ranks)[0, 1]) if all(rank.any() for rank in ranks) else None


def _on_model_thread(work: Callable[[], T]) -> T:
    """No other thread of ours touches a device. Checks may overtake, and an interrupted caller stops the work."""
    with sized(_WORK):
        return until(None, lambda: model_thread.submit(giving_way()(work)).result())


class Lens:
    """Takes a hub name, a folder or a loaded model, which it leaves untouched. For one thread at a time."""

    def __init__(
        self,
        model: Any = DEFAULT_MODEL,
        *,
        tokenizer: Any = None,
        exact: bool = False,
        device: str | None = None,
        dtype: Any = None,
        trust_remote_code: bool = False,
    ) -> None:
        handle = ModelHandle(model, tokenizer, device, dtype, trust_remote_code)
        self.model, self.tokenizer = _on_model_thread(handle.own_copy)
        self._anatomy = Anatomy(self.model)
        self._layout = Layout(self.tokenizer, window_of(self.model))
        self.scorer = ArcJsd(self.model, tokenizer=self.tokenizer, exact=exact)

    def inspect(self, *, question: str = "", answer: str, sources: Iterable[Any]) -> LensResult:
        """Compare each component's lens distribution with the full context and without the top sentence."""
        return _on_model_thread(partial(self._inspect, self._prompts(question, answer, sources)))

    @torch.inference_mode()
    def _inspect(self, prompts: _Prompts) -> LensResult:
        anatomy, written = self._anatomy, prompts.written
        full, ablated = (trace(anatomy, ids, len(written)) for ids in (prompts.full, prompts.ablated))
        heads, mlps, head_gain, attention_gain, mlp_gain, decoded = [], [], [], [], [], []
        for layer, before in enumerate(full.before):
            writes, others = (anatomy.head_writes(layer, run.merged[layer]) for run in (full, ablated))
            with_mlp = torch.cat([writes, full.mlps[layer][None]]), torch.cat([others, ablated.mlps[layer][None]])
            *by_head, by_mlp = self._jsd(*with_mlp, written)
            attended = before + writes.sum(0)
            tops = self._top_tokens(torch.stack([before, attended, attended + full.mlps[layer], *(before + writes)]))
            start, middle, end, *each = self._closeness(tops, written)
            heads.append(by_head)
            mlps.append(by_mlp)
            head_gain.append([value - start for value in each])
            attention_gain.append(middle - start)
            mlp_gain.append(end - middle)
            decoded.append([token_text(self.tokenizer, token) for token in tops[2].tolist()])
        correlation = {"attention": spearman(attention_gain, np.mean(heads, axis=1)), "mlp": spearman(mlp_gain, mlps)}
        tokens = [token_text(self.tokenizer, token) for token in written]
        words = whole_characters(self.tokenizer, written)
        return LensResult(
            prompts.sentence, heads, mlps, head_gain, attention_gain, mlp_gain, correlation, tokens, decoded, words
        )

    def masking_test(
        self,
        *,
        question: str = "",
        answer: str,
        sources: Iterable[Any],
        heads: Sequence[tuple[int, int]] | None = None,
        draws: int = 3,
        seed: int = 0,
    ) -> MaskingResult:
        """Mask `heads`, by default this answer's top 10, and then as many random heads, averaged over `draws`."""
        given = list(check_request(question, answer, sources))
        heads = self.inspect(question=question, answer=answer, sources=given).top_heads() if heads is None else heads
        prompts, rng = self._prompts(question, answer, given), random.Random(seed)
        everything = [
            (layer, head) for layer in range(len(self._anatomy.layers)) for head in range(self._anatomy.heads)
        ]
        choices = [heads, *(rng.sample(everything, len(heads)) for _ in range(draws))]
        moved = _on_model_thread(partial(self._moved, prompts, choices))
        return MaskingResult(float(moved[0]), float(moved[1:].mean()))

    @torch.inference_mode()
    def _moved(self, prompts: _Prompts, choices: list[Sequence[tuple[int, int]]]) -> np.ndarray:
        def masked(chosen: Sequence[tuple[int, int]]) -> Tensor:
            with mask_heads(self.model, chosen):
                return trace(self._anatomy, prompts.full, len(prompts.written)).final

        others = [masked(chosen) for chosen in choices]
        return compare(partial(unembed, self.model), masked([]), others, prompts.written)[0].sum(1)

    def _prompts(self, question: str, answer: str, sources: Iterable[Any]) -> _Prompts:
        request = Request.parse(question, answer, sources)
        context, parsed, layout = request.context, request.answer, self._layout
        if not parsed.segments or not context.sentences:
            raise InputError("The lens needs an answer with some text, and at least one source.")
        written, (tail, cut) = layout.encode(parsed.clean.rstrip())[0], layout.tail(question)
        windows = layout.windows(context, context.distinct_sources, None)
        if cut or len(windows) > 1 or len(written) > layout.answer_room:
            raise LimitError(
                "The lens needs the sources, the question and the answer to fit the model's window together."
            )
        scores = [s.score for s in self.scorer.score(request).sentences]
        top = int(np.argmax(scores))
        ids, rest = windows[0].ids, tail + written[:-1]
        units = np.array([*context.original, -1])[windows[0].owner]
        kept = [token for token, unit in zip(ids, units, strict=True) if unit != context.original[top]]
        return _Prompts(ids + rest, kept + rest, written, Citation(*context.sentences[top], scores[top]))

    def _logits(self, vectors: Tensor) -> Tensor:
        """The lens: W_U · final_norm(v)."""
        return unembed(self.model, self._anatomy.final_norm(vectors.to(self.model.dtype)))

    def _jsd(self, full: Tensor, ablated: Tensor, written: list[int]) -> list[float]:
        values = compare(self._logits, full.flatten(0, 1), [ablated.flatten(0, 1)], written * len(full))[0]
        return values.reshape(len(full), -1).sum(1).tolist()

    def _top_tokens(self, vectors: Tensor) -> Tensor:
        tops = [self._logits(rows).argmax(-1) for rows in vectors.flatten(0, 1).split(_ROWS)]
        return torch.cat(tops).view(vectors.shape[:2])

    def _closeness(self, tops: Tensor, written: list[int]) -> list[float]:
        """The mean cosine between the rows of W_U for the decoded tokens and for the written ones."""
        rows = weights_of(self.model.get_output_embeddings(), tops.device)["weight"]
        return cosine_similarity(rows[tops].float(), rows[written].float(), dim=-1).mean(-1).tolist()
