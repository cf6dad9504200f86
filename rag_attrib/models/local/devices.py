"""Where a model runs, and in which precision."""

from __future__ import annotations

import torch

from ...errors import SetupError
from .._private import cpu_has_bfloat16


def usable_device(device: str | None) -> torch.device:
    best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        place = torch.device(device or best)
        torch.empty(0, device=place)
    except (RuntimeError, AssertionError) as error:
        raise SetupError(f"The device {device!r} can't be used: {error}. Leave device= out to pick one.") from error
    return place


def best_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and cpu_has_bfloat16()
    return torch.bfloat16 if native else torch.float32
