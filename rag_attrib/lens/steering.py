"""Turn heads and MLPs down for as long as a `with` block lasts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from ..errors import SetupError
from .components import Anatomy, Component
from .results import LensResult


@contextmanager
def gate_components(
    model: Any, scales: Mapping[Component, float] | Mapping[tuple[int, int | None], float]
) -> Iterator[None]:
    """Scale what each component writes, in every pass of `model` inside the block, `generate` included."""
    anatomy = Anatomy(model)
    heads: dict[int, torch.Tensor] = {}
    with ExitStack() as hooks:
        for (layer, head), scale in scales.items():
            if not 0 <= layer < len(anatomy.layers) or not 0 <= (head or 0) < anatomy.heads:
                raise SetupError(
                    f"The model has {len(anatomy.layers)} layers of {anatomy.heads} heads: no {layer, head}."
                )
            if head is None:
                hooks.enter_context(anatomy.mlps[layer].register_forward_hook(lambda _, __, out, by=scale: out * by))
            else:
                heads.setdefault(layer, torch.ones(anatomy.heads, 1))[head] = scale
        for layer, factors in heads.items():

            def scaled(_: Any, inputs: tuple[torch.Tensor], by: torch.Tensor = factors) -> torch.Tensor:
                return (inputs[0].unflatten(-1, (len(by), -1)) * by.to(inputs[0])).flatten(-2)

            hooks.enter_context(anatomy.projections[layer].register_forward_pre_hook(scaled))
        yield


def mask_heads(model: Any, heads: Iterable[tuple[int, int]]) -> AbstractContextManager[None]:
    """Silence the (layer, head) pairs."""
    return gate_components(model, {Component(*head): 0.0 for head in heads})


def choose_gates(results: Sequence[LensResult], count: int = 5) -> dict[Component, float]:
    """The components of highest mean JSD among those with a negative gain G, each with 0.7 + 0.3 · sigmoid(G)."""
    if not results:
        raise SetupError("choose_gates needs at least one lens result.")
    heads, head_gain, mlps, mlp_gain = (
        np.mean([getattr(result, name) for result in results], axis=0)
        for name in ("heads", "head_gain", "mlps", "mlp_gain")
    )
    found = [(jsd, head_gain[place], Component(*place)) for place, jsd in np.ndenumerate(heads)]
    found += [(jsd, mlp_gain[layer], Component(layer)) for layer, jsd in enumerate(mlps)]
    harmful = sorted((entry for entry in found if entry[1] < 0), key=lambda entry: -entry[0])[:count]
    return {component: 0.7 + 0.3 / (1 + math.exp(-gain)) for _, gain, component in harmful}
