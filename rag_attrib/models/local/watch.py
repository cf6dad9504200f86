"""Where the answer's tokens look in the sources, reduced as the pass runs."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from .attention import Watcher

Heads = dict[int, list[int]]  # by layer


class Watch:
    """Sums the attention of some `heads` from each watched position to the source tokens `first:last`."""

    def __init__(self, first: int, last: int, heads: Heads) -> None:
        self._sources, self._heads = slice(first, last), heads
        self._calls: list[Tensor] = []

    def begin(self, rows: int) -> Watcher:
        """Start a forward call whose last `rows` are watched."""
        total = torch.zeros(rows, self._sources.stop - self._sources.start, dtype=torch.float32)
        self._calls.append(total)

        def see(layer: int, weights: Tensor) -> None:
            if layer in self._heads:
                total.add_(weights[self._heads[layer], -rows:, self._sources].float().sum(0).cpu())

        return see

    def result(self) -> np.ndarray:
        """[positions, source tokens]"""
        return torch.cat(self._calls).numpy()
