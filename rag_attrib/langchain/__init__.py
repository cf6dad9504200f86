"""Guards for LangChain chains, models and agents. The gate stands at the model, and nothing is patched.

Ways in          chain, model, middleware (with tools) and handler. Each makes a `gate`, with its `options`.
One call         call where the policy gates, which has its draft checked and repaired, and watch where it doesn't
What to check    evidence, from the recorder, the tools' results and the system prompt. For graphs: holdings tells
                 which to record, graphs records them, and inherited doubts what earlier runs left in the state.
                 missing names the fix where no sources were found
No leak          listeners get the checked text alone, and exposure stops a model whose draft can't be kept in
Values           messages (inputs), outputs, replies (a provider's message) and their citations
"""

from importlib.util import find_spec

from ..errors import MissingExtraError

if find_spec("langchain") is None:
    raise MissingExtraError("langchain")

from .chain import GuardedChain, guard_chain
from .citations import with_citations
from .handler import AttributionCallbackHandler
from .middleware import GroundingMiddleware
from .model import GuardedLLM, GuardedModel, guard_model

__all__ = [
    "AttributionCallbackHandler",
    "GroundingMiddleware",
    "GuardedChain",
    "GuardedLLM",
    "GuardedModel",
    "guard_chain",
    "guard_model",
    "with_citations",
]
