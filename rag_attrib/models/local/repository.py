"""Which of a hub repository's files a causal LM and its tokenizer need. Many also hold weights in other formats."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import hub
from ..pins import PINS

_SETTINGS = (".json", ".txt", ".jinja", ".py", ".model", ".tiktoken")
_CONFIGS = ("config.json", "adapter_config.json")
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt")
_WEIGHTS = (  # the first that it has
    *("adapter_model.safetensors", "adapter_model.bin"),
    *("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"),
)


def load_model(name: str, loader: Callable[[str], Any]) -> Any:
    if name in PINS:
        return loader(str(hub.fetch(name, PINS[name].checksums)))
    # Tried before any weights are fetched, so that a model that can't be used is refused at once.
    folder = hub.cached(name, _CONFIGS) or _download_settings(name, hub.listing(name))
    with suppress(OSError):  # a file is missing
        return loader(str(folder))
    files = hub.listing(name)
    folder = _download_settings(name, files)
    weights = [file for file in _WEIGHTS if file in files][:1]
    if weights and weights[0].endswith(".index.json"):
        weights = sorted(set(json.loads((folder / weights[0]).read_bytes())["weight_map"].values()))
    hub.download(name, weights)
    return loader(str(folder))


def load_tokenizer(name: str, loader: Callable[[str], Any]) -> Any:
    if name in PINS:
        return loader(str(hub.fetch(name, [file for file in PINS[name].checksums if file not in _WEIGHTS])))
    if folder := hub.cached(name, _VOCABULARIES):  # without one, transformers may make an empty tokenizer
        with suppress(OSError):
            return loader(str(folder))
    return loader(str(_download_settings(name, hub.listing(name))))


def _download_settings(name: str, files: list[str]) -> Path:
    """The vocabulary comes last, so that a download that was cut short is not taken for a whole tokenizer."""
    settings = [file for file in files if file.endswith(_SETTINGS)]
    return hub.download(name, sorted(settings, key=lambda file: file in _VOCABULARIES))
