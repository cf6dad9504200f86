"""An agent's structured output, which a second call makes from the checked answer."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from llama_index.core.agent.workflow import AgentOutput, AgentStreamStructuredOutput
from llama_index.core.workflow import StopEvent
from pydantic_core import to_jsonable_python

from ...core.verdict import METADATA_KEY
from ...errors import SetupError
from ..history import EditedMemory, StandIn, for_llm
from ..repair import Rewriter
from .run import Run

STRUCTURE_KEY = f"{METADATA_KEY}_structured"


async def gate_structure(agent: Any, step: Callable[..., Awaitable[Any]], arguments: dict[str, Any]) -> Any:
    """Wraps the step that ends a run. It makes the structure from the memory, and streams it at once."""
    ctx = arguments["ctx"]

    async def get(key: str, *args: Any, **kwargs: Any) -> Any:
        value = await ctx.store.get(key, *args, **kwargs)
        return EditedMemory(value, read=for_llm) if key == "memory" else value

    def hold(event: Any) -> None:
        if not isinstance(event, AgentStreamStructuredOutput):
            ctx.write_event_to_stream(event)

    stop = await step(ctx=StandIn(ctx, store=StandIn(ctx.store, get=get), write_event_to_stream=hold))
    output = stop.result if isinstance(stop, StopEvent) else None
    if isinstance(output, AgentOutput) and output.structured_response is not None:
        run = await Run.of(agent, ctx)
        output.structured_response = await _checked(run, output, agent.output_cls or run.agent.output_cls)
        if isinstance(output.structured_response, dict):
            ctx.write_event_to_stream(AgentStreamStructuredOutput(output=output.structured_response))
    return stop


async def _checked(run: Run, output: AgentOutput, output_cls: Any) -> Any:
    """A structure that doesn't pass is None, or has the refusal in its `answer_key` and None in the other fields."""
    key, fields = run.setup.answer_key, to_jsonable_python(output.structured_response, fallback=str)
    extras = output.response.additional_kwargs
    if key and not (isinstance(fields, dict) and isinstance(fields.get(key), str)):
        raise SetupError(f"answer_key={key!r} names no text field of the agent's structured output.")
    answer = extras[METADATA_KEY]
    if not (answer["passed"] or any(claim["shown"] for claim in answer["claims"])):
        return key and {**dict.fromkeys(fields), key: answer["text"]}
    turn = await run.turn()
    if output_cls and not key:
        turn.writer = Rewriter(run.agent.llm.as_structured_llm(output_cls), [])
    text = await turn.aclose(fields[key] if key else json.dumps(fields, ensure_ascii=False))
    assert turn.verdict is not None
    extras[STRUCTURE_KEY] = turn.record
    if key:
        return {**(fields if turn.whole else dict.fromkeys(fields)), key: text}
    if turn.verdict.passed and not turn.whole:
        with suppress(ValueError):  # a repair need not be JSON
            return json.loads(text)
    return output.structured_response if turn.whole else None
