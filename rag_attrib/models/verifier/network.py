"""DeBERTa-v3 (He et al., arXiv 2111.09543) with our low-rank adapter, for one statement at a time.

transformers' own forward pass projects all 512 relative positions again in every layer of every call, which costs as
much as 85 more tokens. Here that is done once, and the last layer is run only for the tokens that the heads read.
A statement's result never depends on what else is being checked, since nothing is padded or batched.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..memory import release_freed
from .encoding import Encoded, Role

Weights = Mapping[str, Tensor]
Product = Callable[[Tensor], Tensor]
MakeProduct = Callable[[Tensor, Tensor, Tensor], Product]  # from a weight, a bias and the first rows that they get

RANK = 16
_SCALE = 2.0
WORDS = "embeddings.word_embeddings.weight"
_QUERY, _KEY, _VALUE = (f"attention.self.{name}_proj" for name in ("query", "key", "value"))
_POOLER = "pooler.dense"
_ADAPTED = (_QUERY, _KEY, _VALUE, "attention.output.dense", "intermediate.dense", "output.dense")


def plain_product(weight: Tensor, bias: Tensor, _: Tensor) -> Product:
    return partial(functional.linear, weight=weight.to(bias.dtype), bias=bias)


class Network:
    """`base` holds the public model's tensors. An adapter is given with each call, so that it can be trained.

    The first call turns each matrix into a `product`, one at a time, so the whole model is never held in float32.
    """

    def __init__(
        self, config: Mapping[str, Any], base: Weights, frozen: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.config, self.device, self.dtype = config, device, dtype
        self.product: MakeProduct = plain_product
        self._layers, self._frozen = [f"encoder.layer.{n}." for n in range(config["num_hidden_layers"])], frozen
        named = {name.removeprefix("deberta."): tensor for name, tensor in base.items() if tensor.is_floating_point()}
        self._words = named.pop(WORDS)  # a third of the weights or more, and only ever looked up
        self._stored = {layer + name: named.pop(f"{layer}{name}.weight") for layer in self._layers for name in _ADAPTED}
        self._stored[_POOLER] = named.pop(f"{_POOLER}.weight")
        self._base = {name: tensor.to(device, dtype, copy=True) for name, tensor in named.items()}
        self._products: dict[str, Product] = {}
        self._merged: dict[str, tuple[Tensor, Tensor]] = {}
        places = self._norm("encoder.LayerNorm", self._base["encoder.rel_embeddings.weight"])
        self._places = {
            name: self._heads(functional.linear(places, self._stored[name].to(places), self._base[f"{name}.bias"]))
            for name in self._stored
            if name.endswith((_QUERY, _KEY))
        }

    def blank_adapter(self, generator: torch.Generator) -> dict[str, Tensor]:
        """One that changes nothing: the base model's three labels, and "no claim" as a faint copy of "neutral"."""
        width, labels = self.config["hidden_size"], self.config["label2id"]
        order = [labels[name] for name in ("entailment", "neutral", "contradiction", "neutral")]
        adapter = {
            "roles": torch.zeros(len(Role), width),
            "labels.weight": self._base["classifier.weight"][order].float().cpu(),
            "labels.bias": self._base["classifier.bias"][order].float().cpu() - torch.tensor([0, 0, 0, 4.0]),
            "faults.weight": torch.zeros(1, width),
            "faults.bias": torch.full((1,), -2.0),
        }
        for name in [_POOLER, *(layer + name for layer in self._layers[self._frozen :] for name in _ADAPTED)]:
            rows, columns = self._stored[name].shape
            adapter[f"{name}.down"] = torch.randn(RANK, columns, generator=generator) / math.sqrt(3 * columns)
            adapter[f"{name}.up"] = torch.zeros(rows, RANK)
        return adapter

    def merge(self, adapter: Weights) -> dict[str, Tensor]:
        """Before the first call, make the adapter's matrices part of the weights. Returns what is left of it."""
        rest = {name: tensor.to(self.device, torch.float32) for name, tensor in adapter.items()}
        for name in [name.removesuffix(".down") for name in adapter if name.endswith(".down")]:
            self._merged[name] = rest.pop(f"{name}.up"), rest.pop(f"{name}.down")
        return rest

    def __call__(
        self, encoded: Encoded, adapter: Weights, watch: Callable[[Tensor], None] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Log-probabilities in `Entailment`'s order, and a logit of being at fault for each of the claim's tokens.

        `watch` gets the attention of each layer but the last.
        """
        count = len(encoded.ids)
        hidden = self._norm("embeddings.LayerNorm", self._words[encoded.ids].to(self.device, self.dtype))
        buckets, read = self._buckets(count), [0, *range(count - 1 - len(encoded.spans), count - 1)]
        for number, layer in enumerate(self._layers):
            if number == self._frozen:
                hidden = hidden + adapter["roles"][encoded.roles].to(self.dtype)
            last = layer is self._layers[-1]
            hidden, weights = self._layer(layer, hidden, read if last else slice(None), buckets, adapter)
            if watch and not last:
                watch(weights)
        pooled = functional.gelu(self._linear(_POOLER, hidden[0], adapter)).float()
        labels = functional.linear(pooled, adapter["labels.weight"], adapter["labels.bias"])
        faults = functional.linear(hidden[1:].float(), adapter["faults.weight"], adapter["faults.bias"])
        return labels.log_softmax(-1), faults[:, 0]

    def _layer(
        self, layer: str, hidden: Tensor, rows: list[int] | slice, buckets: Tensor, adapter: Weights
    ) -> tuple[Tensor, Tensor]:
        """The next hidden states of `rows`, and their attention."""
        query, key, value = (self._heads(self._linear(layer + name, hidden, adapter)) for name in _ADAPTED[:3])
        to_place = _by_token(query @ self._places[layer + _KEY].index_select(1, buckets[0]).mT)
        from_place = _by_token(key @ self._places[layer + _QUERY].index_select(1, buckets[1]).mT).mT
        scale = 1 / math.sqrt(3 * query.shape[-1])
        weights = torch.baddbmm(to_place + from_place, query, key.mT, beta=scale, alpha=scale)[:, rows].softmax(-1)
        attended = self._linear(layer + "attention.output.dense", (weights @ value).transpose(0, 1).flatten(1), adapter)
        hidden = self._norm(layer + "attention.output.LayerNorm", hidden[rows] + attended)
        wide = functional.gelu(self._linear(layer + "intermediate.dense", hidden, adapter))
        hidden = hidden + self._linear(layer + "output.dense", wide, adapter)
        return self._norm(layer + "output.LayerNorm", hidden), weights

    def _buckets(self, count: int) -> Tensor:
        """The position table's row for each offset from 1 - `count` to `count`, seen from a query and from a key.
        Distances are exact up to `near`, and logarithmic beyond."""
        span, furthest = self.config["position_buckets"], self.config["max_position_embeddings"]
        near, distance = span // 2, torch.arange(1 - count, count + 1) * torch.tensor([[-1], [1]])
        far = torch.ceil(torch.log(distance.abs().float() / near) / math.log((furthest - 1) / near) * (near - 1)) + near
        bucket = torch.where(distance.abs() <= near, distance, far * distance.sign())
        return (bucket.long() + span).clamp(0, 2 * span - 1).to(self.device)

    def _linear(self, name: str, rows: Tensor, adapter: Weights) -> Tensor:
        if name not in self._products:
            weight, make = self._stored.pop(name).to(self.device, torch.float32, copy=True), self.product
            if name in self._merged:
                weight.addmm_(*self._merged.pop(name), alpha=_SCALE)
            make = plain_product if name == _POOLER else make  # it gets one row
            self._products[name] = make(weight, self._base[f"{name}.bias"], rows)
            release_freed()  # or the copies in float32 leave holes that add up to the model's whole size
        result = self._products[name](rows)
        if f"{name}.down" not in adapter:
            return result
        down, up = (adapter[f"{name}.{part}"].to(self.dtype) for part in ("down", "up"))
        return result + functional.linear(_SCALE * functional.linear(rows, down), up)

    def _norm(self, name: str, rows: Tensor) -> Tensor:
        weight, bias = self._base[f"{name}.weight"], self._base[f"{name}.bias"]
        return functional.layer_norm(rows, weight.shape, weight, bias, self.config["layer_norm_eps"])

    def _heads(self, rows: Tensor) -> Tensor:
        return rows.unflatten(-1, (self.config["num_attention_heads"], -1)).transpose(0, 1).contiguous()


def _by_token(by_offset: Tensor) -> Tensor:
    """From [heads, token, offset] to [heads, token, the token at that offset]. Each row starts one place earlier than
    the last, so a view does it (Huang et al., arXiv 1809.04281)."""
    heads, count, offsets = by_offset.shape
    return by_offset.flatten(1)[:, count - 1 : -1].view(heads, count, offsets - 1)[..., :count]
