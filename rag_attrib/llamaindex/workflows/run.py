"""One run of a guarded workflow: what its steps write is held, and its answer is found and checked."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator, Mapping
from functools import partial
from typing import Any

from llama_index.core.llms import ChatMessage
from llama_index.core.workflow import Event, StartEvent, StopEvent

from ...adapters.chat_evidence import ChatEvidence
from ...adapters.conversation import question_with_history
from ...adapters.fields import changed
from ...adapters.fixed import says_something
from ...adapters.keys import QUESTION_KEYS
from ...adapters.watching import harmless, holds
from ...adapters.written import letters, repeats
from ...core.verdict import METADATA_KEY
from ...errors import SetupError
from ...runtime import off_loop
from .. import payloads
from ..evidence.history import from_history
from ..evidence.nodes import text_of
from ..evidence.prompts import workflow_text
from ..memory import user_turns, with_memories
from ..payloads import STREAMS, TEXTS, Path, fields_of, plain, put
from ..responses import ResponseGate
from ..turn import RecordedTurn
from .events import HeldEvents, refuse_to_ask
from .state import HeldState

_NO_ANSWER = (
    "No answer to check was found in the workflow's result. Name its text field with answer_key=. "
    "Of a chat engine's stream, return `response.async_response_gen()`."
)


class Run:
    """`context` is the caller's, which the earlier runs of a chat share. `arguments` are those of the first step."""

    def __init__(self, workflow: Any, context: Any, arguments: Mapping[str, Any]) -> None:
        self._workflow, self._setup, self._guard = workflow, workflow.rag_attrib, workflow.rag_attrib.guard
        inputs = fields_of(next((ev for ev in arguments.values() if isinstance(ev, StartEvent)), None)) or {}
        texts = {key: plain(value) for key, value in inputs.items() if isinstance(value, TEXTS)}
        self._asked = next((texts[key] for key in QUESTION_KEYS if key in texts), None)
        self._chat, self._question = ChatEvidence.of(context), self._asked or "\n".join(texts.values())
        self.turn = RecordedTurn(self._setup, question_with_history([*self._chat.asked, self._question]))
        self.turn.earlier, self.turn.filled_in = self._chat.earlier, [*self._chat.asked, *texts.values()]
        self._events = HeldEvents(self.turn, list(texts.values()))
        self.state = HeldState(self.turn, workflow, inputs)
        self._remembered: ChatEvidence | None = None

    async def for_step(self, ctx: Any, arguments: Mapping[str, Any]) -> tuple[Any, Mapping[str, Any]]:
        """The context and the arguments that a step gets in the place of its own."""

        def write(event: Any) -> None:
            if not self._guard.gates:
                ctx.write_event_to_stream(event)
            with harmless(self._guard):
                if not self._holds(event) and self._guard.gates:
                    ctx.write_event_to_stream(event)

        def wait_for_event(event_type: Any, waiter_event: Any = None, *args: Any, **kwargs: Any) -> Any:
            refuse_to_ask(self._setup, type(waiter_event), waits=waiter_event is not None)
            return ctx.wait_for_event(event_type, waiter_event, *args, **kwargs)

        def given(value: Any) -> Any:
            fields = fields_of(value) if isinstance(value, Event) else None
            return payloads.with_fields(self.state.held(value), changed(fields, self.state.held))

        await self.state.begin(ctx.store)
        if self.state.chat and not self._remembered:
            self._recall(*self.state.chat)
        held = with_memories(ctx, self.state.held, write_event_to_stream=write, wait_for_event=wait_for_event)
        return held, {name: given(value) for name, value in arguments.items()}

    def _recall(self, memory: Any, history: list[ChatMessage]) -> None:
        """A memory carries the chat where the context doesn't. The app may have put this question into it already."""
        asked = user_turns(history[:-1] if user_turns(history[-1:]) else history)
        self._remembered = chat = ChatEvidence.of(memory).next_turn(
            memory, asked, self._question, from_history(history)
        )
        if not self._chat.asked:
            self.turn.question, self.turn.earlier = question_with_history(chat.asked), chat.earlier
            self.turn.filled_in += chat.asked

    def _holds(self, event: Any) -> bool:
        if event is None or isinstance(event, self._setup.live):
            return False
        refuse_to_ask(self._setup, type(event))
        piece = getattr(event, "delta", None)
        if piece and isinstance(piece, str) and (holds(self._guard) or not self._guard.gates):
            if not self.turn.draft:  # this is only to check ahead, since it may be no answer
                self._find_evidence()
            self.turn.feed(piece)
        return self._events.add(event)

    def _find_evidence(self) -> None:
        recording = self.turn.recording
        self.turn.current, self.turn.standing = recording.found(), [workflow_text(self._workflow, recording.prompt)]

    async def finish(self, ctx: Any, stop: StopEvent) -> StopEvent:
        turn, gates = self.turn, self._guard.gates
        self._find_evidence()
        with harmless(self._guard):
            turn.given = None if self._setup.sources is None else await self._setup.given(ctx)
        turn.draft, answer = "", self._answer(stop)  # what was fed may be no answer
        self._events.answered = answer is not None
        try:
            stop = await self._delivered(stop, *answer) if answer else stop
        finally:
            if gates:
                await self.state.end(ctx.store, self._events.withheld)
        if answer:
            self._chat.add_turn(self._question, evidence := turn.current if turn.given is None else turn.given)
            if self._remembered:
                self._remembered.add(evidence)
        else:
            turn.free()
        for event in await off_loop(self._events.released) if gates else ():
            ctx.write_event_to_stream(event)
        if turn.verdict:
            stop[METADATA_KEY] = turn.record
        return stop

    def _answer(self, stop: StopEvent) -> tuple[Path, Any] | None:
        """The answer, and the fields that lead to it. Where there are none, it was streamed."""
        recording, texts = self.turn.recording, list(filter(None, payloads.texts_in(stop).values()))
        has_sources = bool(self.turn.current or self.turn.given)
        if recording.indexed and not (has_sources or self._asked or any(map(recording.wrote, texts))):
            return None
        at_work = has_sources or recording.llm is not None
        streamed, by_model = self._events.streamed() if at_work else ("", False)
        for path, reply in sorted(payloads.replies(stop, self._setup.answer_key), key=lambda r: self._unseen(r[1])):
            if not (by_model and isinstance(reply, TEXTS) and self._is_status(plain(reply), streamed)):
                return path, reply
        leaves = [leaf for _, leaf in payloads.leaves(stop) if leaf is not None]
        if by_model or (streamed and not (leaves or recording.written)):
            return (), streamed
        figures = has_sources and recording.llm and any(isinstance(leaf, int | float) for leaf in leaves)
        if figures or payloads.has_unknown(stop) or any(at_work or says_something(text) for text in texts):
            raise SetupError(_NO_ANSWER)
        return None

    def _unseen(self, reply: Any) -> bool:
        """Whether it is a text that we saw no model write."""
        return isinstance(reply, TEXTS) and not self.turn.recording.wrote(plain(reply))

    def _is_status(self, result: str, streamed: str) -> bool:
        """Whether a result is something like "Done.". A word or two may be in any reply by chance."""
        replies = [streamed, *(reply for reply, _ in self.turn.recording.written)]
        if says_something(result):
            return not any(repeats(result, reply, "") for reply in replies)
        return letters(result) not in map(letters, replies)

    async def _delivered(self, stop: StopEvent, path: Path, reply: Any) -> StopEvent:
        shown = await self._checked(reply)
        if not self._guard.gates:
            return put(stop, path, shown) if isinstance(reply, STREAMS) else stop
        if path:  # beside a text such as "Here you are.", which no model wrote, another may be the real answer
            checks = self._unseen(reply) and not (self.turn.verdict and self.turn.verdict.claims)
            return put(await off_loop(partial(self._events.cleaned, put(stop, path, None), checks)), path, shown)
        cleaned = await off_loop(partial(self._events.cleaned, stop, True))
        for place, status in payloads.replies(stop, self._setup.answer_key):
            if not (says_something(plain(status)) or (self._events.withheld and repeats(plain(status), reply, ""))):
                cleaned = put(cleaned, place, status)
        return cleaned

    async def _checked(self, reply: Any) -> Any:
        text = (plain(reply) if isinstance(reply, TEXTS) else text_of(reply)).strip()
        guard, verdict = self.turn.recording.checked.get(text, (None, None))
        if text and guard is self._guard and self.turn.given is None:  # by an engine or an agent that a step called
            self.turn.draft, self.turn.verdict = text, verdict
            self.turn.free()
            return reply
        if isinstance(reply, TEXTS):
            await self.turn.aclose(plain(reply))
            return self._events.cleaned(reply) if self._guard.gates else reply
        self.turn.restart()
        gate = ResponseGate(self.turn)
        gate.lazy &= not (text or self.state.has_memory)  # a step may have saved it, or it saves itself as it ends
        if isinstance(reply, Generator):
            return await off_loop(partial(gate.stream, reply))
        return await (gate.astream(reply) if isinstance(reply, AsyncGenerator) else gate.acheck(reply))
