"""`guard_workflow`: a copy of a `Workflow` whose result is checked, and whose streamed events wait for that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent
from llama_index.core.llms import LLM
from llama_index.core.workflow import StopEvent, Workflow

from ...adapters.watching import harmless, unchecked
from ...errors import SetupError
from ...guard.guard import Guard, ensure_guard
from ...runtime import off_loop
from .._private import FRAMEWORK, RunStep, guarded_copy
from ..evidence.recording import recorded_in
from ..turn import Setup
from .events import refuse_to_ask
from .run import Run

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
        raise SetupError(f"guard_workflow needs your own Workflow, not {type(workflow).__name__}. Try guard_agent.")
    live = tuple(live if isinstance(live, Iterable) else [live])
    setup = Setup(ensure_guard(guard), repair_with, metadata, answer_key, sources, live=live)
    for kind in workflow.events:
        refuse_to_ask(setup, kind)
    return guarded_copy(workflow, _Guarded, setup, _step)


@dataclass
class _Call:
    """One call of `run()`. Its steps inherit it, and the first of them, which has the inputs, starts the `Run`."""

    workflow: Any
    ctx: Any = None
    run: Run | None = None


_call: ContextVar[_Call | None] = ContextVar("rag_attrib_workflow_call", default=None)


class _Guarded:
    rag_attrib: ClassVar[Setup]

    def run(self, *args: Any, **kwargs: Any) -> Any:
        token = _call.set(call := _Call(self))
        try:
            handler = super().run(*args, **kwargs)  # type: ignore[misc]
        finally:
            _call.reset(token)
        call.ctx = handler.ctx
        return handler

    def __getattribute__(self, name: str) -> Any:
        value, call = super().__getattribute__(name), _call.get()
        return call.run.state.held(value) if call and call.run else value


async def _step(workflow: Any, step: RunStep, ctx: Any, arguments: Mapping[str, Any]) -> Any:
    guard, call, given, run = workflow.rag_attrib.guard, _call.get(), (ctx, arguments), None
    with harmless(guard):
        if call is None or call.workflow is not workflow:
            raise FRAMEWORK.error("This workflow's runtime runs its steps outside the call of run()")
        run = call.run = call.run or Run(workflow, call.ctx, arguments)
        given = await run.for_step(ctx, arguments)
    with recorded_in(run.turn.recording if run else None):
        returned = await step(*given)
    refuse_to_ask(workflow.rag_attrib, type(returned))
    try:
        return await run.finish(ctx, returned) if run and isinstance(returned, StopEvent) else returned
    except Exception as error:
        if guard.gates or not run:
            raise
        await off_loop(partial(unchecked, guard, error, "", run.turn.trace))
        return returned
