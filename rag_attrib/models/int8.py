"""Linear layers in 8 bits, for x86 CPUs. A product takes half of its time in float32, or two thirds in bfloat16."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ._private import Int8Operators, cpu_has_bfloat16, cpu_has_matrix_unit, int8_operators

# AVX2 adds pairs of products in 16 bits, and clips the sum. Up to 63 steps it never has to, but a rare clip does less
# harm than such coarse weights. At 127 it does more. A CPU with bfloat16 adds them in 32 bits.
_WEIGHT_STEPS = {torch.float32: 80, torch.bfloat16: 127}
_ROW_STEP = 8  # oneDNN compiles a kernel for each number of rows


class Int8Linear:
    """Each token is scaled on its own. A few channels dwarf the rest, so each is first centred, and half
    of its range moved into the weights (SmoothQuant, Xiao et al., arXiv 2211.10438), by the rows of a `sample`.
    """

    def __init__(self, weight: Tensor, bias: Tensor, sample: Tensor, operators: Int8Operators) -> None:
        steps, weight, sample = _WEIGHT_STEPS[sample.dtype], weight.float(), sample.float()
        centre = sample.median(0).values
        reach = _largest(sample - centre, 0)
        moved = (reach.clamp(min=reach.median()) / _largest(weight, 0)).sqrt()
        self._gain, self._shift, self._bias = 1 / moved, -centre / moved, bias + weight @ centre
        whole = weight * moved
        self._scales = _largest(whole, 1) / steps
        whole.div_(self._scales[:, None]).round_()
        self._sums, self._zeros = whole.sum(1) * self._scales, torch.zeros(len(weight), dtype=torch.long)
        self._packed, self._linear = operators.pack(whole.to(torch.int8), None), operators.linear

    def __call__(self, rows: Tensor) -> Tensor:
        given, rows = rows, torch.addcmul(self._shift, rows.flatten(0, -2).float(), self._gain)
        low = rows.amin(1, keepdim=True)
        step = ((rows.amax(1, keepdim=True) - low) / 255).clamp_(min=1e-12)
        whole = rows.mul_(1 / step).add_(0.5 - low / step).short().byte()  # torch has no fast way in one step
        whole = functional.pad(whole, (0, 0, 0, -len(rows) % _ROW_STEP))
        plain: tuple[object, ...] = None, 1.0, 0, torch.float32, "none", [], ""  # no bias, scale or further step
        product = self._linear(whole, 1.0, 0, self._packed, self._scales, self._zeros, *plain)[: len(rows)]
        product = torch.addcmul(self._bias, product, step, out=product).addcmul_(low, self._sums)
        return product.to(given.dtype).unflatten(0, given.shape[:-1])


def _largest(values: Tensor, dimension: int) -> Tensor:
    """In magnitude, and never 0. `abs` would make a copy."""
    return torch.maximum(values.amax(dimension), -values.amin(dimension)).clamp_(min=1e-12)


def usable_operators(device: torch.device, dtype: torch.dtype) -> Int8Operators | None:
    """The operators, if they are the fastest way here and still give what they should."""
    slower = dtype == torch.float32 or (dtype == torch.bfloat16 and cpu_has_bfloat16() and not cpu_has_matrix_unit())
    operators = int8_operators() if device.type == "cpu" and slower else None
    if operators is None or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return None
    weight, rows = torch.randn(2, 64, 64, generator=torch.Generator().manual_seed(0))
    try:
        error = Int8Linear(weight, torch.zeros(64), rows, operators)(rows) - rows @ weight.T
    except (RuntimeError, TypeError):
        return None
    return operators if error.abs().mean() < 0.3 else None
