"""Every private name of torch, transformers, accelerate and openai that we use. Where one is gone, the caller takes
the plain path.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class OneDnn(NamedTuple):
    reorder: Callable[..., Any]
    linear: Callable[..., Any]
    has_bfloat16: Callable[[], bool]


def one_dnn() -> OneDnn | None:
    import torch

    names = "_reorder_linear_weight", "_linear_pointwise", "_is_mkldnn_bf16_supported"
    try:
        return OneDnn(*(getattr(torch.ops.mkldnn, name) for name in names))
    except AttributeError:
        return None


class Int8Operators(NamedTuple):
    pack: Callable[..., Any]
    linear: Callable[..., Any]


def int8_operators() -> Int8Operators | None:
    import torch

    try:
        return Int8Operators(torch.ops.onednn.qlinear_prepack, torch.ops.onednn.qlinear_pointwise)
    except AttributeError:
        return None


def cpu_has_bfloat16() -> bool:
    import torch

    return getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def cpu_has_matrix_unit() -> bool:
    """Intel's AMX. There a product in bfloat16 takes too little time to pay for rounding its rows to 8 bits."""
    import torch

    return getattr(torch.cpu, "_is_amx_tile_supported", bool)()


def swappable_attention(model: Any) -> str | None:
    """The name of the model's attention function, if another can be put in its place."""
    swappable = getattr(model, "_supports_attention_backend", False)
    return getattr(model.config.get_text_config(), "_attn_implementation", None) if swappable else None


def set_attention(model: Any, name: str) -> None:
    model.config.get_text_config()._attn_implementation = name


def loader_for(model_class: type, build: Callable[[Any], Any]) -> Any:
    """A class whose `from_pretrained` fills the model that `build(config)` gives.

    The stock one builds it under a default dtype and patched functions that every thread of the process sees.
    """
    members = {
        "__module__": model_class.__module__,
        "__new__": lambda _, config: build(config),
        "get_init_context": classmethod(lambda *_, **__: []),
        "_set_default_dtype": classmethod(lambda *_: None),  # transformers 4
    }
    return type(model_class.__name__, (model_class,), members)


def placement_hook(module: Any) -> Any:
    """accelerate's hook that brings the module's inputs and offloaded weights to its `execution_device`, or None."""
    hook = getattr(module, "_hf_hook", None)
    hooks = reversed(getattr(hook, "hooks", [hook]))
    return next((hook for hook in hooks if getattr(hook, "execution_device", None) is not None), None)


def has_default_http_client(client: Any) -> bool:
    """Whether an async openai client made its own HTTP client."""
    return type(getattr(client, "_client", None)).__name__ == "AsyncHttpxClientWrapper"
