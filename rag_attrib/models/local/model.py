"""Teacher-forced passes of a local causal LM, on a shared cache where its architecture allows."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from inspect import signature
from typing import Any

import torch
from torch import Tensor

from ...errors import ScoringError
from ...runtime import checkpoint, giving_way
from .._private import set_attention, swappable_attention
from . import attention
from .attention import Layers, Pass, Watcher
from .devices import input_device
from .watch import Heads

logger = logging.getLogger("rag_attrib")

STEP = 512  # scored tokens in one forward call; eight times as many where they are only read
_PLAIN_LAYERS = {"full_attention", "sliding_attention"}


@dataclass(frozen=True)
class Cache:
    """The keys and values of `ids`. Never changed, so requests can share it."""

    ids: Sequence[int] = ()
    layers: Layers = field(default_factory=list)

    @cached_property
    def size(self) -> int:
        """In bytes."""
        return sum(part.nbytes for layer in self.layers for part in layer)

    def shared_with(self, ids: Sequence[int]) -> int:
        differences = (n for n, (ours, theirs) in enumerate(zip(self.ids, ids, strict=False)) if ours != theirs)
        return next(differences, min(len(self.ids), len(ids)))


class RecentCaches:
    """The caches of the sources that were read last, in at most `room` bytes."""

    def __init__(self, room: int) -> None:
        self._room, self._kept = room, dict[tuple[int, ...], Cache]()

    def get(self, ids: Sequence[int]) -> Cache | None:
        return self._kept.get(tuple(ids))

    def keep(self, cache: Cache) -> None:
        self._kept.pop(key := tuple(cache.ids), None)
        if 0 < cache.size <= self._room:
            self._kept[key] = cache
        while sum(own.size for own in self._kept.values()) > self._room:
            del self._kept[next(iter(self._kept))]

    def clear(self) -> None:
        self._kept.clear()


@dataclass(frozen=True)
class Branch:
    """`ids` run after the first `prefix` cached tokens, blind to the `hidden` ones. The last `rows` are wanted."""

    ids: Sequence[int]
    prefix: int
    rows: int
    hidden: Sequence[int] = ()


@dataclass
class Effort:
    """What one request has cost so far, and the size of its calls."""

    step: int = STEP
    calls: int = 0
    tokens: int = 0

    def spend(self, tokens: int) -> None:
        checkpoint()
        self.calls += 1
        self.tokens += tokens


def unembed(model: Any, hidden: Tensor) -> Tensor:
    """The model's head, with the scaling and the cap that some architectures put after it."""
    config, logits = model.config.get_text_config(), model.get_output_embeddings()(hidden)
    scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
    if scale != 1:
        logits = logits.float() * scale
    cap = getattr(config, "final_logit_softcapping", None)
    return torch.tanh(logits.float() / cap) * cap if cap else logits


