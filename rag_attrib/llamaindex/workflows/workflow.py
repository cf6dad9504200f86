"""`guard_workflow`: a copy of a `Workflow` whose result is checked, and whose streamed events wait for that."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent
from llama_index.core.llms import LLM
from llama_index.core.workflow import Context, InputRequiredEvent, StartEvent, StopEvent, Workflow

from ...adapters.watching import harmless, unchecked
from ...errors import SetupError
from ...guard.guard import Guard, ensure_guard
from ...runtime import off_loop
from .._private import FRAMEWORK, WORKFLOW_NAMES, require, require_context_in_tools, steps_of, subclassed
from ..evidence.ledger import Ledger
from ..evidence.trail import recording
from ..turn import Setup
from .constants import constants_in
from .payloads import fields_of
from .run import ASKS_A_PERSON, Plan, Run

Flow = TypeVar("Flow")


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
    if setup.guard.gates:
        require_context_in_tools()
        if asking:
            raise SetupError(ASKS_A_PERSON)
    plan = Plan(setup, live, constants_in(workflow, steps.values()))
    return subclassed(workflow, _Guarded, plan, dict.fromkeys(steps, _step))


@dataclass
class _Call:
    """One call of `run()`. Its steps inherit it, and the first of them, which has the inputs, starts the `Run`."""

    workflow: Any
    ctx: Any = None
    run: Run | None = None


_call: ContextVar[_Call | None] = ContextVar("rag_attrib_workflow_call", default=None)


class _Guarded:
    rag_attrib: ClassVar[Plan]

    def run(self, *args: Any, **kwargs: Any) -> Any:
        token = _call.set(call := _Call(self))
        try:
            handler = super().run(*args, **kwargs)  # type: ignore[misc]
        finally:
            _call.reset(token)
        call.ctx = handler.ctx
        return handler


async def _step(workflow: Any, step: Callable[[], Awaitable[Any]], arguments: dict[str, Any]) -> Any:
    guard, ctx, run = workflow.rag_attrib.setup.guard, Context.get_step_context(), None
    write = ctx.write_event_to_stream
    with harmless(guard):
        run = _run_of(workflow, arguments.values())
        run.hold_events(ctx)
    if run is None:
        return await step()
    with recording(run.turn.trail):
        returned = await step()
    try:
        return await run.finish(ctx, returned, write) if isinstance(returned, StopEvent) else returned
    except Exception as error:
        if guard.gates:
            raise
        await off_loop(partial(unchecked, guard, error, "", run.turn.trace))
        return returned


def _run_of(workflow: Any, arguments: Iterable[Any]) -> Run:
    call = _call.get()
    if call is None or call.workflow is not workflow:
        raise FRAMEWORK.error("This workflow's runtime runs its steps outside the call of run()")
    if call.run is None:
        start = next((event for event in arguments if isinstance(event, StartEvent)), None)
        call.run = Run(workflow, fields_of(start) or {}, Ledger.of(call.ctx))
    return call.run
