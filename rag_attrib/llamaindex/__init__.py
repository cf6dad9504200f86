"""Guards for LlamaIndex query engines, chat engines, agents and workflows.

engines/, agents/, workflows/   The wrappers. Each finds an app's draft, and holds it back until it is checked.
turn.py                         One answer on its way through the guard. Every wrapper makes one, so start here.
responses.py, repair.py         A checked response in place of a draft one; asking the LLM for a new draft.
evidence/                       What a call retrieved (trail), earlier turns (ledger), nodes, and prompts' text.
history.py, blocks.py           What memory keeps and the LLM reads back; edits to a message that providers accept.
observe.py, evaluator.py        Verdicts without a gate.
_private.py                     What LlamaIndex doesn't promise to keep.
"""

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
