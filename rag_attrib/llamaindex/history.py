"""Chat history as the LLM and the scorer should see it."""

from __future__ import annotations

from collections.abc import Sequence

from llama_index.core.llms import ChatMessage, MessageRole, TextBlock

from ..adapters.conversation import question_with_history
from ..cite.markers import strip_markers
from ..core.verdict import METADATA_KEY


def without_markers(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    return [_stripped(message) if message.role == MessageRole.ASSISTANT else message for message in messages]


def _stripped(message: ChatMessage) -> ChatMessage:
    blocks = [TextBlock(text=strip_markers(b.text)) if isinstance(b, TextBlock) else b for b in message.blocks]
    extras = {key: value for key, value in message.additional_kwargs.items() if key != METADATA_KEY}
    return message.model_copy(update={"blocks": blocks, "additional_kwargs": extras})


def question_in(messages: Sequence[ChatMessage], *latest: str) -> str:
    return question_with_history([*(m.content or "" for m in messages if m.role == MessageRole.USER), *latest])
