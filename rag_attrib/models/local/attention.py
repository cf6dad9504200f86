"""An attention function that reads a shared cache through a mask, and can be watched.

transformers calls it with each layer's queries, keys and values, after position encoding. Holding the keys here, and
not in a transformers cache, lets any number of branches read one copy, and keeps all of it under a sliding window.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from ...runtime import checkpoint

NAME = "rag_attrib"
_BLOCK = 96
_UNFUSED = {"cpu"}  # where torch's fused kernel is no faster than plain products, and in bfloat16 half as fast
Layers = list[tuple[Tensor, Tensor]]
Watcher = Callable[[int, Tensor], None]  # gets a layer's number and its [heads, queries, keys] weights


@dataclass
class Pass:
    """One forward call. Its keys are the first `cached` of `past`, followed by its own."""

    past: Layers
    cached: int
    positions: Tensor
    visible: Tensor | None = None  # [queries, keys]; None means causal
    watch: Watcher | None = None
    keep: bool = True
    layers: Layers = field(default_factory=list)
    layer: int = 0
    _masks: dict[tuple[int | None, torch.device], Tensor] = field(default_factory=dict)

    def mask(self, window: int | None, query: Tensor) -> Tensor:
        if (window, query.device) not in self._masks:
            keys = torch.cat([torch.arange(self.cached, device=self.positions.device), self.positions])
            distance = self.positions[:, None] - keys[None, :]
            visible = distance >= 0 if self.visible is None else self.visible
            if window is not None:
                visible = visible & (distance < window)
            mask = torch.zeros_like(visible, dtype=query.dtype).masked_fill_(~visible, -torch.inf)
            self._masks[window, query.device] = mask.to(query.device)
        return self._masks[window, query.device]


current: ContextVar[Pass] = ContextVar("rag_attrib_pass")


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    checkpoint()
    run = current.get()
    if attention_mask is not None or options.get("s_aux") is not None:
        raise NotImplementedError("this architecture brings its own mask or attention sinks")
    if run.cached:
        past_key, past_value = run.past[run.layer]
        key = torch.cat([past_key[:, :, : run.cached], key], dim=2)
        value = torch.cat([past_value[:, :, : run.cached], value], dim=2)
    if run.keep:
        run.layers.append((key, value))
    window = options.get("sliding_window", getattr(module.config, "sliding_window", None))
    window = window if window and window < key.shape[2] else None
    scale, cap = options.get("scaling") or query.shape[-1] ** -0.5, options.get("softcap")

    if run.watch or cap or query.device.type in _UNFUSED:
        output = _in_blocks(query[0] * scale, key[0], value[0], run.mask(window, query), cap, run)
    else:
        causal = not run.cached and run.visible is None and window is None
        output = _fused(query, key, value, None if causal else run.mask(window, query), scale)
    run.layer += 1
    return output.transpose(1, 2).contiguous(), None


def _fused(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """On CUDA, flash attention takes neither a mask nor float32, and the memory-efficient kernel no grouped heads.
    Together they would leave the plain kernel, whose memory is quadratic, so each query head gets its own keys.
    """
    key, value = (part.repeat_interleave(query.shape[1] // part.shape[1], dim=1) for part in (key, value))
    return scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None, scale=scale)


def _in_blocks(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, cap: float | None, run: Pass) -> Tensor:
    """Attention as plain products, a block of queries at a time. No query sees a later key, so those are skipped."""
    (heads, rows, size), groups = query.shape, len(key)
    key, value = key.contiguous(), value.contiguous()
    step, outputs = rows if run.watch else _BLOCK, []
    for start in range(0, rows, step):
        end = min(rows, start + step)
        keys = run.cached + end
        scores = (query[:, start:end].reshape(groups, -1, size) @ key[:, :keys].mT).view(heads, -1, keys)
        if cap:
            scores = torch.tanh(scores / cap) * cap
        weights = scores.add_(mask[start:end, :keys]).softmax(-1)
        if run.watch:
            run.watch(run.layer, weights)
        outputs.append((weights.view(groups, -1, keys) @ value[:, :keys]).view(heads, end - start, -1))
    return torch.cat(outputs, dim=1)[None]


AttentionInterface.register(NAME, attend)
