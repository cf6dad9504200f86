"""Ask an app's LLM to mend its draft."""

from __future__ import annotations

from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any

from llama_index.core.llms import ChatMessage, ChatResponse, MessageRole

from ..adapters.repair import request_for
from ..adapters.written import appears_in, letters
from ..core.verdict import Verdict
from ..runtime import caller_loop
from ..text.control import defuse
from .evidence.prompts import system_text
from .messages import calls_in, text_in


@dataclass
class Rewriter:
    """A `repair_with` function. `prompt` is what the LLM wrote the draft from, or as much of it as is known."""

    llm: Any
    prompt: list[ChatMessage]
    replies: list[ChatResponse] = field(default_factory=list)

    def __call__(self, verdict: Verdict) -> str | Awaitable[str]:
        draft = ChatMessage(defuse(verdict.answer), role=MessageRole.ASSISTANT)
        messages = [*self._opening(verdict), draft, ChatMessage(verdict.feedback)]
        return self._awaited(messages) if caller_loop.get() else self._read(self.llm.chat(messages))

    async def _awaited(self, messages: list[ChatMessage]) -> str:
        return self._read(await self.llm.achat(messages))

    def _read(self, reply: ChatResponse) -> str:
        self.replies.append(reply)
        return text_in(reply.message)

    def _opening(self, verdict: Verdict) -> list[ChatMessage]:
        """Its own prompt will do if that had all the sources, and no tool calls, which need tools on offer."""
        seen = letters(" ".join(map(text_in, self.prompt)))
        calls = any(message.role == MessageRole.TOOL or calls_in(message) for message in self.prompt)
        whole = all(appears_in(s.text, seen) for s in verdict.sources if not (s.earlier or s.standing))
        if whole and not calls and self.prompt and self.prompt[-1].role == MessageRole.USER:
            return self.prompt
        system = [ChatMessage(text, role=self.llm.metadata.system_role) for text in system_text(self.prompt) if text]
        return [*system, ChatMessage(request_for(verdict))]
