"""`GroundingMiddleware`: the guard for `create_agent`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import ToolMessage
from langchain_core.tracers.context import register_configure_hook

from ..core.sources import as_source
from ..errors import SetupError
from ..guard.guard import Guard, ensure_guard
from .collector import Collector, appears_in, letters
from .messages import EVIDENCE_KEY, tool_evidence
from .model import guard_model, tool_names

_in_tool: ContextVar[Collector | None] = ContextVar("rag_attrib_tool", default=None)
register_configure_hook(_in_tool, inheritable=True)


class GroundingMiddleware(AgentMiddleware):
    """Checks what the agent's model writes against the tools' results, from this turn and earlier ones.

    List it last, so that other middleware only ever sees checked text. `tools` names the tools whose results are
    evidence; the default is all.
    """

    def __init__(
        self, guard: Guard | None = None, *, tools: Collection[Any] | None = None, annotations: bool = True
    ) -> None:
        self.guard = ensure_guard(guard)
        self._evidence_tools, self._annotations = tool_names(tools), annotations

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Any]) -> Any:
        return handler(self._guarded(request))

    async def awrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[Any]]) -> Any:
        return await handler(self._guarded(request))

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        with _watching() as collector:
            return _with_evidence(handler(request), collector)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        with _watching() as collector:
            return _with_evidence(await handler(request), collector)

    def _guarded(self, request: ModelRequest) -> ModelRequest:
        if request.response_format is not None:
            raise SetupError(
                "GroundingMiddleware can't gate response_format, whose fields would go out unchecked. Drop it, and "
                "structure the checked answer in a later step."
            )
        if direct := [tool.name for tool in request.tools if not isinstance(tool, dict) and tool.return_direct]:
            raise SetupError(f"The tools {direct} have return_direct=True, which bypasses the guard. Set it to False.")
        model: Any = guard_model(
            request.model,
            self.guard,
            sources=lambda messages: tool_evidence(messages, self._evidence_tools),
            annotations=self._annotations,
        )
        return request.override(model=model)


@contextmanager
def _watching() -> Iterator[Collector]:
    collector = Collector()
    token = _in_tool.set(collector)
    try:
        yield collector
    finally:
        _in_tool.reset(token)


def _with_evidence(result: Any, collector: Collector) -> Any:
    """Record the documents behind a tool's result. If a model wrote the result, they are its only evidence."""
    update = getattr(result, "update", None)
    for message in update.get("messages", []) if isinstance(update, dict) else [result]:
        if not isinstance(message, ToolMessage):
            continue
        documents, text = collector.documents(), letters(str(message.text))
        written = any(g.text and appears_in(g.text, text) for g in collector.generations.values())
        quoted = [document for document in documents if appears_in(document.page_content, text)]
        # A tool that adds much to its documents is evidence as a whole.
        mostly_quoted = 2 * sum(len(letters(document.page_content)) for document in quoted) > len(text)
        if written or mostly_quoted:
            evidence = documents if written else quoted
            message.response_metadata[EVIDENCE_KEY] = [as_source(document).to_dict() for document in evidence]
    return result
