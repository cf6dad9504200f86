"""Guards for LlamaIndex query engines, chat engines, agents and workflows.

Each wrapper works on a copy of the app, and makes a `RecordedTurn` for each answer, so start in turn.py.
"""

from importlib.util import find_spec

from ..errors import MissingExtraError

if find_spec("llama_index") is None:
    raise MissingExtraError("llamaindex")

from .agents.agent import guard_agent
from .callbacks import AttributionCallbackHandler, AttributionPostprocessor
from .chat_engine import GuardedChatEngine, guard_chat_engine
from .evaluator import GroundingEvaluator
from .query_engine import GuardedQueryEngine, guard_query_engine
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
