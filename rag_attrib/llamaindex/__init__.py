"""Guards for LlamaIndex query engines, chat engines, agents and workflows."""

from importlib.util import find_spec

from ..errors import MissingExtraError

if find_spec("llama_index") is None:
    raise MissingExtraError("llamaindex")

from .agents.agent import guard_agent
from .engines.chat import GuardedChatEngine, guard_chat_engine
from .engines.query import GuardedQueryEngine, guard_query_engine
from .evaluator import GroundingEvaluator
from .observe import AttributionCallbackHandler, AttributionPostprocessor
from .workflows.workflow import guard_workflow

__all__ = [
    "AttributionCallbackHandler",
    "AttributionPostprocessor",
    "GroundingEvaluator",
    "GuardedChatEngine",
    "GuardedQueryEngine",
    "guard_agent",
    "guard_chat_engine",
    "guard_query_engine",
    "guard_workflow",
]
