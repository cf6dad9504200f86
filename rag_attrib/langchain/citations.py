"""Standard `Citation` annotations for a checked message. In `content`, providers would take them for their own."""

from __future__ import annotations

from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.content import create_citation

from ..core.verdict import METADATA_KEY, Verdict

CITATIONS_KEY = "rag_attrib_citations"


class CitedMessage(AIMessage):
    """Has the citations of its metadata in its `content_blocks`, each on the text blocks that its claim lies in."""

    @property
    def content_blocks(self) -> list[Any]:
        blocks: list[Any] = list(super().content_blocks)
        intact, start = self.text == self.response_metadata.get(METADATA_KEY, {}).get("text"), 0
        citations = self.response_metadata.get(CITATIONS_KEY, [])
        for n, block in enumerate(blocks if intact else ()):
            end = start + (len(block["text"]) if block.get("type") == "text" else 0)
            spans = [(c, max(c["start_index"], start), min(c["end_index"], end)) for c in citations]
            ours = [{**c, "start_index": a - start, "end_index": b - start} for c, a, b in spans if a < b]
            theirs = [note for note in block.get("annotations") or [] if note not in ours]
            blocks[n], start = {**block, "annotations": [*ours, *theirs]} if ours else block, end
        return blocks

    def __reduce__(self) -> tuple[Any, ...]:
        return (AIMessageChunk if isinstance(self, AIMessageChunk) else AIMessage).model_validate, (dict(self),)


class CitedChunk(CitedMessage, AIMessageChunk):  # type: ignore[misc]
    type: Any = "AIMessageChunk"
    __add__ = AIMessageChunk.__add__


# A checkpoint stores a message under its class's name, and loads only those that it knows. So ours go as plain ones.
for _ours, _plain in ((CitedMessage, AIMessage), (CitedChunk, AIMessageChunk)):
    _ours.__module__, _ours.__name__ = _plain.__module__, _plain.__name__


def cited(message: AIMessage, verdict: Verdict) -> AIMessage:
    references = {reference.number: reference for reference in verdict.references}
    citations = [
        create_citation(
            url=citation.url,
            title=reference.title,
            start_index=claim.shown[0],
            end_index=claim.shown[1],
            cited_text=citation.quote,
            marker=reference.number,
            page=reference.page,
            source=citation.source,
            source_start=citation.start,
            source_end=citation.end,
        )
        for claim in verdict.claims
        for citation in claim.citations
        if claim.shown and (reference := references.get(citation.reference or 0))
    ]
    metadata = {**message.response_metadata, CITATIONS_KEY: citations}
    return with_citations(message.model_copy(update={"response_metadata": metadata})) if citations else message


def with_citations(message: Any) -> Any:
    """A message that was loaded from a checkpoint or a history, with its annotations in `content_blocks` again."""
    kind = CitedChunk if isinstance(message, AIMessageChunk) else CitedMessage
    return kind(**dict(message)) if CITATIONS_KEY in message.response_metadata else message
