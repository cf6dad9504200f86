"""Jensen-Shannon divergence between next-token predictions, in float32 and in bounded pieces."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ...runtime import checkpoint

_ROWS = 96  # vocabulary-sized rows made at a time
_TINY = 1e-30  # keeps logs finite and products clear of slow denormals


def jsd(p: Tensor, q: Tensor) -> Tensor:
    """JSD(P, Q) = (KL(P‖M) + KL(Q‖M)) / 2 with M = (P + Q) / 2, in nats, for rows of positive probabilities."""
    m = (p + q).mul_(0.5)
    return ((p / m).log_().mul_(p).sum(-1) + (q / m).log_().mul_(q).sum(-1)).mul_(0.5).clamp_(min=0)


def probabilities(logits: Tensor) -> Tensor:
    return logits.softmax(-1, dtype=torch.float32).clamp_(min=_TINY)


def compare(
    logits: Callable[[Tensor], Tensor], full: Tensor, others: Sequence[Tensor], written: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compare the states `full` with each of `others`, token by token.

    Returns the JSDs [others, tokens], the written tokens' log-probs [1 + others, tokens], and the top log-probs of
    `full` [tokens].
    """
    divergences = torch.zeros(len(others), len(written), dtype=torch.float32, device=full.device)
    chosen = torch.zeros(1 + len(others), len(written), dtype=torch.float32, device=full.device)
    top = torch.zeros(len(written), dtype=torch.float32, device=full.device)
    targets = torch.tensor(written, device=full.device)[:, None]
    variants = torch.stack([full, *others], dim=1)  # [tokens, variants, state]
    width = min(variants.shape[1], _ROWS)
    for start in range(0, len(written), _ROWS // width):
        rows = slice(start, start + _ROWS // width)
        for first in range(0, variants.shape[1], width):
            checkpoint()
            for index, block in enumerate(logits(variants[rows, first : first + width].contiguous()).unbind(1), first):
                q = probabilities(block)
                chosen[index, rows] = q.gather(1, targets[rows].to(q.device))[:, 0]  # the head may be elsewhere
                if index == 0:
                    p, top[rows] = q, q.amax(-1)
                else:
                    divergences[index - 1, rows] = jsd(p, q)
    return divergences.cpu().numpy(), chosen.log().cpu().numpy(), top.log().cpu().numpy()
