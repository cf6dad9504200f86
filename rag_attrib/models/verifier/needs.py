"""Which sentences of its evidence a claim needs. That shows in where the attention heads look, at no further cost."""

from __future__ import annotations

import torch
from torch import Tensor

from .encoding import Encoded

_FAINT = 0.02  # a head that gives the evidence less attention than this prefers no sentence


class Looks:
    """Takes each layer's attention, and keeps what passes between the claim and each sentence."""

    def __init__(self, encoded: Encoded, device: torch.device) -> None:
        count = len(encoded.ids)
        self._claim, self._layers = slice(count - 1 - len(encoded.spans), count - 1), list[Tensor]()
        first, last = torch.tensor(encoded.sentences, device=device).T[:, :, None]
        places = torch.arange(count, device=device)
        self._inside = ((first <= places) & (places < last)).float()  # [sentences, tokens]

    def add(self, weights: Tensor) -> None:
        """A sentence is needed for the claim at large, for one word of it, or for words that no other one has. And its
        own words look at the claim."""
        towards = weights[:, self._claim].float() @ self._inside.T  # [heads, claim's tokens, sentences]
        shares = towards / (towards.sum(-1, keepdim=True) + _FAINT)
        back = weights[:, :, self._claim].float().sum(-1) @ self._inside.T / self._inside.sum(1).clamp(min=1)
        self._layers += [towards.mean(1), towards.amax(1), shares.square().mean(1), back]

    def traces(self) -> Tensor:
        """[sentences, four for each head of each layer]"""
        return torch.cat(self._layers).sqrt().T
