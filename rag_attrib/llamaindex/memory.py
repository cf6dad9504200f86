"""A chat's memory: what the LLM reads back from it, and the note that we keep on each answer in it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from llama_index.core.llms import ChatMessage, MessageRole, TextBlock
from llama_index.core.memory import BaseMemory, Memory, VectorMemoryBlock

from ..adapters.conversation import question_with_history
from ..adapters.stand_in import StandIn, original
from ..cite.markers import strip_markers
from ..core.verdict import METADATA_KEY
from ..guard.guard import Guard

NOTE_KEY = "rag_attrib_note"

Edit = Callable[[list[ChatMessage]], list[ChatMessage]]


def user_turns(messages: Sequence[ChatMessage]) -> list[str]:
    return [message.content or "" for message in messages if message.role == MessageRole.USER]


def question_in(messages: Sequence[ChatMessage], *latest: str) -> str:
    return question_with_history([*user_turns(messages), *latest])


def for_llm(messages: Sequence[ChatMessage], guard: Guard) -> list[ChatMessage]:
    """Without our notes, which a prompt for a completion model would spell out, and without a gate's markers."""
    return [_for_llm(message, guard) if message.role == MessageRole.ASSISTANT else message for message in messages]


def _for_llm(message: ChatMessage, guard: Guard) -> ChatMessage:
    extras = message.additional_kwargs
    verdict, unmarked = extras.get(METADATA_KEY), extras.get(NOTE_KEY, {}).get("unmarked", {})
    extras = {key: value for key, value in extras.items() if not key.startswith(METADATA_KEY)}

    def plain(text: str) -> TextBlock:
        return TextBlock(text=unmarked[text] if text in unmarked else guard.unmarked(text, verdict))

    blocks = [plain(b.text) if guard.gates and isinstance(b, TextBlock) else b for b in message.blocks]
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


def _without_notes(tokenize: Callable[[str], list[Any]], text: str) -> list[Any]:
    """A message's extras come as a dict's repr, in which ours are last."""
    own, ours, _ = text.partition(f"'{METADATA_KEY}")
    return tokenize(own[1:] if ours and text.startswith("{'") else text)


class EditedMemory(StandIn):
    """A memory whose messages pass through `read` on their way out, and through `write` on their way in.

    A `Memory` counts a message's extras toward its limit. Our notes reach no LLM, and would crowd the chat out, so we
    work on a copy that doesn't count them, and shares the store and the blocks.
    """

    def __init__(self, memory: Any, read: Edit = list, write: Edit = list, **replaced: Any) -> None:
        own = memory
        if isinstance(memory, Memory) and not isinstance(memory, StandIn):
            own = memory.model_copy(update={"tokenizer_fn": partial(_without_notes, memory.tokenizer_fn)})
        super().__init__(memory, uncounted=own, on_read=read, on_write=write, **replaced)

    def get(self, *args: Any, **kwargs: Any) -> list[ChatMessage]:
        return self.on_read(self.uncounted.get(*args, **kwargs))

    async def aget(self, *args: Any, **kwargs: Any) -> list[ChatMessage]:
        return self.on_read(await self.uncounted.aget(*args, **kwargs))

    def put(self, message: ChatMessage) -> None:
        for kept in self.on_write([message]):
            self.uncounted.put(kept)

    async def aput(self, message: ChatMessage) -> None:
        for kept in self.on_write([message]):
            await self.uncounted.aput(kept)

    def put_messages(self, messages: list[ChatMessage]) -> None:
        if kept := self.on_write(messages):
            self.uncounted.put_messages(kept)

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        if kept := self.on_write(messages):
            await self.uncounted.aput_messages(kept)


def with_memories(ctx: Any, stand_in: Callable[[Any, str], Any], **replaced: Any) -> StandIn:
    """A step's context whose store hands out `stand_in(memory, path)` for each memory, and keeps the real ones."""

    async def get(path: str, *args: Any, **kwargs: Any) -> Any:
        value = await ctx.store.get(path, *args, **kwargs)
        return stand_in(value, path) if isinstance(value, BaseMemory) else value

    store = StandIn(ctx.store, get=get, set=lambda path, value: ctx.store.set(path, original(value)))
    return StandIn(ctx, store=store, **replaced)
