"""What a workflow's steps save. They get a stand-in for each memory, in which a reply waits for the verdict."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from llama_index.core.llms import ChatMessage, MessageRole
from llama_index.core.memory import BaseMemory

from ...adapters.fixed import says_something
from ...adapters.stand_in import original
from ...adapters.written import letters, repeats
from ...errors import SetupError
from ...guard.case import Case
from ...runtime import off_loop
from ...text.words import content_keys
from .._private import memory_in, with_memory
from ..memory import EditedMemory
from ..messages import calls_in, text_in, with_text, without_reasoning
from ..payloads import edited
from ..turn import RecordedTurn

_SAVED = (
    "A step saved the draft in a memory before it was checked. Have it take the memory from the store, as in "
    "`memory = await ctx.store.get('memory', default=Memory.from_defaults())`. If a chat engine or an agent writes "
    "to that memory, guard that too."
)


class HeldState:
    def __init__(self, turn: RecordedTurn, workflow: Any, inputs: Mapping[str, Any]) -> None:
        kind = type(workflow).__bases__[-1]  # the app's own
        self.turn, self.holding, self._places = turn, turn.guard.gates, (inputs, vars(workflow), vars(kind))
        self.chat: tuple[Any, list[ChatMessage]] | None = None  # the first memory found, and its history before the run
        self.memories: list[_HeldMemory] = []
        self._before: dict[Any, list[ChatMessage]] | None = None
        self._beginning = asyncio.Lock()

    @property
    def has_memory(self) -> bool:
        return self.holding and bool(self.memories or self.chat)

    def held(self, value: Any, path: str | None = None) -> Any:
        """The stand-in for a memory, or a copy of a chat engine that writes to one. Any other value as it is.

        A store may hand out a new copy of the memory at `path` each time.
        """
        if not self.holding or (real := original(memory_in(value))) is None:
            return value
        known = next((m for m in self.memories if m.original is real or (path and m.store_key == path)), None)
        memory = _HeldMemory(real, self, known.waiting if known else [], path or (known and known.store_key))
        self.memories = [*(other for other in self.memories if other is not known), memory]
        return memory if isinstance(value, BaseMemory) else with_memory(value, memory)

    async def begin(self, store: Any) -> None:
        """Every step waits for the first to be done here, since a new `Memory` can't be opened twice at once."""
        async with self._beginning:
            if self._before is None:
                found = await self._found(store)
                self._before = {key: list(await memory.aget_all()) for key, memory in found.items()}
                self.chat = next(((found[key], history) for key, history in self._before.items()), None)

    async def _found(self, store: Any) -> dict[Any, Any]:
        """Each memory, by its place."""
        places = [await _state(store), *self._places]
        found = {(n, key): original(memory_in(value)) for n, own in enumerate(places) for key, value in own.items()}
        return {key: memory for key, memory in found.items() if memory is not None}

    async def end(self, store: Any, withheld: bool) -> None:
        """Save what waits, now that the turn is closed."""
        verdict, drafts = self.turn.verdict, self._drafts()
        if withheld:
            await self._replace(store)
        if drafts:
            await self._require_unsaved(store, drafts, verdict.text if verdict and not withheld else None)
        self.holding = bool(drafts) and not verdict  # the policy has raised, so the step may be tried again
        for memory in self.memories:
            messages = [kept for message in memory.waiting if (kept := await self._shown(message, withheld))]
            memory.waiting.clear()
            stored = await store.get(memory.store_key, default=None) if messages and memory.store_key else None
            await EditedMemory(stored or memory.original).aput_messages(messages)
            if stored:  # a durable store has handed out a copy
                await store.set(memory.store_key, stored)

    async def _replace(self, store: Any) -> None:
        """The steps pass their work on through the store, so we can't hold that back. It outlives the run, though."""
        turn, shown = self.turn, self.turn.verdict.text if self.turn.verdict else ""
        own = content_keys(turn.draft) - content_keys(turn.question)  # which an earlier attempt says in other words
        attempts = [text.strip() for text, _ in turn.recording.written if 2 * len(own & content_keys(text)) > len(own)]
        # The shown text may hold the draft, so it is matched too. A word or two may stand in any text by chance.
        texts = sorted(filter(None, {*self._drafts(), *attempts, shown}), key=len, reverse=True)
        pattern = "|".join(re.escape(t) if says_something(t) else rf"\A\s*{re.escape(t)}\s*\Z" for t in texts)
        edit = partial(re.sub, pattern, lambda _: shown)
        for key, value in (await _state(store)).items():
            if not isinstance(value, BaseMemory) and (mended := edited(value, edit, keep_unknown=True)) is not value:
                await store.set(key, mended)

    def _drafts(self) -> list[str]:
        """The draft, and the replies that it was made from. A step may save a reply, and return `str(response)`."""
        draft = self.turn.draft
        texts = {draft, *(reply for reply, prompt in self.turn.recording.written if repeats(draft, reply, prompt))}
        return list(filter(None, map(str.strip, texts)))

    async def _require_unsaved(self, store: Any, drafts: list[str], passed: str | None) -> None:
        """A draft that `passed` may also be in a memory as an earlier answer, or as that of a run beside this one."""
        if passed and any(_has(text_in(message), drafts) for memory in self.memories for message in memory.waiting):
            return
        checked, saved = [passed, *self.turn.recording.checked], False
        for key, memory in (await self._found(store)).items():
            messages = list(await memory.aget_all())
            last = text_in(messages[-1]) if messages and messages[-1].role == MessageRole.ASSISTANT else ""
            if _has(last, drafts) and not _has(last, checked) and messages != (self._before or {}).get(key):
                saved = True
                if not passed:  # the app may catch the error, and go on with the chat
                    await memory.aset(messages[:-1])
        if saved:
            raise SetupError(_SAVED)

    async def _shown(self, message: ChatMessage, withheld: bool) -> ChatMessage | None:
        """A reply other than the answer, such as a first attempt, has to pass too."""
        turn, text, draft = self.turn, text_in(message), self.turn.draft.strip()
        if calls_in(message):
            stays = not withheld and (not text or await off_loop(partial(turn.passes, text)))
            return message if stays else with_text(without_reasoning(message), "")
        if message.role != MessageRole.ASSISTANT:
            return message
        answer = ChatMessage(turn.verdict.text, role=message.role) if turn.verdict else None
        if withheld:
            return answer if draft in text or repeats(text, draft, "") or turn.recording.wrote(text) else message
        if letters(text) in letters(draft) or text.strip() in turn.recording.checked or not turn.recording.wrote(text):
            return message
        if any(message in history for history in (self._before or {}).values()):  # a step has set the history anew
            return message
        verdict = await off_loop(partial(turn.guard.decide, Case.of(turn.question, text, turn.sources())))
        if verdict.passed:
            return message
        return answer if says_something(draft) and draft in text else ChatMessage(verdict.text, role=message.role)


