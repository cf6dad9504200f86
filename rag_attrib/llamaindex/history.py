"""Chat history as the LLM and the scorer should see it, and the note that we keep on an answer in memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from llama_index.core.llms import ChatMessage, MessageRole, TextBlock

from ..adapters.conversation import question_with_history
from ..cite.markers import strip_markers
from ..core.verdict import METADATA_KEY

NOTE_KEY = "rag_attrib_note"


def user_turns(messages: Sequence[ChatMessage]) -> list[str]:
    return [message.content or "" for message in messages if message.role == MessageRole.USER]


def question_in(messages: Sequence[ChatMessage], *latest: str) -> str:
    return question_with_history([*user_turns(messages), *latest])


def without_markers(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    return [_stripped(message) if message.role == MessageRole.ASSISTANT else message for message in messages]


def _stripped(message: ChatMessage) -> ChatMessage:
    extras = message.additional_kwargs
    verdict, unmarked = extras.get(METADATA_KEY), extras.get(NOTE_KEY, {}).get("unmarked", {})
    extras = {key: value for key, value in extras.items() if not key.startswith(METADATA_KEY)}

    def plain(text: str) -> TextBlock:
        return TextBlock(text=unmarked[text] if text in unmarked else strip_markers(text, verdict))

    blocks = [plain(block.text) if isinstance(block, TextBlock) else block for block in message.blocks]
    return message.model_copy(update={"blocks": blocks, "additional_kwargs": extras})


def noted(message: ChatMessage, verdict: Mapping[str, Any], evidence: Mapping[str, Any]) -> ChatMessage:
    """An answer with what a later turn needs of it. A memory counts the note's tokens, so the verdict itself stays out,
    and the text without markers is there only where it can't be told without the verdict."""
    text, shown = message.content or "", verdict["text"]
    plain = text.replace(shown.strip(), strip_markers(shown, verdict).strip())
    note = {**evidence, **({"unmarked": {text: plain}} if plain != strip_markers(text) else {})}
    return message.model_copy(
        update={"additional_kwargs": message.additional_kwargs | ({NOTE_KEY: note} if note else {})}
    )


Edit = Callable[[list[ChatMessage]], list[ChatMessage]]


class EditedMemory:
    """A memory whose messages pass through `read` on their way out, and through `write` on their way in."""

    def __init__(self, memory: Any, read: Edit = list, write: Edit = list) -> None:
        self._memory, self._read, self._write = memory, read, write

    def __getattr__(self, name: str) -> Any:
        return getattr(self._memory, name)

    def get(self, *args: Any, **kwargs: Any) -> list[ChatMessage]:
        return self._read(self._memory.get(*args, **kwargs))

    async def aget(self, *args: Any, **kwargs: Any) -> list[ChatMessage]:
        return self._read(await self._memory.aget(*args, **kwargs))

    def put(self, message: ChatMessage) -> None:
        self._memory.put(*self._write([message]))

    async def aput(self, message: ChatMessage) -> None:
        await self._memory.aput(*self._write([message]))

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        await self._memory.aput_messages(self._write(messages))
