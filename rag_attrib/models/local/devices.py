"""Where a model runs, and in which precision."""

from __future__ import annotations

from typing import Any

import torch

from ...errors import SetupError
from .._private import cpu_has_bfloat16, placement_hook


def usable_device(device: str | None) -> torch.device:
    """MPS is never picked: a second thread on it aborts the process, and the app's embeddings often run there."""
    try:
        place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=place)
    except (RuntimeError, AssertionError) as error:
        raise SetupError(f"The device {device!r} can't be used: {error}. Leave device= out to pick one.") from error
    return place


def best_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and cpu_has_bfloat16()
    return torch.bfloat16 if native else torch.float32


def input_device(model: Any) -> torch.device:
    """Where a pass begins. Under `device_map` the weights may lie elsewhere, and later layers may run elsewhere."""
    embeddings = model.get_input_embeddings()
    hook = placement_hook(embeddings) or placement_hook(model)
    device = torch.device(hook.execution_device) if hook else embeddings.weight.device
    if device.type == "meta":
        raise SetupError("The model has no weights: it is on the meta device. Load it with from_pretrained(...).")
    return device


def weights_of(module: torch.nn.Module, device: torch.device) -> dict[str, torch.Tensor]:
    """The module's own parameters on `device`, fetched if they are offloaded."""
    hook = placement_hook(module)
    if hook:
        hook.pre_forward(module)
    weights = {name: weight.to(device) for name, weight in module.named_parameters(recurse=False)}
    if hook:
        hook.post_forward(module, None)
    return weights
