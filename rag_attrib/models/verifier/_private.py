"""torch's private int8 operators. They only buy speed, so without them the verifier stays in float32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch


class Int8Operators(NamedTuple):
    pack: Callable[..., Any]
    linear: Callable[..., Any]


def int8_operators() -> Int8Operators | None:
    try:
        return Int8Operators(torch.ops.onednn.qlinear_prepack, torch.ops.onednn.qlinear_pointwise)
    except AttributeError:
        return None
