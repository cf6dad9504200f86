"""Real LlamaIndex parts around an LLM that plays a script."""

import asyncio
import re
from typing import Any

from llama_index.core import Document, MockEmbedding, VectorStoreIndex
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage, ChatResponse, CompletionResponse, LLMMetadata, TextBlock
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection

from tests.facts import BRIDGE, MARKET, QUESTION


class Scripted(FunctionCallingLLM):
    """Replies with `reply`. As an agent it first calls `tool`, and says `aside` as it does."""

    reply: Any
    aside: str = ""
    tool: str = "search"
    arguments: dict = {"input": QUESTION}  # noqa: RUF012
    log: Any = None

    @property
    def metadata(self):
        return LLMMetadata(is_function_calling_model=True, is_chat_model=True)

    def _turn(self, messages, tools):
        prompt = "\n".join(message.content or "" for message in messages)
        if self.log is not None:
            self.log.append(messages)
        reply = self.reply(prompt) if callable(self.reply) else self.reply
        done = any(f"{self.tool}-call" == m.additional_kwargs.get("tool_call_id") for m in messages)
        if "standalone question" in prompt.lower():
            return QUESTION, []
        if "Action Input" in prompt:
            if any("Observation:" in (message.content or "") for message in messages[1:]):
                return f"Thought: {reply}\nAnswer: {reply}", []
            return f'Thought: {self.aside}\nAction: {self.tool}\nAction Input: {{"input": "{QUESTION}"}}', []
        if tools and not done:
            return self.aside, [
                ToolCallBlock(tool_call_id=f"{self.tool}-call", tool_name=self.tool, tool_kwargs=self.arguments)
            ]
        return reply, []

    def stream_chat(self, messages, tools=None, **_):
        text, calls = self._turn(messages, tools)
        so_far = ""
        for word in re.findall(r"\s*\S+", text):
            so_far += word
            if self.log is not None:
                self.log.append(word)
            yield ChatResponse(message=ChatMessage(role="assistant", content=so_far), delta=word, raw={"text": so_far})
        yield ChatResponse(
            message=ChatMessage(role="assistant", blocks=[TextBlock(text=text), *calls]), delta="", raw={"text": text}
        )

    def chat(self, messages, **options):
        return list(self.stream_chat(messages, **options))[-1]

    async def achat(self, messages, **options):
        return self.chat(messages, **options)

    async def astream_chat(self, messages, **options):
        async def stream():
            for response in self.stream_chat(messages, **options):
                await asyncio.sleep(0)
                yield response

        return stream()

    def complete(self, prompt, **_):
        return CompletionResponse(text=self.chat([ChatMessage(content=prompt)]).message.content)

    async def acomplete(self, prompt, **_):
        return self.complete(prompt)

    stream_complete = astream_complete = complete  # a chat model is never asked for these

    def _prepare_chat_with_tools(self, tools, chat_history=None, **_):
        return {"messages": chat_history, "tools": tools}

    def get_tool_calls_from_response(self, response, **_):
        calls = [block for block in response.message.blocks if isinstance(block, ToolCallBlock)]
        return [ToolSelection(tool_id=c.tool_call_id, tool_name=c.tool_name, tool_kwargs=c.tool_kwargs) for c in calls]


def index(**options):
    documents = [Document(text=MARKET), Document(text=BRIDGE, metadata={"title": "Bridge", "page_label": "3"})]
    return VectorStoreIndex.from_documents(documents, embed_model=MockEmbedding(embed_dim=4), **options)


async def read(stream):
    return [piece async for piece in stream]
