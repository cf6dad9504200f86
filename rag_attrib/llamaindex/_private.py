"""Everything that we use of LlamaIndex and that it doesn't promise to keep."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NoReturn

from llama_index.core.chat_engine import CondenseQuestionChatEngine
from llama_index.core.query_engine import RetrieverQueryEngine, RouterQueryEngine

from ..adapters.private import Framework
from ..errors import SetupError

FRAMEWORK = Framework("llama-index-core 0.14.26")
EARLY_STOP = "early_stopping_method='generate' writes an answer that the guard can't reach. Use 'force'."

AGENT_NAMES = tuple(
    f"llama_index.core.agent.workflow:{kind}.{name}"
    for kind in ("BaseWorkflowAgent", "AgentWorkflow")
    for name in ("_call_tool", "_generate_early_stopping_response")
)


def check_agent() -> None:
    """An override of a method that is gone would never be called, and nothing would say so."""
    for path in AGENT_NAMES:
        FRAMEWORK.find(path)


class AgentHooks:
    """A mixin that sends an agent's tool calls through its `gated_tool`."""

    gated_tool: Callable[..., Any]

    async def _call_tool(self, ctx: Any, tool: Any, tool_input: dict[str, Any]) -> Any:
        return await self.gated_tool(ctx, tool, tool_input, super()._call_tool)  # type: ignore[misc]

    async def _generate_early_stopping_response(self, *_: Any, **__: Any) -> NoReturn:
        raise SetupError(EARLY_STOP)


class ChatEngineParts:
    """A chat engine's memory, and its writer: a query engine, or the function that makes its synthesizer."""

    def __init__(self, engine: Any) -> None:
        queries = isinstance(engine, CondenseQuestionChatEngine)
        self._engine, self._writer_name = engine, "_query_engine" if queries else "_get_response_synthesizer"
        self.memory, self.writer = (FRAMEWORK.attribute(engine, name) for name in ("_memory", self._writer_name))
        if isinstance(self.writer, RetrieverQueryEngine):
            FRAMEWORK.attribute(FRAMEWORK.attribute(self.writer, "_response_synthesizer"), "_streaming")

    def query_engine(self, streams: bool) -> Any:
        """The chat engine would switch streaming itself, but can't see through our wrapper."""
        if not isinstance(self.writer, RetrieverQueryEngine):
            return self.writer
        return with_synthesizers(self.writer, lambda _, synthesizer: _copy(synthesizer, _streaming=streams))

    def replaced(self, memory: Any, writer: Any) -> Any:
        return _copy(self._engine, _memory=memory, **{self._writer_name: writer})


def with_synthesizers(engine: Any, change: Callable[[Any, Any], Any]) -> Any:
    """A query engine with `change(engine, synthesizer)` for each synthesizer that can be found. No gate needs one."""
    if isinstance(engine, RouterQueryEngine) and "_query_engines" in vars(engine):
        return _copy(engine, _query_engines=[with_synthesizers(inner, change) for inner in engine._query_engines])
    if "_response_synthesizer" in vars(engine):
        return _copy(engine, _response_synthesizer=change(engine, engine._response_synthesizer))
    return engine


def llm_of(synthesizer: Any) -> Any:
    """None where it isn't known: a user's synthesizer has a default LLM too, and may write with another."""
    return getattr(synthesizer, "_llm", None) if type(synthesizer).__module__.startswith("llama_index.core.") else None


def _copy(part: Any, **changes: Any) -> Any:
    part = copy.copy(part)
    vars(part).update(changes)
    return part
