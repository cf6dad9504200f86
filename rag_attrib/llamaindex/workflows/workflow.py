"""`guard_workflow`: a copy of a `Workflow` whose result is checked, and whose streamed events wait for that."""

from __future__ import annotations

import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent
from llama_index.core.llms import LLM, ChatMessage, MessageRole
from llama_index.core.memory import BaseMemory
from llama_index.core.tools import ToolOutput
from llama_index.core.workflow import Context, InputRequiredEvent, StartEvent, StopEvent, Workflow

from ...adapters.conversation import chat_evidence
from ...adapters.fixed import says_something
from ...adapters.written import appears_in, letters
from ...core.sources import Source, Sources
from ...core.verdict import METADATA_KEY
from ...errors import SetupError
from ...guard.guard import Guard, ensure_guard
from ...runtime import off_loop
from .._private import FRAMEWORK, WORKFLOW_NAMES, require, steps_of, subclassed
from ..blocks import text_in
from ..evidence.nodes import originals
from ..evidence.tools import behind, plain_evidence
from ..evidence.trail import recording
from ..responses import ResponseGate
from ..turn import Setup, Turn, harmless
from .events import HeldEvents
from .payloads import RESPONSES, STREAMS, constants_in, edited, fields_of, texts_in, with_fields

Flow = TypeVar("Flow")

_QUESTION_KEYS = ("query", "question", "user_msg", "input", "message")
_ANSWER_KEYS = ("answer", "response", "result", "output", "message", "text", "content")
_ASKS_A_PERSON = (
    "An InputRequiredEvent can't wait for the verdict. If yours show no answer of an LLM, "
    "pass live=[InputRequiredEvent]."
)

_run: ContextVar[_Run | None] = ContextVar("rag_attrib_workflow_run", default=None)
_earlier: weakref.WeakKeyDictionary[Any, list[Source]] = weakref.WeakKeyDictionary()  # by the caller's context


@dataclass(frozen=True)
class _Plan:
    setup: Setup
    live: tuple[type, ...]
    constants: list[str]


