"""A local model that loads on first use, and the thread that its work runs on."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context
from threading import Event
from typing import TYPE_CHECKING, Any, TypeVar

from ...errors import ScoringError, SetupError
from ...runtime import giving_way, model_thread
from ..memory import release_freed
from ..pins import SCORER
from . import environment  # noqa: F401 (as early as can be)

if TYPE_CHECKING:
    from .layout import Layout
    from .model import Effort, LocalModel

T = TypeVar("T")

DEFAULT_MODEL = SCORER
_SMALLEST_STEP = 8
_KEPT_BYTES = 200_000_000
_PACKABLE = {"llama", "mistral", "qwen2", "qwen3", "gemma2"}


class ModelHandle:
    """Holds a hub name, a folder or a loaded model. Making one imports nothing heavy."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        device: str | None = None,
        dtype: Any = None,
        trust_remote_code: bool = False,
        rough: bool = False,
    ) -> None:
        """If `rough`, the model may run in 8 bits."""
        self._rough = rough and dtype is None
        self._by_name = isinstance(model, str | os.PathLike)
        if not self._by_name:
            if not hasattr(model, "get_output_embeddings") or model.get_output_embeddings() is None:
                raise SetupError(f"model must be a hub name, a folder or a causal LM, not {type(model).__name__}.")
            if model.config.is_encoder_decoder:
                raise SetupError(f"{type(model).__name__} is an encoder-decoder. Scoring needs a causal LM.")
            if device or dtype:
                raise SetupError(
                    "A loaded model is used as it is. Move or cast it yourself, and drop device and dtype."
                )
            if tokenizer is None and not model.name_or_path:
                raise SetupError("Pass the model's tokenizer too: tokenizer=...")
        self.name: str = os.fspath(model) if self._by_name else model.name_or_path or type(model).__name__
        self.device = device if self._by_name else _device_of(model)
        self._model, self._tokenizer, self._options = model, tokenizer, (device, dtype, trust_remote_code)
        self._loaded: tuple[LocalModel, Layout] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_loaded": None}

    @property
    def runs_beside_app(self) -> bool:
        """Whether it may work while the caller goes on. Two threads on MPS abort the process."""
        return not str(self.device).startswith("mps")

    @property
    def may_start_early(self) -> bool:
        """If the app's thread imports transformers while ours first does, it gets an ImportError."""
        return self.runs_beside_app and "transformers" in sys.modules

    def submit(self, work: Callable[[LocalModel, Layout, Effort], T], stop: Event | None = None) -> Future[T]:
        """Queue `work` on the model thread. If memory runs out, it is tried again in smaller calls."""
        return model_thread.submit(lambda: self._run(work), stop)

    def _run(self, work: Callable[[LocalModel, Layout, Effort], T]) -> T:
        import torch

        from .model import STEP, Effort

        # In a context of its own, no check can stop the loading. Else a short deadline would never let it finish.
        model, layout = Context().run(self._load)
        step = STEP
        while step >= _SMALLEST_STEP:
            try:
                with torch.inference_mode(), giving_way():
                    return work(model, layout, Effort(step))
            except (MemoryError, RuntimeError) as error:
                if isinstance(error, RuntimeError) and "memory" not in str(error).lower():
                    raise
            model.recent.clear()
            torch.cuda.empty_cache()
            step //= 4
        raise ScoringError("Out of memory, even in the smallest pieces. Use a smaller model or a smaller window=.")

    def own_copy(self) -> tuple[Any, Any]:
        """A model and a tokenizer that are ours to change. Call it on the model thread."""
        import torch

        from . import loading

        device, dtype, trust = self._options
        with torch.inference_mode(False):  # it may be on, for a pass that this work has overtaken
            model = loading.load(self.name, device, dtype, trust) if self._by_name else loading.twin(self._model)
        # A tokenizer's settings change with each call.
        given = self._tokenizer is not None
        return model, copy.deepcopy(self._tokenizer) if given else loading.load_tokenizer(self.name, trust)

    def _load(self) -> tuple[LocalModel, Layout]:
        from .layout import Layout, window_of
        from .model import LocalModel, RecentCaches
        from .packing import pack
        from .probe import probe

        if self._loaded is None:
            model, tokenizer = self.own_copy()
            layout, local = Layout(tokenizer, window_of(model)), LocalModel(model)
            if self._by_name and model.config.model_type in _PACKABLE:
                pack(model, int8=self._rough and local.shares_cache and model.config.model_type == "llama")
            if local.shares_cache:
                cache = probe(local, layout)
                if self._by_name:  # or else its owner may change its weights
                    local.opening, local.recent = cache, RecentCaches(_KEPT_BYTES)
            release_freed()
            self._loaded = local, layout
        return self._loaded


def _device_of(model: Any) -> str:
    from .devices import input_device

    return str(input_device(model))
