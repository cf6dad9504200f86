"""Guards for LangChain chains, models and agents.

Ways in          chain, model, middleware and handler, with their `options`
One call         call (gated), tools (an agent's tool), watch ("flag" and "shadow"), repair
What to check    scene puts together the question, the documents, the evidence in messages and their blocks, and
                 the system prompt's standing text
What was seen    collector records a run, surroundings the run around a call, and place finds the call in that
No leak          shield holds back callbacks and memories, hooks (by patching) lead every run to it, tether stops
                 threads that they can't follow, and watchdog ends a wait on a held callback
Values           messages (inputs), outputs, replies (a provider's message), structured (a `response_format`)
"""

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
