"""Evidence in a message's content blocks: attached documents, search results, and a provider's own searches."""

from __future__ import annotations

from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from ..adapters.passages import SEARCH_CALLS, passage, passages
from ..core.sources import Source
from .replies import blocks_of

_DOCUMENTS = ("search_result", "document", "text-plain")
_RESULTS = (*SEARCH_CALLS, "web_fetch_tool_result", "mcp_tool_result", "server_tool_result")


def attached(message: BaseMessage) -> list[Source]:
    """The documents and search results that an app put into a user's turn or a tool's result."""
    blocks = [block.get("value", block) for block in blocks_of(message)]
    return [source for block in blocks if block.get("type") in _DOCUMENTS for source in passages(block)]


def searched(message: Any) -> list[Source]:
    """What the provider found while it wrote this reply, as far as it tells. Some give only links."""
    if not isinstance(message, AIMessage):
        return []
    blocks = blocks_of(message)
    coded = {block.get("id") for block in blocks if block.get("name") == "code_interpreter"}  # it prints what it likes
    results = [b for b in blocks if b.get("type") in _RESULTS and b.get("tool_call_id", "") not in coded]
    chunks = (message.response_metadata.get("grounding_metadata") or {}).get("grounding_chunks") or []
    found = list(passages([*results, *chunks]))
    # Anthropic's search results and PDFs are opaque, but it quotes them itself. Gemini's "cited_text" is the answer.
    if message.response_metadata.get("model_provider") == "anthropic":
        notes = [note for block in blocks for note in block.get("citations") or block.get("annotations") or []]
        found += [passage(note["cited_text"], note) for note in notes if note.get("cited_text")]
    return found