class LocalModel:
    """Runs a model that is ours to change. A "state" is what `logits` turns into one next-token prediction."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.config = model.config.get_text_config()
        self.device = input_device(model)
        self._offloaded = any(weight.is_meta for weight in model.parameters())
        self.shares_cache = self._try_shared_cache()
        self.opening = Cache()  # of a prompt that starts as all do
        self.recent = RecentCaches(0)
        self.heads: Heads = {}  # those that look at a claim's evidence

    def read(
        self,
        ids: Sequence[int],
        start: int,
        cache: Cache,
        effort: Effort,
        watch: Callable[[int], Watcher] | None = None,
    ) -> tuple[Tensor, Cache]:
        """The states at `ids[start:]`, and the cache of all `ids`. Whatever `cache` shares with them is reused.

        `watch` is told how many of a forward call's rows are wanted, and gives what sees their attention.
        """
        if not self.shares_cache:
            return self._recompute(ids, len(ids) - start, effort), Cache(ids)
        done, layers, states = min(cache.shared_with(ids), start), cache.layers, []
        while done < len(ids):
            only_read = start - done > effort.step // 4 or start == len(ids)
            end = min(start, done + 8 * effort.step) if only_read else min(len(ids), done + effort.step)
            run = Pass(layers, done, torch.arange(done, end, device=self.device))
            if watch and not only_read and end > start:
                run.watch = watch(end - max(done, start))
            output = self._forward(ids[done:end], run, effort)
            states.append(output.last_hidden_state[0, max(0, start - done) :].clone())
            done, layers = end, run.layers
        return torch.cat(states) if states else torch.empty(0), Cache(ids, layers)

    def branch(self, cache: Cache, branches: Sequence[Branch], effort: Effort) -> Iterator[Tensor]:
        """Each branch's states. Short branches are packed into one call, and all read the same cache."""
        batch: list[Branch] = []
        for branch in branches:
            if batch and sum(len(b.ids) for b in batch) + len(branch.ids) > effort.step:
                yield from self._packed(cache, batch, effort)
                batch = []
            if not branch.hidden and (len(branch.ids) > effort.step or not self.shares_cache):
                ids = [*cache.ids[: branch.prefix], *branch.ids]
                yield self.read(ids, len(ids) - branch.rows, cache, effort)[0]
            else:
                batch.append(branch)
        if batch:
            yield from self._packed(cache, batch, effort)

    def logits(self, states: Tensor) -> Tensor:
        """Ask for a few rows at a time: each is as long as the vocabulary."""
        return unembed(self.model, states) if self.shares_cache else states

    def _packed(self, cache: Cache, batch: list[Branch], effort: Effort) -> Iterator[Tensor]:
        cached, total = max(b.prefix for b in batch), sum(len(b.ids) for b in batch)
        visible = torch.zeros(total, cached + total, dtype=torch.bool)
        ends = [0]
        for branch in batch:
            start, end = ends[-1], ends[-1] + len(branch.ids)
            visible[start:end, : branch.prefix] = True
            visible[start:end, list(branch.hidden)] = False
            visible[start:end, cached + start : cached + end] = torch.ones(
                end - start, end - start, dtype=torch.bool
            ).tril()
            ends.append(end)
        positions = torch.cat([torch.arange(b.prefix, b.prefix + len(b.ids)) for b in batch])
        run = Pass(cache.layers, cached, positions.to(self.device), visible.to(self.device), keep=False)
        states = self._forward([token for b in batch for token in b.ids], run, effort).last_hidden_state[0]
        for branch, end in zip(batch, ends[1:], strict=True):
            yield states[end - branch.rows : end].clone()

    def _forward(self, ids: Sequence[int], run: Pass, effort: Effort) -> Any:
        effort.spend(len(ids))
        token = attention.current.set(run)
        try:
            # A pass that overtook this one inside a layer could put that layer's weights away again.
            with giving_way(False) if self._offloaded else nullcontext():
                inputs = torch.tensor([ids], device=self.device)
                return self._body(input_ids=inputs, position_ids=run.positions[None], use_cache=False)
        finally:
            attention.current.reset(token)

    def _recompute(self, ids: Sequence[int], rows: int, effort: Effort) -> Tensor:
        if not rows:
            return torch.empty(0)
        effort.spend(len(ids))
        only = {"logits_to_keep": rows} if "logits_to_keep" in signature(self.model.forward).parameters else {}
        output = self.model(input_ids=torch.tensor([ids], device=self.device), use_cache=False, **only)
        return output.logits[0, -rows:].clone()

    @torch.inference_mode()
    def _try_shared_cache(self) -> bool:
        """Switch to our attention function if packed branches then reproduce the stock model's predictions."""
        layer_types = set(getattr(self.config, "layer_types", None) or ())
        stock = swappable_attention(self.model)
        if stock is None or layer_types - _PLAIN_LAYERS:
            return False
        if getattr(self.config, "attn_logit_softcapping", None):
            set_attention(self.model, stock := "eager")  # the fused kernels drop the cap
        ids = [(7 + 13 * n) % min(self.config.vocab_size, 1000) for n in range(24)]
        expected = self._recompute(ids, 4, Effort()).float().log_softmax(-1)
        try:
            decoder = self.model.get_decoder()
            self._body = self.model.base_model if decoder is self.model else decoder
            set_attention(self.model, attention.NAME)
            self.shares_cache = True
            cache = self.read(ids[:20], 20, Cache(), Effort())[1]
            *_, states = self.branch(cache, [Branch(ids[:5], 9, 1), Branch(ids[20:], 20, 4)], Effort())
            error = (unembed(self.model, states).to(expected).log_softmax(-1) - expected).abs().mean() / expected.std()
            tolerance = 1e-3 if states.dtype == torch.float32 else 0.1
            if len(cache.layers) == self.config.num_hidden_layers and error < tolerance:
                return True
        except ScoringError:
            set_attention(self.model, stock)
            raise
        except Exception as error:
            logger.debug("The shared cache failed with %s.", type(error).__name__)
        logger.info("%s can't share a cache, so each ablation is a whole pass.", type(self.model).__name__)
        set_attention(self.model, stock)
        return False
