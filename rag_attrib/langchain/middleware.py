"""`GroundingMiddleware`: the guard for `create_agent`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest

from ..adapters.tools import tool_names
from ..errors import SetupError
from ..guard.guard import Guard, ensure_guard
from ..runtime import off_loop
from .hooks import install
from .messages import tool_evidence
from .model import guard_model
from .shield import asend, send
from .tools import ToolCall


class GroundingMiddleware(AgentMiddleware):
    """Checks what the agent's model writes against the tools' results, from this turn and earlier ones.

    List it last, so that other middleware only ever sees checked text. `tools` names the tools whose results are
    evidence; the default is all.
    """

    def __init__(
        self, guard: Guard | None = None, *, tools: Collection[Any] | None = None, annotations: bool = True
    ) -> None:
        install()
        self.guard = ensure_guard(guard)
        self._evidence_tools, self._annotations = tool_names(tools), annotations

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Any]) -> Any:
        return handler(self._guarded(request))

    async def awrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[Any]]) -> Any:
        return await handler(self._guarded(request))

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        call = ToolCall(self.guard, request)
        try:
            with call.shielded():
                draft = handler(request)
            call.finish(draft)
        finally:
            send(call.events())
        call.shield.save(call.replaced)
        return call.result

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        call = ToolCall(self.guard, request)
        try:
            with call.shielded():
                draft = await handler(request)
            await off_loop(partial(call.finish, draft))
        finally:
            await asend(call.events())
        await call.shield.asave(call.replaced)
        return call.result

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
