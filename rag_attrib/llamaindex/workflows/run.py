"""One run of a guarded workflow: its events are held, its answer is found and checked, and its state is mended."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from llama_index.core.llms import MessageRole
from llama_index.core.memory import BaseMemory
from llama_index.core.workflow import InputRequiredEvent, StopEvent

from ...adapters.conversation import chat_evidence, question_with_history
from ...adapters.fixed import says_something
from ...adapters.watching import harmless
from ...core.verdict import METADATA_KEY
from ...errors import SetupError
from ...runtime import off_loop
from ..evidence.ledger import Ledger
from ..responses import ResponseGate
from ..turn import Setup, Turn
from .constants import in_system_prompt
from .events import HeldEvents
from .payloads import RESPONSES, STREAMS, TEXTS, Path, edited, fields_of, leaves, plain, put

ASKS_A_PERSON = (
    "An InputRequiredEvent can't wait for the verdict. If yours show no answer of an LLM, "
    "pass live=[InputRequiredEvent]."
)
_NO_ANSWER = "No answer to check was found in the workflow's result. Name its text field with answer_key=."
_KEPT_QUESTIONS = 20
_QUESTION_KEYS = ("query", "question", "user_msg", "input", "message")
_ANSWER_KEYS = ("answer", "response", "result", "output", "message", "text", "content")


@dataclass(frozen=True)
class Plan:
    """What is the same in every run."""

    setup: Setup
    live: tuple[type, ...]
    constants: list[str]


class Run:
    """`inputs` are the start event's fields. `ledger` has the earlier runs of the same context."""

    def __init__(self, workflow: Any, inputs: Mapping[str, Any], ledger: Ledger) -> None:
        self._plan: Plan = workflow.rag_attrib
        self._workflow, self._inputs, self._ledger, self._guard = workflow, inputs, ledger, self._plan.setup.guard
        texts = {key: plain(value) for key, value in inputs.items() if isinstance(value, TEXTS)}
        self._question = next((texts[key] for key in _QUESTION_KEYS if key in texts), "\n".join(texts.values()))
        self.turn = Turn(self._plan.setup, question_with_history([*ledger.asked, self._question]))
        self.turn.earlier, self.turn.filled_in = ledger.earlier, [*ledger.asked, *texts.values()]
        self._events = HeldEvents(self.turn, self._plan.constants, list(texts.values()))
        self._gate = ResponseGate(self.turn)

    def hold_events(self, ctx: Any) -> None:
        """Each step has a context object of its own."""
        write, wait, guard = ctx.write_event_to_stream, ctx.wait_for_event, self._guard

        def hold(event: Any) -> None:
            if not guard.gates:
                write(event)
            with harmless(guard):
                if not self._holds(event) and guard.gates:
                    write(event)

        async def wait_for_event(event_type: Any, waiter_event: Any = None, *args: Any, **kwargs: Any) -> Any:
            if waiter_event and guard.gates and not isinstance(waiter_event, self._plan.live):
                raise SetupError(ASKS_A_PERSON)
            return await wait(event_type, waiter_event, *args, **kwargs)

        ctx.write_event_to_stream, ctx.wait_for_event = hold, wait_for_event

    def _holds(self, event: Any) -> bool:
        if event is None or isinstance(event, self._plan.live):
            return False
        if isinstance(event, InputRequiredEvent) and self._guard.gates:
            raise SetupError(ASKS_A_PERSON)
        held, piece = self._events.add(event)
        if piece and self._guard.on_ungrounded not in ("trim", "shadow"):  # only to check ahead: it may be no answer
            if not self.turn.draft:
                self._find_evidence()
            self.turn.feed(piece)
        return held

    def _find_evidence(self) -> None:
        turn = self.turn
        turn.current, turn.standing = turn.trail.found(), [in_system_prompt(self._plan.constants, turn.trail.prompt)]

    async def finish(self, ctx: Any, stop: StopEvent, write: Callable[[Any], None]) -> StopEvent:
        turn, setup = self.turn, self._plan.setup
        self._find_evidence()
        with harmless(self._guard):
            turn.given = None if setup.sources is None else await setup.given(ctx)
        if answer := self._answer(stop):
            self._events.answered = True
            stop = await self._delivered(ctx, stop, *answer)
        else:
            turn.restart()  # what was fed is no answer, and was not checked
            turn.free()
        if self._guard.gates:
            for event in await off_loop(self._events.released):
                write(event)
        if turn.verdict:
            stop[METADATA_KEY] = turn.record
        return stop

    def _answer(self, stop: StopEvent) -> tuple[Path, Any] | None:
        """The answer, and the fields that lead to it. It is the streamed text if the result is only "Done.".

        A run that has no sources and writes nothing, such as one that builds the index, has none.
        """
        turn, replies = self.turn, list(_replies(stop, self._plan.setup.answer_key))
        if written := next((pair for pair in replies if not self._events.is_fixed(pair[1])), None):
            return written
        has_sources, called_llm = bool(turn.current or turn.given), turn.trail.llm is not None
        if (has_sources or called_llm) and (streamed := self._events.streamed()):
            return (), streamed
        figures = not replies and any(isinstance(leaf, int | float) for _, leaf in leaves(stop))
        if not self._events.is_fixed(stop) or (figures and has_sources and called_llm):
            raise SetupError(_NO_ANSWER)
        # A model may have echoed the input, or the code's own text.
        return next((pair for pair in replies if has_sources or turn.trail.wrote(plain(pair[1]))), None)

    async def _delivered(self, ctx: Any, stop: StopEvent, path: Path, reply: Any) -> StopEvent:
        try:
            shown = await self._checked(reply)
        finally:
            with harmless(self._guard):
                await self._tidy(ctx)
        if not self._guard.gates:
            return put(stop, path, shown) if isinstance(reply, STREAMS) else stop
        return put(self._events.cleaned(put(stop, path, None)), path, shown) if path else self._events.cleaned(stop)

    async def _checked(self, reply: Any) -> Any:
        if isinstance(reply, TEXTS):
            await self.turn.aclose(plain(reply))
            return self._events.cleaned(reply) if self._guard.gates else reply
        self.turn.restart()
        if isinstance(reply, Generator):
            return await off_loop(partial(self._gate.relayed, reply))
        return await (self._gate.arelayed(reply) if isinstance(reply, AsyncGenerator) else self._gate.acheck(reply))

    async def _tidy(self, ctx: Any) -> None:
        """Keep the evidence for the next run, and put what was shown wherever a step has saved the draft."""
        turn, ledger = self.turn, self._ledger
        ledger.earlier = chat_evidence([*ledger.earlier, *(turn.current if turn.given is None else turn.given)], [])
        ledger.asked = [*ledger.asked, self._question][-_KEPT_QUESTIONS:]
        if self._guard.gates and not turn.whole and turn.draft.strip():
            held = [*self._inputs.values(), *vars(self._workflow).values()]
            await _overwrite(ctx, held, turn.draft.strip(), turn.verdict.text if turn.verdict else "")


