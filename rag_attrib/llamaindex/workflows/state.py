"""What a workflow's steps save. In a memory a reply waits for the verdict, and in the app's other data it raises."""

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
from ..payloads import TEXTS, contents, edited, plain
from ..turn import RecordedTurn

_SAVED = (
    "A step saved the draft in {}, where it can't wait for the verdict. Save the answer after the run, as in "
    "`history.append(await workflow.run(...))`. Or use a memory that you pass as `run(memory=...)`, or that the step "
    "takes with `await ctx.store.get('memory', default=Memory.from_defaults())`. If a chat engine or an agent writes "
    "to that memory, guard that too."
)


class HeldState:
    def __init__(self, turn: RecordedTurn, workflow: Any, inputs: Mapping[str, Any]) -> None:
        self.turn, self.holding, self._inputs = turn, turn.guard.gates, inputs
        self.chat: tuple[Any, list[ChatMessage]] | None = None  # the first memory found, and its history before the run
        self.memories: list[_HeldMemory] = []
        self._workflow, self._attributes = workflow, dict(vars(workflow))
        self._had: dict[str, tuple[Any, list[Any]]] = {}  # by name: what the steps were given, and its contents then
        self._histories: list[list[ChatMessage]] | None = None
        self._beginning = asyncio.Lock()

    @property
    def has_memory(self) -> bool:
        return self.holding and bool(self.memories or self.chat)

    def watch(self, values: Mapping[str, Any], owner: str = "") -> None:
        """Note what some values of the app's hold, before a step can add to them."""
        for name, value in values.items() if self.holding else ():
            if owner + name not in self._had:
                self._had[owner + name] = value, contents(value)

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
            if self._histories is None:
                found = await self._found(store)
                self._histories = [list(await memory.aget_all()) for memory in found]
                self.chat = next(zip(found, self._histories, strict=True), None)
                self.watch(self._inputs, "ev.")

    async def _found(self, store: Any) -> list[Any]:
        places = await _state(store), self._inputs, vars(self._workflow), vars(type(self._workflow).__bases__[-1])
        found = (original(memory_in(value)) for place in places for value in place.values())
        return [memory for memory in found if memory is not None]

    async def end(self, store: Any, withheld: bool) -> None:
        """Save what waits, now that the turn is closed."""
        verdict, drafts = self.turn.verdict, self._drafts()
        if withheld:
            await self._replace(store)
        if drafts:
            await self._search_memories(store, drafts, withheld)
            self._search_data(await _state(store) if withheld else {})
        elif withheld:  # a stream is read after the run, and may save its text as it ends
            self.watch(vars(self._workflow), "self.")
            self.turn.listeners.append(lambda _: self._search_data({}))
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
        edit = partial(_any_of([*self._drafts(), *attempts, shown]).sub, lambda _: shown)
        for key, value in (await _state(store)).items():
            if not isinstance(value, BaseMemory) and (mended := edited(value, edit, keep_unknown=True)) is not value:
                await store.set(key, mended)

    def _drafts(self) -> list[str]:
        """The draft, and the replies that it was made from. A step may save a reply, and return `str(response)`."""
        draft = self.turn.draft
        texts = {draft, *(reply for reply, prompt in self.turn.recording.written if repeats(draft, reply, prompt))}
        return list(filter(None, map(str.strip, texts)))

    def _count(self, values: Iterable[Any], drafts: list[str]) -> int:
        """How often a draft stands in some texts, other than as a part of what a guard has shown."""
        shown = {*self.turn.recording.checked, self.turn.verdict.text.strip() if self.turn.verdict else ""}
        pattern, texts = _any_of([*drafts, *shown]), (plain(value) for value in values if isinstance(value, TEXTS))
        return sum(found.strip() not in shown for text in texts for found in pattern.findall(text))

    async def _search_memories(self, store: Any, drafts: list[str], withheld: bool) -> None:
        """A draft that passed may also be in a memory as the answer of a run beside this one."""
        if not withheld and self._count((m for memory in self.memories for m in memory.waiting), drafts):
            return
        for memory in await self._found(store):
            messages = list(await memory.aget_all())
            last = [message for message in messages[-1:] if message.role == MessageRole.ASSISTANT]
            if messages not in (self._histories or ()) and self._count(last, drafts):
                raise SetupError(_SAVED.format("a memory"))

    def _search_data(self, stored: Mapping[str, Any]) -> None:
        """A draft that passed raises too, so that the first run shows the fault, and not the first refusal."""
        turn, old, own = self.turn, self._attributes, dict(vars(self._workflow))
        given = "\n".join([turn.question, *(source.text for source in turn.sources())])  # which an app may well keep
        drafts = [draft for draft in self._drafts() if draft not in given]
        assigned = {f"self.{n}": (new, contents(old.get(n))) for n, new in own.items() if new is not old.get(n)}
        left: dict[str, tuple[Any, list[Any]]] = {key: (value, []) for key, value in stored.items()}
        for name, (value, before) in [*self._had.items(), *assigned.items(), *left.items()]:
            now = contents(value)
            # A memory inside may be another user's, and in use, so we don't open it. We take it for this chat's.
            inside = any(map(memory_in, now[1:])) and not (self.memories or turn.recording.checked)
            if inside or self._count(now, drafts) > self._count(before, drafts):
                raise SetupError(_SAVED.format(f"`{name}`"))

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
        if any(message in history for history in self._histories or ()):  # a step has set the history anew
            return message
        verdict = await off_loop(partial(turn.guard.decide, Case.of(turn.question, text, turn.sources())))
        if verdict.passed:
            return message
        return answer if says_something(draft) and draft in text else ChatMessage(verdict.text, role=message.role)


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """The longest first, since a shown text may hold the draft. A word or two may stand in any text by chance."""
    found = sorted(filter(None, texts), key=len, reverse=True)
    return re.compile("|".join(re.escape(t) if says_something(t) else rf"\A\s*{re.escape(t)}\s*\Z" for t in found))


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
