"""What each attention head and each MLP writes to the residual stream."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import SetupError
from ..models.local.devices import input_device, weights_of
from ..runtime import checkpoint


class Component(NamedTuple):
    """An attention head, or with `head=None` the layer's MLP."""

    layer: int
    head: int | None = None


class _Names(NamedTuple):
    layers: str = "layers"
    final_norm: str = "norm"
    projection: str = "self_attn.o_proj"
    mlp: str = "mlp"  # the last module before the MLP's output joins the residual
    attention_norm: str | None = None  # an RMS norm between the projection and the residual


_ARCHITECTURES = {
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3", "gemma", "phi3", "smollm3"), _Names()),
    **dict.fromkeys(
        ("gemma2", "gemma3_text"), _Names(mlp="post_feedforward_layernorm", attention_norm="post_attention_layernorm")
    ),
    "gpt2": _Names("h", "ln_f", "attn.c_proj"),
}


class Anatomy:
    """Where a model's parts are."""

    def __init__(self, model: Any) -> None:
        kind = getattr(getattr(model, "config", None), "model_type", type(model).__name__)
        if kind not in _ARCHITECTURES:
            raise SetupError(f"The lens doesn't know the architecture {kind!r}. It knows {', '.join(_ARCHITECTURES)}.")
        names = _ARCHITECTURES[kind]
        self.body, self.device = model.base_model, input_device(model)
        self.heads: int = model.config.num_attention_heads
        self.layers = list(self.body.get_submodule(names.layers))
        self.final_norm = self.body.get_submodule(names.final_norm)
        self.projections = [layer.get_submodule(names.projection) for layer in self.layers]
        self.mlps = [layer.get_submodule(names.mlp) for layer in self.layers]
        self.norms = [names.attention_norm and layer.get_submodule(names.attention_norm) for layer in self.layers]

    def head_writes(self, layer: int, merged: Tensor) -> Tensor:
        """[heads, tokens, width], from the projection's input. They sum to what attention adds to the residual.

        A bias is shared equally. A norm after attention scales every head as it scales their sum.
        """
        projection, norm = self.projections[layer], self.norms[layer]
        own = weights_of(projection, merged.device)
        weight = own["weight"].T if isinstance(projection, torch.nn.Linear) else own["weight"]
        writes = merged.float().unflatten(-1, (self.heads, -1)).transpose(0, 1) @ weight.float().unflatten(
            0, (self.heads, -1)
        )
        if "bias" in own:
            writes = writes + own["bias"] / self.heads
        if norm:
            gain = 1 + weights_of(norm, merged.device)["weight"]
            writes = writes * torch.rsqrt(writes.sum(0).pow(2).mean(-1, keepdim=True) + norm.eps) * gain
        return writes


@dataclass
class Trace:
    """For each layer, at the last positions of one pass. All is on one device, wherever the layers ran."""

    before: list[Tensor]  # the residual that enters the layer
    merged: list[Tensor]  # the heads' outputs, side by side
    mlps: list[Tensor]
    final: Tensor  # after the last norm


def trace(anatomy: Anatomy, ids: Sequence[int], rows: int) -> Trace:
    before: list[Tensor] = []
    merged: list[Tensor] = []
    mlps: list[Tensor] = []

    def last(states: Tensor) -> Tensor:
        checkpoint()
        return states[0, -rows:].to(anatomy.device, copy=True)

    def keep(into: list[Tensor]) -> Callable[..., None]:
        return lambda _, inputs, output=None: into.append(last(inputs[0] if output is None else output))

    with ExitStack() as hooks:
        for layer, projection, mlp in zip(anatomy.layers, anatomy.projections, anatomy.mlps, strict=True):
            hooks.enter_context(layer.register_forward_pre_hook(keep(before)))
            hooks.enter_context(projection.register_forward_pre_hook(keep(merged)))
            hooks.enter_context(mlp.register_forward_hook(keep(mlps)))
        output = anatomy.body(input_ids=torch.tensor([ids], device=anatomy.device), use_cache=False)
    return Trace(before, merged, mlps, last(output.last_hidden_state))
