"""Load the verifier's public base model, by name or from a folder."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

import torch
from safetensors.torch import load_file

from ...errors import SetupError
from .. import hub
from ..local.devices import best_dtype, usable_device
from .bases import LARGE, SMALL, Base
from .encoding import Encoder
from .network import WORDS, Network

_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_OFFLINE_STEP = (
    f"run {hub.download_command(SMALL.name, 'FOLDER')} and {hub.download_command(LARGE.name, 'FOLDER/large')} "
    "elsewhere, and pass verifier=FOLDER"
)


def load_base(base: Base, device: str | None = None) -> tuple[Encoder, Network]:
    name = base.name
    try:
        folder = Path(name) if Path(name).is_dir() else hub.fetch(name, _FILES)
        config, tokens, weights = (str(folder / file) for file in _FILES)
        settings, tensors = json.loads(Path(config).read_bytes()), load_file(weights)
        encoder = Encoder(tokens, base.repeats_lead)
    except Exception as error:
        raise hub.not_loaded(f"the verifier {name!r}", error, _OFFLINE_STEP) from error
    if digest(tensors.get("classifier.weight", torch.empty(0))) != base.digest:
        raise SetupError(
            f"The verifier {name!r} is not a copy of {base.original}, the only model that our weights fit. "
            f"To make the folder, {_OFFLINE_STEP}."
        )
    # The table of words stays mapped. In a mapping of its own, it doesn't keep the other weights' pages with it.
    tensors |= {name: tensor for name, tensor in load_file(weights).items() if name.endswith(WORDS)}
    place = usable_device(device)
    return encoder, Network(settings, tensors, base.frozen, place, best_dtype(place))


def digest(tensor: torch.Tensor) -> str:
    """The same for a copy that was saved again in float32."""
    return hashlib.sha256(tensor.half().numpy().tobytes()).hexdigest()[:16]
