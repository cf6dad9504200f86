"""Read the passages out of a provider's search results, citations and document blocks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..core.sources import Source
from .fields import parts_of

SEARCH_CALLS = ("web_search_call", "file_search_call")  # OpenAI's items that carry results
_NO_RESULTS = ("action", "extras", "attributes")  # the model's own queries, and a file's metadata


def passages(found: Any, above: Mapping[str, Any] | None = None) -> Iterator[Source]:
    """Each text in `found`, as plain data or the provider's own objects, named by the nearest title and link."""
    parts = parts_of(found) or {}
    strings = {key: part for key, part in parts.items() if isinstance(key, str) and isinstance(part, str)}
    about = {**(above or {}), **strings}
    plain = {"text": "data", "content": "content"}.get(strings.get("type", ""), "")  # Anthropic's two kinds of document
    if text := _first(strings, "text", "snippet", plain):
        yield passage(text, about)
    for key, part in parts.items():
        if key not in _NO_RESULTS:
            yield from passages(part, about)


def passage(text: str, about: Mapping[str, Any]) -> Source:
    """`about` is a result or a citation, with any provider's names for its fields."""
    title, origin = _first(about, "title", "document_title", "filename"), _first(about, "source")
    metadata = {"source": origin} if origin else {}
    return Source(text, title, _first(about, "file_id"), _first(about, "url", "uri"), metadata)


def _first(fields: Mapping[str, Any], *keys: str) -> str | None:
    return next((text for text in map(fields.get, keys) if isinstance(text, str) and text.strip()), None)
