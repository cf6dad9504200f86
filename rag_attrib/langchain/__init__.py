"""Guards for LangChain chains, models and agents."""

from importlib.util import find_spec

from ..errors import MissingExtraError

if find_spec("langchain") is None:
    raise MissingExtraError("langchain")

from .chain import GuardedChain, guard_chain
from .handler import AttributionCallbackHandler
from .middleware import GroundingMiddleware
from .model import GuardedModel, guard_model

__all__ = [
    "AttributionCallbackHandler",
    "GroundingMiddleware",
    "GuardedChain",
    "GuardedModel",
    "guard_chain",
    "guard_model",
]
