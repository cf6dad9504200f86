"""Load a Hugging Face causal LM, or borrow the user's without touching it."""

from __future__ import annotations

import copy
import itertools
from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer

from ...errors import SetupError
from .devices import best_dtype, usable_device


def load(name: str, device: str | None, dtype: Any, trust_remote_code: bool) -> Any:
    place = usable_device(device)
    model = _fetch(AutoModelForCausalLM, name, trust_remote_code, dtype=dtype or best_dtype(place))
    return model.to(place).eval()


def load_tokenizer(name: str, trust_remote_code: bool) -> Any:
    return _fetch(AutoTokenizer, name, trust_remote_code)


def _fetch(loader: Any, name: str, trust_remote_code: bool, **options: Any) -> Any:
    try:
        return loader.from_pretrained(name, trust_remote_code=trust_remote_code, **options)
    except Exception as error:
        cause = str(error).strip().split("\n")[0]
        fix = (
            "It ships its own code: pass trust_remote_code=True (--trust-remote-code) if you trust its authors."
            if "trust_remote_code" in str(error)
            else "Check the name and the network. Without a network, run `hf download NAME --local-dir FOLDER` "
            "elsewhere and pass that folder as the model."
        )
        raise SetupError(f"Could not load the model {name!r} ({cause}). {fix}") from error


def twin(model: Any) -> Any:
    """A copy of the model's modules and config that shares its weights.

    We set the twin's mode, attention function and hooks as we need, while the user goes on using the original.
    """
    shared = {id(tensor): tensor for tensor in itertools.chain(model.parameters(), model.buffers())}
    return copy.deepcopy(model, shared).eval()
