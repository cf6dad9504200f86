"""Chat history as the LLM and the scorer should see it, and the note that we keep on an answer in memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from llama_index.core.llms import ChatMessage, MessageRole, TextBlock
from llama_index.core.memory import Memory, VectorMemoryBlock

from ..adapters.conversation import question_with_history
from ..cite.markers import strip_markers
from ..core.verdict import METADATA_KEY

NOTE_KEY = "rag_attrib_note"


def user_turns(messages: Sequence[ChatMessage]) -> list[str]:
    return [message.content or "" for message in messages if message.role == MessageRole.USER]


def question_in(messages: Sequence[ChatMessage], *latest: str) -> str:
    return question_with_history([*user_turns(messages), *latest])


def for_llm(messages: Sequence[ChatMessage], gates: bool = True) -> list[ChatMessage]:
    """Without our notes, which a prompt for a completion model would spell out, and without a gate's markers."""
    return [_for_llm(message, gates) if message.role == MessageRole.ASSISTANT else message for message in messages]


def _for_llm(message: ChatMessage, gates: bool) -> ChatMessage:
    extras = message.additional_kwargs
    verdict, unmarked = extras.get(METADATA_KEY), extras.get(NOTE_KEY, {}).get("unmarked", {})
    extras = {key: value for key, value in extras.items() if not key.startswith(METADATA_KEY)}

    def plain(text: str) -> TextBlock:
        return TextBlock(text=unmarked[text] if text in unmarked else strip_markers(text, verdict))

    blocks = [plain(block.text) if gates and isinstance(block, TextBlock) else block for block in message.blocks]
    return message.model_copy(update={"blocks": blocks, "additional_kwargs": extras})


def noted(message: ChatMessage, verdict: Mapping[str, Any], evidence: Mapping[str, Any], memory: Any) -> ChatMessage:
    """An answer with what a later turn needs of it: its `evidence`, and its text without markers, where that can't be
    told without the verdict."""
    text, shown, note = message.content or "", verdict["text"], dict(evidence)
    plain = text.replace(shown.strip(), strip_markers(shown, verdict).strip())
    if plain != strip_markers(text):
        note["unmarked"] = {text: plain}
    # This block embeds a message's extras with its text, and puts both into later prompts.
    if any(isinstance(block, VectorMemoryBlock) for block in getattr(memory, "memory_blocks", ())):
        note = {key: value for key, value in note.items() if key == "skipped"}
    extras = {**message.additional_kwargs, NOTE_KEY: note}
    return message.model_copy(update={"additional_kwargs": extras}) if note else message


def exempt_notes(memory: Any) -> None:
    """A `Memory` counts a message's extras toward its token limit. Ours reach no LLM, and would crowd the chat out."""
    if isinstance(memory, Memory) and not isinstance(memory.tokenizer_fn, _WithoutNotes):
        memory.tokenizer_fn = _WithoutNotes(memory.tokenizer_fn)


@dataclass
class _WithoutNotes:
    tokenize: Callable[[str], list[Any]]

    def __call__(self, text: str) -> list[Any]:
        """The extras come as a dict's repr, in which ours are last."""
        own, ours, _ = text.partition(f"'{METADATA_KEY}")
        return self.tokenize(own[1:] if ours and text.startswith("{'") else text)


class StandIn:
    """An object with some of its attributes replaced."""

    def __init__(self, original: Any, **replaced: Any) -> None:
        self.original = original
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)


Edit = Callable[[list[ChatMessage]], list[ChatMessage]]


class EditedMemory(StandIn):
    """A memory whose messages pass through `read` on their way out, and through `write` on their way in."""

    def __init__(self, memory: Any, read: Edit = list, write: Edit = list) -> None:
        super().__init__(memory)
        self._read, self._write = read, write

    def get(self, *args: Any, **kwargs: Any) -> list[ChatMessage]:
        return self._read(self.original.get(*args, **kwargs))

    async def aget(self, *args: Any, **kwargs: Any) -> list[ChatMessage]:
        return self._read(await self.original.aget(*args, **kwargs))

    def put(self, message: ChatMessage) -> None:
        self.original.put(*self._write([message]))

    async def aput(self, message: ChatMessage) -> None:
        await self.original.aput(*self._write([message]))

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        await self.original.aput_messages(self._write(messages))
