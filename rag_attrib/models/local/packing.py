"""Faster linear layers for an x86 CPU: in 8 bits, or else laid out once for oneDNN, and not in every product."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from .._private import Int8Operators, OneDnn, one_dnn
from ..int8 import Int8Linear, usable_operators
from .environment import SURELY_LIMITED

_TYPICAL_ROWS = 256
_FINE = 8


def in_few_shapes(function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """`function(rows)`, for one that treats each row alone and runs on oneDNN.

    If our limit on oneDNN's cache may have come too late, it gets only a multiple of 256 rows, or of 8 below that.
    """
    if SURELY_LIMITED:
        return function(rows)
    flat = rows.reshape(-1, rows.shape[-1])
    count = len(flat)
    bulk = count - count % _TYPICAL_ROWS
    parts = [function(flat[:bulk])] if bulk else []
    if count > bulk or not bulk:
        parts.append(function(nn.functional.pad(flat[bulk:], (0, 0, 0, -count % _FINE)))[: count - bulk])
    return (parts[0] if len(parts) == 1 else torch.cat(parts)).unflatten(0, rows.shape[:-1])


class PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear, operators: OneDnn) -> None:
        super().__init__()
        self.packed, self.bias = operators.reorder(linear.weight.detach(), _TYPICAL_ROWS), linear.bias
        self._linear = operators.linear

    def forward(self, rows: Tensor) -> Tensor:
        return in_few_shapes(lambda part: self._linear(part, self.packed, self.bias, "none", [], ""), rows)


class QuantisedLinear(nn.Module):
    """Its first call is the sample that its ranges are set by, and is still answered in float32. Later prompts must
    start from that call's cache: a text's first token has values a thousand times the others', which 8 bits spoil.
    """

    def __init__(self, linear: nn.Linear, operators: Int8Operators) -> None:
        super().__init__()
        self._exact: nn.Linear | None = linear
        self._operators = operators
        self._product: Int8Linear

    def forward(self, rows: Tensor) -> Tensor:
        if (linear := self._exact) is None:
            return in_few_shapes(self._product, rows)
        bias = rows.new_zeros(linear.out_features) if linear.bias is None else linear.bias
        self._product, self._exact = Int8Linear(linear.weight, bias, rows.flatten(0, -2)[1:], self._operators), None
        return linear(rows)


def pack(model: nn.Module, int8: bool = False) -> None:
    """Swap the linear layers of a model that we own, and whose code only ever calls them."""
    capability = torch.backends.cpu.get_cpu_capability()
    if not (torch.backends.mkldnn.is_available() and capability.startswith("AVX") and (operators := one_dnn())):
        return
    pays, first = {torch.float32: True, torch.bfloat16: operators.has_bfloat16()}, next(model.parameters())
    small = usable_operators(first.device, first.dtype) if int8 else None
    for parent in [module for module in model.modules() if type(module) is not nn.Linear]:
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear and child.weight.device.type == "cpu" and pays.get(child.weight.dtype):
                setattr(parent, name, QuantisedLinear(child, small) if small else PackedLinear(child, operators))
