"""Lay a model's weights out once for oneDNN, which otherwise does so in every product on an x86 CPU."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .._private import OneDnn, one_dnn

_TYPICAL_ROWS = 256


class PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear, operators: OneDnn) -> None:
        super().__init__()
        self.packed, self.bias = operators.reorder(linear.weight.detach(), _TYPICAL_ROWS), linear.bias
        self._linear = operators.linear

    def forward(self, rows: Tensor) -> Tensor:
        return self._linear(rows, self.packed, self.bias, "none", [], "")


def pack(model: nn.Module) -> None:
    """Swap the linear layers of a model that we own, and whose code only ever calls them."""
    usable = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not usable or not (operators := one_dnn()):
        return
    dtypes = {torch.float32, torch.bfloat16} if operators.has_bfloat16() else {torch.float32}
    for parent in [module for module in model.modules() if type(module) is not nn.Linear]:
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear and child.weight.device.type == "cpu" and child.weight.dtype in dtypes:
                setattr(parent, name, PackedLinear(child, operators))
