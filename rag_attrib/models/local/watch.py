"""What the pass over an answer shows of the model's insides, reduced as it runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

DEPTHS = (0.4, 0.55, 0.7, 0.85)  # the layers whose hidden states are kept, as shares of the model's depth


class Watch:
    """Records, for each watched position of `ids`, how it attends to the source tokens `ids[first:last]`."""

    def __init__(self, ids: Sequence[int], first: int, last: int, layers: int, device: torch.device) -> None:
        self._ids = torch.tensor([*ids, -1], device=device)
        self._sources = slice(first, last)
        self._layers = layers
        self._calls: list[dict[str, list[Tensor]]] = []

    def begin(self, start: int, end: int) -> Callable[[int, Tensor], None]:
        """Start a forward call whose last rows are the positions `start:end`."""
        self._rows = end - start
        self._calls.append(defaultdict(list))
        self._copies = (self._ids[start + 1 : end + 1, None] == self._ids[None, self._sources]).float()
        return self._see

    def _see(self, layer: int, weights: Tensor) -> None:
        on_sources = weights[:, -self._rows :, self._sources].to(self._ids.device, torch.float32)
        seen = self._calls[-1]
        seen["source"].append(on_sources.sum(-1).T)
        seen["copy"].append((on_sources * self._copies).sum(-1).T)
        if layer >= self._layers // 2:  # lower layers mostly attend by position
            seen["upper"] = [on_sources.mean(0) + sum(seen["upper"])]

    def end(self, hidden_states: Sequence[Tensor]) -> None:
        for depth in DEPTHS:
            hidden = hidden_states[round(depth * self._layers)][0, -self._rows :].float().to(self._ids.device)
            self._calls[-1]["hidden"].append(torch.nn.functional.normalize(hidden, dim=-1))

    def result(self) -> dict[str, np.ndarray]:
        """One row for each position.

        "source" is each head's attention to the sources, and "copy" its attention to source tokens that equal the
        next token. "upper" is the upper layers' attention to each source token, and "hidden" the hidden states.
        """
        return {
            name: torch.cat([torch.cat(call[name], dim=1) for call in self._calls]).cpu().numpy()
            for name in self._calls[0]
        }
