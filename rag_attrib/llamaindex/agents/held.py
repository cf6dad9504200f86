"""An agent's step, seen from its event stream."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from llama_index.core.agent.workflow import AgentInput, AgentStream
from llama_index.core.llms import ChatMessage, MessageRole

from ..blocks import without_reasoning
from ..history import StandIn


class HeldContext(StandIn):
    """The workflow's context, which takes the draft out of the stream events and, if it `gates`, holds them back.

    `react_input` is set for ReAct, whose own input has its thoughts in it.
    """

    def __init__(self, ctx: Any, gates: bool, react_input: list[ChatMessage] | None) -> None:
        super().__init__(ctx)
        self._gates, self._react_input = gates, react_input
        self._queue: asyncio.Queue[str | None] = asyncio.Queue()
        self._taken = 0
        self.reply, self.reasons_apart = "", False

    def write_event_to_stream(self, event: Any) -> None:
        if self._gates and isinstance(event, AgentInput):
            shown = [
                without_reasoning(m) if m.role == MessageRole.ASSISTANT else m for m in self._react_input or event.input
            ]
            event = AgentInput(input=shown, current_agent_name=event.current_agent_name)
        if not (self._gates and isinstance(event, AgentStream)):
            self.original.write_event_to_stream(event)
        if isinstance(event, AgentStream):
            self._take(event)

    def _take(self, event: AgentStream) -> None:
        """Only `delta` means the same with every provider. `response` lags with some, and restarts with others."""
        self.reply = answer = self.reply + event.delta
        self.reasons_apart |= bool(event.thinking_delta)
        if self._react_input is not None:
            before, _, answer = answer.partition("Answer:")
            answer = "" if "Action:" in before else answer.lstrip()
        self._queue.put_nowait(answer[self._taken :])
        self._taken = len(answer)

    def close(self) -> None:
        self._queue.put_nowait(None)

    async def pieces(self) -> AsyncIterator[str]:
        while (piece := await self._queue.get()) is not None:
            if piece:
                yield piece


def emit(ctx: Any, agent: str, shown: str, text: str) -> str:
    """Stream `text`, which follows what was `shown`. Returns both."""
    if text:
        ctx.write_event_to_stream(AgentStream(delta=text, response=shown + text, current_agent_name=agent))
    return shown + text
