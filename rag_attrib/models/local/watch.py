"""Where the answer's tokens look in the sources, reduced as the pass runs."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


class Watch:
    """Sums the upper layers' attention from each watched position to the source tokens `first:last`."""

    def __init__(self, first: int, last: int, layers: int) -> None:
        self._sources = slice(first, last)
        self._layers = layers
        self._calls: list[Tensor] = []

    def begin(self, rows: int) -> Callable[[int, Tensor], None]:
        """Start a forward call whose last `rows` are watched."""
        total = torch.zeros(rows, self._sources.stop - self._sources.start, dtype=torch.float32)
        self._calls.append(total)

        def see(layer: int, weights: Tensor) -> None:
            if layer >= self._layers // 2:  # lower layers mostly attend by position
                total.add_(weights[:, -rows:, self._sources].float().mean(0).cpu())

        return see

    def result(self) -> np.ndarray:
        """[positions, source tokens]"""
        return torch.cat(self._calls).numpy()
