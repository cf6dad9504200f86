"""Load a Hugging Face causal LM, or borrow the user's without touching it."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
import transformers
from torch.overrides import TorchFunctionMode
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import find_adapter_config_file, is_peft_available

from ...errors import SetupError
from .. import hub
from .._private import loader_for
from ..pins import PINS
from . import repository
from .devices import best_dtype, usable_device

_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.tensor}
_REBUILDS_BUFFERS = not transformers.__version__.startswith("4.")


def load(name: str, device: str | None, dtype: Any, trust_remote_code: bool) -> Any:
    place = usable_device(device)
    loader = partial(_from_pretrained, trust_remote_code=trust_remote_code, dtype=dtype or best_dtype(place))
    with _explained(name), _no_loading_bars():
        model = loader(name) if os.path.isdir(name) else repository.load_model(name, loader)
    model.name_or_path = model.config.name_or_path = os.fspath(name)
    return model.to(place).eval()


def load_tokenizer(name: str, trust_remote_code: bool) -> Any:
    loader = partial(AutoTokenizer.from_pretrained, trust_remote_code=trust_remote_code)
    with _explained(name):
        return loader(name) if os.path.isdir(name) else repository.load_tokenizer(name, loader)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise SetupError(
                f"Could not load the model {name!r}. It ships its own code: "
                "pass trust_remote_code=True (--trust-remote-code) if you trust its authors."
            ) from error
        command = hub.download_command(name if name in PINS else "NAME", "FOLDER")
        step = f"run {command} elsewhere, and pass that folder as the model"
        raise hub.not_loaded(f"the model {name!r}", error, step) from error


@contextmanager
def _no_loading_bars() -> Iterator[None]:
    """Hide transformers' bars on this thread alone. The app's other threads keep theirs, and their own hook."""
    set_hook = getattr(transformers.utils.logging, "set_tqdm_hook", lambda hook: None)  # not in early versions
    quiet_thread: int | None = threading.get_ident()
    theirs: Callable[..., Any] | None = None

    def ours(factory: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if threading.get_ident() == quiet_thread:
            return factory(*args, **{**kwargs, "disable": True})
        return theirs(factory, args, kwargs) if theirs else factory(*args, **kwargs)

    theirs = set_hook(ours)
    try:
        yield
    finally:
        quiet_thread = None
        if (latest := set_hook(theirs)) is not ours:  # the app has set one meanwhile
            set_hook(latest)


def _from_pretrained(name: str, trust_remote_code: bool, dtype: Any) -> Any:
    """What `AutoModelForCausalLM` gives, while the app's other threads keep their default dtype."""
    if is_peft_available() and find_adapter_config_file(name):  # only the stock loader finds an adapter's base
        return AutoModelForCausalLM.from_pretrained(name, trust_remote_code=trust_remote_code, dtype=dtype)
    build = partial(_blank_model, trust_remote_code=trust_remote_code)
    sample = build(AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code))
    return loader_for(type(sample), build).from_pretrained(name, config=sample.config, dtype=dtype)


def _blank_model(config: Any, trust_remote_code: bool) -> Any:
    dtype = config.dtype
    for part in filter(None, (getattr(config, name) for name in config.sub_configs)):
        part.dtype = None  # or it would be built under a default dtype of its own
    with torch.device("meta") if _REBUILDS_BUFFERS else nullcontext(), _Blank(dtype):
        model = AutoModelForCausalLM.from_config(config, dtype=None, trust_remote_code=trust_remote_code)
    model.config.dtype = dtype
    return model


class _Blank(TorchFunctionMode):
    """On this thread alone, new tensors default to `dtype`, and empty ones take no memory."""

    def __init__(self, dtype: torch.dtype | None) -> None:
        self._dtype = dtype

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {**(kwargs or {}), **({"device": "meta"} if func is torch.empty else {})}
        result = func(*args, **kwargs)
        by_default = func in _FACTORIES and kwargs.get("dtype") is None and result.is_floating_point()
        return result.to(self._dtype) if by_default else result


class _Sharing(TorchFunctionMode):
    """On this thread, a deep copy of a tensor is that tensor."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func is torch.Tensor.__deepcopy__ else func(*args, **(kwargs or {}))


def twin(model: Any) -> Any:
    """A copy of the model's modules and config that shares its weights, and those that its hooks keep offloaded.

    We set the twin's mode, attention function and hooks as we need, while the user goes on using the original.
    """
    with _Sharing():
        return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()}).eval()