def guard_workflow(
    workflow: Flow,
    guard: Guard | None = None,
    *,
    sources: Iterable[Any] | Callable[[Any], Any] | None = None,
    answer_key: str | None = None,
    live: Iterable[type] = (),
    repair_with: LLM | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Flow:
    """A guarded copy of a `Workflow`. The verdict is `stop_event["rag_attrib"]`, and is in a response's metadata.

    Args:
        sources: The evidence, in the place of what is found: a list, or a plain or async function of the `Context`.
        answer_key: The result's field that holds the answer.
        live: Types of event that never hold a draft, and go out at once.
        repair_with, metadata: As for `guard_query_engine`.
    """
    if not isinstance(workflow, Workflow) or isinstance(workflow, BaseWorkflowAgent | AgentWorkflow):
        raise SetupError(
            f"guard_workflow needs a Workflow of your own, not {type(workflow).__name__}. Try guard_agent."
        )
    live = tuple(live if isinstance(live, Iterable) else [live])
    if not all(isinstance(kind, type) for kind in live):
        raise SetupError("live= must be a list of event classes.")
    require(WORKFLOW_NAMES)
    setup, steps = Setup(ensure_guard(guard), repair_with, metadata, answer_key, sources), steps_of(workflow)
    asking = [kind for kind in workflow.events if issubclass(kind, InputRequiredEvent) and not issubclass(kind, live)]
    if asking and setup.guard.gates:
        raise SetupError(_ASKS_A_PERSON)
    return subclassed(workflow, _Runs, _Plan(setup, live, constants_in(steps.values())), dict.fromkeys(steps, _step))


class _Runs:
    rag_attrib: ClassVar[_Plan]

    def run(self, *args: Any, **kwargs: Any) -> Any:
        token = _run.set(run := _Run(self))
        try:
            handler = super().run(*args, **kwargs)  # type: ignore[misc]
        finally:
            _run.reset(token)
        run.earlier = _earlier.setdefault(handler.ctx, [])
        return handler


async def _step(workflow: Any, step: Callable[[], Awaitable[Any]], arguments: dict[str, Any]) -> Any:
    run, guard = _run.get(), workflow.rag_attrib.setup.guard
    if run is None or run.workflow is not workflow:
        with harmless(guard):
            raise FRAMEWORK.error("This workflow's runtime runs its steps outside the call of run()")
        return await step()
    ctx = Context.get_step_context()
    write = ctx.write_event_to_stream
    with harmless(guard):
        run.enter(ctx, arguments.values())
    with recording(run.turn.trail):
        returned = await step()
    if isinstance(returned, StopEvent):
        with harmless(guard):
            return await run.finish(ctx, returned, write)
    return returned


class _Run:
    def __init__(self, workflow: Any) -> None:
        self.workflow = workflow
        self.earlier: list[Source] = []
        self._plan: _Plan = workflow.rag_attrib
        self._inputs: dict[str, Any] = {}
        self._tools: list[Any] = []
        self._gate: ResponseGate | None = None

    def enter(self, ctx: Any, arguments: Iterable[Any]) -> None:
        """Before each step."""
        if self._gate is None:
            self._begin(next((fields_of(ev) or {} for ev in arguments if isinstance(ev, StartEvent)), {}))
        write, wait = ctx.write_event_to_stream, ctx.wait_for_event

        def hold(event: Any) -> None:
            if not self.turn.guard.gates:
                write(event)
            with harmless(self.turn.guard):
                if not self._holds(event) and self.turn.guard.gates:
                    write(event)

        async def wait_for_event(event_type: Any, waiter_event: Any = None, *args: Any, **kwargs: Any) -> Any:
            if waiter_event and self.turn.guard.gates and not isinstance(waiter_event, self._plan.live):
                raise SetupError(_ASKS_A_PERSON)
            return await wait(event_type, waiter_event, *args, **kwargs)

        ctx.write_event_to_stream, ctx.wait_for_event = hold, wait_for_event

    def _begin(self, inputs: dict[str, Any]) -> None:
        texts = {key: "".join(texts_in(value)) for key, value in inputs.items() if isinstance(value, str | ChatMessage)}
        question = next((texts[key] for key in _QUESTION_KEYS if key in texts), "\n".join(texts.values()))
        self.turn, self._inputs = Turn(self._plan.setup, question), inputs
        self.turn.earlier, self.turn.filled_in = list(self.earlier), list(texts.values())
        self._events = HeldEvents(self._plan.constants, list(texts.values()))
        self._gate, self.turn.trail.on_tool = ResponseGate(self.turn), self._tool

    def _tool(self, output: ToolOutput) -> None:
        if not output.is_error:
            trail, arguments = self.turn.trail, output.raw_input.get("kwargs", output.raw_input)
            nodes = behind(output, trail)
            self._tools += plain_evidence(output, arguments, trail) if nodes is None else nodes

    def _holds(self, event: Any) -> bool:
        turn, policy = self.turn, self.turn.guard.on_ungrounded
        if event is None or isinstance(event, self._plan.live):
            return False
        if isinstance(event, InputRequiredEvent) and turn.guard.gates:
            raise SetupError(_ASKS_A_PERSON)
        held, piece = self._events.add(event, writing=turn.trail.llm is not None)
        if piece and policy not in ("trim", "shadow"):  # only to check ahead: it may not be the answer
            if not turn.draft:
                turn.current = self._found()
            turn.feed(piece)
        return held

    def _found(self) -> list[Any]:
        """The nodes that reached a synthesizer or the last prompt, or else all retrieved ones, and tools' results."""
        trail = self.turn.trail
        retrieved, prompt = originals(trail.retrieved, trail.responses), letters(" ".join(map(text_in, trail.prompt)))
        read = [node for _, response in trail.syntheses for node in trail.evidence(response)]
        known = {node.node_id for node in read}
        read += [node for node in retrieved if node.node_id not in known and appears_in(node.get_content(), prompt)]
        return list(dict.fromkeys(Sources.of([*(read or retrieved), *self._tools])))

    def _answer(self, stop: StopEvent) -> tuple[tuple[str, ...], Any] | None:
        """The answer, and the fields that lead to it. It is the streamed text if the result is only "Done.".

        A run that has no sources and writes nothing, such as one that builds the index, has none.
        """
        turn, replies = self.turn, list(_replies(stop, self._plan.setup.answer_key))
        if written := next((pair for pair in replies if not self._events.is_fixed(pair[1])), None):
            return written
        has_sources = bool(turn.current or turn.given)
        if (has_sources or turn.trail.llm) and (streamed := self._events.streamed()):
            return (), streamed
        if not self._events.is_fixed(stop):
            raise SetupError("No answer to check was found in the workflow's result. Name its field with answer_key=.")
        return replies[0] if has_sources and replies else None

    async def finish(self, ctx: Any, stop: StopEvent, write: Callable[[Any], None]) -> StopEvent:
        turn = self.turn
        turn.current = self._found()
        with harmless(turn.guard):
            turn.given = None if self._plan.setup.sources is None else await self._plan.setup.given(ctx)
        if answer := self._answer(stop):
            stop = await self._delivered(ctx, stop, *answer)
        else:
            turn.free()
        if turn.guard.gates:
            for event in await off_loop(partial(self._events.released, turn, bool(answer))):
                write(event)
        if turn.verdict:
            stop[METADATA_KEY] = turn.record
        return stop

    async def _delivered(self, ctx: Any, stop: StopEvent, path: tuple[str, ...], reply: Any) -> StopEvent:
        try:
            shown = await self._checked(reply)
        finally:
            with harmless(self.turn.guard):
                await self._tidy(ctx)
        if not self.turn.guard.gates:
            return _with_reply(stop, path, shown, lambda value: value) if isinstance(reply, STREAMS) else stop
        clean = partial(self._events.cleaned, self.turn)
        return _with_reply(stop, path, shown, clean) if path else clean(stop)

    async def _checked(self, reply: Any) -> Any:
        turn, gate = self.turn, self._gate
        assert gate is not None
        if isinstance(reply, RESPONSES | STREAMS):
            turn.restart()
        if isinstance(reply, RESPONSES):
            return await gate.acheck(reply)
        if isinstance(reply, Generator):
            return await off_loop(partial(gate.relayed, reply))
        if isinstance(reply, AsyncGenerator):
            return await gate.arelayed(reply)
        await turn.aclose("".join(texts_in(reply)))
        return self._events.cleaned(turn, reply)

    async def _tidy(self, ctx: Any) -> None:
        """Keep the evidence for the next run, and put what was shown wherever a step has saved the draft."""
        turn = self.turn
        self.earlier[:] = chat_evidence([*self.earlier, *(turn.current if turn.given is None else turn.given)], [])
        if turn.guard.gates and not turn.whole and turn.draft.strip():
            held = [*self._inputs.values(), *vars(self.workflow).values()]
            await _overwrite(ctx, held, turn.draft.strip(), turn.verdict.text if turn.verdict else "")


async def _overwrite(ctx: Any, held: list[Any], draft: str, shown: str) -> None:
    """In the context's store, and in each memory that is there or among the values `held` elsewhere."""

    def edit(text: str) -> str:
        """A word or two may stand in any text by chance."""
        return text.replace(draft, shown) if says_something(draft) or text.strip() == draft else text

    state = await ctx.store.get_state()
    saved = dict(state.items()) if hasattr(state, "items") else dict(state)
    for key, value in saved.items():
        if not isinstance(value, BaseMemory) and (mended := edited(value, edit, opaque=True)) is not value:
            await ctx.store.set(key, mended)
    for memory in (value for value in (*saved.values(), *held) if isinstance(value, BaseMemory)):
        messages = await memory.aget_all()
        mended = [edited(m, edit, opaque=True) if m.role == MessageRole.ASSISTANT else m for m in messages]
        if mended != messages:
            await memory.aset(mended)


def _replies(value: Any, key: str | None, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value that may be the answer, with the fields that lead to it."""
    if isinstance(value, str | ChatMessage | RESPONSES | STREAMS):
        yield path, value
        return
    fields = fields_of(value) or {}
    for name in [key] if key and key in fields else _ANSWER_KEYS:
        if name in fields:
            yield from _replies(fields[name], key, (*path, name))


def _with_reply(value: Any, path: tuple[str, ...], reply: Any, clean: Callable[[Any], Any]) -> Any:
    if not path:
        return reply
    fields = fields_of(value) or {}
    changes = {
        key: _with_reply(item, path[1:], reply, clean) if key == path[0] else clean(item)
        for key, item in fields.items()
    }
    return with_fields(value, {key: item for key, item in changes.items() if item is not fields[key]})
