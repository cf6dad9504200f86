"""Load the verifier's public base model, by name or from a folder."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from ...errors import SetupError
from ..local.devices import best_dtype, usable_device
from .bases import Base
from .encoding import Encoder
from .network import WORDS, Network

_FILES = ("config.json", "tokenizer.json", "model.safetensors")


def load_base(base: Base, device: str | None = None) -> tuple[Encoder, Network]:
    name = base.name
    try:
        folder = Path(name)
        config, tokens, weights = (str(folder / f) if folder.is_dir() else hf_hub_download(name, f) for f in _FILES)
        settings, encoder, tensors = json.loads(Path(config).read_bytes()), Encoder(tokens), load_file(weights)
    except Exception as error:
        cause = str(error).strip().split("\n")[0]
        raise SetupError(
            f"Could not load the verifier {name!r} ({cause}). Check the name and the network. Without a network, run "
            f"`hf download {base.name} {' '.join(_FILES)} --local-dir FOLDER` elsewhere and pass verifier=FOLDER."
        ) from error
    if digest(tensors.get("classifier.weight", torch.empty(0))) != base.digest:
        raise SetupError(f"The verifier {name!r} is not a copy of {base.name}, the only model that our weights fit.")
    # The table of words stays mapped. In a mapping of its own, it doesn't keep the other weights' pages with it.
    tensors |= {name: tensor for name, tensor in load_file(weights).items() if name.endswith(WORDS)}
    place = usable_device(device)
    return encoder, Network(settings, tensors, base.frozen, place, best_dtype(place))


def digest(tensor: torch.Tensor) -> str:
    """The same for a copy that was saved again in float32."""
    return hashlib.sha256(tensor.half().numpy().tobytes()).hexdigest()[:16]
