"""Tell an answer that its sources don't bear out from one whose sources were not found, and name the fix for that."""

from __future__ import annotations

import logging

from ..adapters.fixed import draws_on, without
from ..core.verdict import Status, Verdict
from ..errors import SetupError
from .evidence import Evidence
from .messages import is_system, is_users, text_in, user_turns
from .system import fillings

logger = logging.getLogger("rag_attrib")

_MAYBE_STORED = (
    "An answer failed that drew on prompt text which may have come from the graph's store, and so is no evidence. "
    "If that text is yours, keep it in a constant of the node's module, or pass it as Guard(facts=...). If it is a "
    "search's, call store.as_retriever().invoke(query) in place of similarity_search."
)
_NO_DOCUMENTS = (
    'No documents were found to check the answer against. Name them: sources="context" for a key of the input or the '
    "graph's state, or sources= a list or a function. Or guard the whole chain with guard_chain, and let it search "
    "through a retriever: store.as_retriever().invoke(query) in place of store.similarity_search(query)."
)


def lacks_key(evidence: Evidence) -> bool:
    return isinstance(evidence.options.sources, str) and evidence.named_sources() is None


def require_key(evidence: Evidence) -> None:
    if not evidence.options.may_search and lacks_key(evidence):
        places = "the graph's state nor the prompt" if evidence.options.is_model else "the input nor the output"
        raise SetupError(f"sources={evidence.options.sources!r} is a key of neither {places}.")


def require_documents(evidence: Evidence, verdict: Verdict, answer: str) -> None:
    unsourced = verdict.status == Status.NO_SOURCES
    if verdict.passed or not (verdict.claims or unsourced):
        return
    if evidence.last and evidence.last.own_texts is not None and _rests_on_unplaced_text(evidence, answer):
        logger.warning(_MAYBE_STORED)
    if evidence.looked():
        return
    if (evidence.options.is_model and unsourced) or _rests_on_unplaced_text(evidence, answer):
        raise SetupError(_NO_DOCUMENTS)
    logger.warning("Only the system prompt and facts= were evidence. %s", _NO_DOCUMENTS)


def _rests_on_unplaced_text(evidence: Evidence, answer: str) -> bool:
    """Whether `answer` was drawn from text in the prompt that is neither evidence nor the user's."""
    is_model = evidence.options.is_model
    given = [evidence.chat if is_model else evidence.given, [user_turns(value) for value in evidence.values()]]
    knows_user = evidence.state or not is_model  # otherwise all in the user's role may be the user's
    prompt = text_in(m for m in evidence.prompt if is_system(m) or (knows_user and is_users(m)))
    return draws_on(answer, without(prompt, [*fillings(given), *(source.text for source in evidence.sources())]))