def _replies(value: Any, key: str | None, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each value that may be the answer, with the fields that lead to it."""
    if isinstance(value, TEXTS | RESPONSES | STREAMS):
        yield path, value
        return
    fields = fields_of(value) or {}
    for name in [key] if key and key in fields else _ANSWER_KEYS:
        if name in fields:
            yield from _replies(fields[name], key, (*path, name))


async def _overwrite(ctx: Any, held: Iterable[Any], draft: str, shown: str) -> None:
    """In the context's store, and in each memory that is there or among the values `held` elsewhere."""

    def edit(text: str) -> str:
        """A word or two may stand in any text by chance."""
        return text.replace(draft, shown) if says_something(draft) or text.strip() == draft else text

    state = await ctx.store.get_state()
    saved = dict(state.items()) if hasattr(state, "items") else dict(state)
    for key, value in saved.items():
        if not isinstance(value, BaseMemory) and (mended := edited(value, edit, keep_unknown=True)) is not value:
            await ctx.store.set(key, mended)
    for memory in (value for value in (*saved.values(), *held) if isinstance(value, BaseMemory)):
        messages = await memory.aget_all()
        mended = [edited(m, edit, keep_unknown=True) if m.role == MessageRole.ASSISTANT else m for m in messages]
        if mended != messages:
            await memory.aset(mended)
