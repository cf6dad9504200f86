"""Evidence in a message's content blocks: attached documents, search results, and a provider's own searches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from ..core.sources import Source
from .replies import blocks_of

_DOCUMENTS = ("search_result", "document", "text-plain")
_RESULTS = ("web_search_call", "file_search_call", "web_fetch_tool_result", "mcp_tool_result", "server_tool_result")
_TEXTS = ("text", "snippet")


def attached(message: BaseMessage) -> list[Source]:
    """The documents and search results that an app put into a user's turn or a tool's result."""
    blocks = [block.get("value", block) for block in blocks_of(message)]
    return [source for block in blocks if block.get("type") in _DOCUMENTS for source in _passages(block, {})]


def searched(message: Any) -> list[Source]:
    """What the provider found while it wrote this reply, as far as it tells. Some give only links."""
    if not isinstance(message, AIMessage):
        return []
    blocks = blocks_of(message)
    coded = {block.get("id") for block in blocks if block.get("name") == "code_interpreter"}  # it prints what it likes
    results = [b for b in blocks if b.get("type") in _RESULTS and b.get("tool_call_id", "") not in coded]
    chunks = (message.response_metadata.get("grounding_metadata") or {}).get("grounding_chunks") or []
    found = list(_passages([*results, *chunks], {}))
    # Anthropic's search results and PDFs are opaque, but it quotes them itself. Gemini's "cited_text" is the answer.
    if message.response_metadata.get("model_provider") == "anthropic":
        notes = [note for block in blocks for note in block.get("citations") or block.get("annotations") or []]
        found += [_source(note["cited_text"], note) for note in notes if note.get("cited_text")]
    return found


def _passages(value: Any, about: Mapping[str, Any]) -> Iterator[Source]:
    """Each text, named by the nearest title and link above it."""
    if isinstance(value, list):
        for item in value:
            yield from _passages(item, about)
    elif isinstance(value, Mapping):
        about = {**about, **{key: item for key, item in value.items() if isinstance(item, str)}}
        plain = ("data",) if value.get("type") == "text" else ("content",) if value.get("type") == "content" else ()
        texts = [value[key] for key in (*_TEXTS, *plain) if isinstance(value.get(key), str) and value[key].strip()]
        yield from (_source(text, about) for text in texts[:1])
        yield from _passages([item for key, item in value.items() if key not in ("action", "extras")], about)


def _source(text: str, about: Mapping[str, Any]) -> Source:
    title = about.get("title") or about.get("document_title") or about.get("filename")
    origin = about.get("source")
    return Source(text, title, url=about.get("url") or about.get("uri"), metadata={"source": origin} if origin else {})
