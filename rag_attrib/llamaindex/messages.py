"""A message's blocks: the evidence in them, and edits that a provider accepts on the next turn."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from llama_index.core.base.llms.types import CitableBlock, CitationBlock, ThinkingBlock, ToolCallBlock
from llama_index.core.llms import ChatMessage, ChatResponse, DocumentBlock, TextBlock

from ..adapters.fields import fields_of
from ..adapters.passages import SEARCH_CALLS, passage, passages
from ..adapters.usage import usage_in
from ..core.sources import Source

_SIGNATURES = "thought_signatures"  # Gemini's, one for each block
_OF_CALLS = ("tool_calls", "tool_call_id", "function_call", "stop_reason", _SIGNATURES)


def text_in(message: ChatMessage) -> str:
    """`content` puts a line break between blocks, and Anthropic starts one in mid-sentence for a citation."""
    return "".join(block.text for block in message.blocks if isinstance(block, TextBlock))


def with_text(message: ChatMessage, text: str) -> ChatMessage:
    """The message with `text` in the place of its first text block. No empty block stays: providers reject it."""
    first = next((block for block in message.blocks if isinstance(block, TextBlock)), None)
    own = TextBlock(text=text) if text else None
    blocks = [own if block is first else None if isinstance(block, TextBlock) else block for block in message.blocks]
    return _with_blocks(message, blocks if first else [*blocks, own])


def without_reasoning(message: ChatMessage) -> ChatMessage:
    """Signed reasoning can't be edited, so it goes whole. So does any extra that a tool call doesn't need."""
    bare = _with_blocks(message, [None if isinstance(block, ThinkingBlock) else block for block in message.blocks])
    extras = bare.additional_kwargs
    bare.additional_kwargs = {key: extras[key] for key in _OF_CALLS if key in extras} | usage_in(extras)
    return bare


def text_alone(text: str, draft: ChatMessage, raw: Any, repairs: Sequence[ChatResponse]) -> tuple[ChatMessage, Any]:
    """A message and a raw reply that keep nothing of the draft but its token counts, with the repairs' added."""
    own = usage_in(draft.additional_kwargs)
    summed = usage_in(own, *(reply.message.additional_kwargs | usage_in(reply.raw) for reply in repairs))
    message = ChatMessage(text, role=draft.role, additional_kwargs={key: summed[key] for key in own})
    return message, usage_in(raw, *(reply.raw for reply in repairs))


def _with_blocks(message: ChatMessage, blocks: Sequence[Any]) -> ChatMessage:
    """`blocks` has None for each that goes."""
    extras = dict(message.additional_kwargs)
    if _SIGNATURES in extras:
        extras[_SIGNATURES] = [mark for mark, block in zip(extras[_SIGNATURES], blocks, strict=False) if block]
    kept = [block for block in blocks if block] or [TextBlock(text="")]
    return message.model_copy(update={"blocks": kept, "additional_kwargs": extras})


def calls_in(message: ChatMessage) -> list[ToolCallBlock]:
    return [block for block in message.blocks if isinstance(block, ToolCallBlock)]


def documents_in(blocks: Iterable[Any]) -> list[Source]:
    """Search results, and documents of text. A document's address is never fetched."""
    found = []
    for block in blocks:
        if isinstance(block, CitableBlock):
            parts = [part.text for part in block.content if isinstance(part, TextBlock)]
            if parts:
                found.append(Source("\n".join(parts), block.title, metadata={"source": block.source}))
            found += documents_in(block.content)
        elif isinstance(block, DocumentBlock) and (block.data or block.path) and _is_text(block):
            found.append(Source(block.resolve_document().read().decode(errors="replace"), block.title))
    return found


def _is_text(block: DocumentBlock) -> bool:
    """LlamaIndex guesses only the binary types."""
    return (block.document_mimetype or "text/").startswith(("text/", "application/json"))


def searched_by_provider(response: ChatResponse) -> list[Source]:
    """The passages that the provider's own search found, or that it quotes from the documents it was given."""
    quoted = [
        Source(block.cited_content.text, block.title, metadata={"source": block.source})
        for block in response.message.blocks
        if isinstance(block, CitationBlock) and isinstance(block.cited_content, TextBlock)
    ]
    cited = [passage(c["cited_text"], c) for c in getattr(response, "citations", None) or () if c.get("cited_text")]
    raw = fields_of(response.raw) or {}
    output = (fields_of(raw.get("response")) or raw).get("output") or ()  # OpenAI's Responses
    calls = [item for item in output if (fields_of(item) or {}).get("type") in SEARCH_CALLS]
    grounding = (fields_of(raw.get("grounding_metadata")) or {}).get("grounding_chunks")  # Gemini's
    return [*quoted, *cited, *passages([calls, grounding])]