def _has(text: str, parts: Iterable[str | None]) -> bool:
    return any(part in text for part in parts if part)


async def _state(store: Any) -> dict[str, Any]:
    state = await store.get_state()
    return dict(state.items()) if hasattr(state, "items") else dict(state)


class _HeldMemory(EditedMemory):
    """The steps read the waiting messages back, after the saved ones."""

    def __init__(self, memory: Any, state: HeldState, waiting: list[ChatMessage], path: Any) -> None:
        own = {"waiting": waiting, "store_key": path, "held_in": state}
        super().__init__(memory, lambda saved: [*saved, *waiting], self._saved_now, **own)

    def _saved_now(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        """A history that the step loads, and a tool call with nothing beside it, need not wait."""
        asked = max((n for n, message in enumerate(messages) if message.role == MessageRole.USER), default=-1)
        for n, message in enumerate(messages if self.held_in.holding else ()):
            says = message.role == MessageRole.ASSISTANT and len(message.blocks) > len(calls_in(message))
            if self.waiting or (says and (n > asked or self.held_in.turn.recording.wrote(text_in(message)))):
                self.waiting.extend(messages[n:])
                return messages[:n]
        return messages

    def get_all(self, *args: Any, **kwargs: Any) -> list[ChatMessage]:
        return self.on_read(self.uncounted.get_all(*args, **kwargs))

    async def aget_all(self, *args: Any, **kwargs: Any) -> list[ChatMessage]:
        return self.on_read(await self.uncounted.aget_all(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        method, sets = super().__getattr__(name), name in ("set", "aset")

        def anew(*args: Any, **kwargs: Any) -> Any:
            self.waiting.clear()
            return method(self.on_write(*args, **kwargs)) if sets else method(*args, **kwargs)

        return anew if sets or name in ("reset", "areset") else method
