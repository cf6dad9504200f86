"""The logit lens: which heads and MLPs of a model use the context. It works through hooks on stock models."""

from .components import Component
from .inspection import Lens
from .results import LensResult, MaskingResult
from .steering import choose_gates, gate_components, mask_heads

__all__ = ["Component", "Lens", "LensResult", "MaskingResult", "choose_gates", "gate_components", "mask_heads"]
