"""Real LlamaIndex parts around an LLM that plays a script."""

import asyncio
import re
from typing import Any

import pytest
from llama_index.core import Document, MockEmbedding, VectorStoreIndex
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage, ChatResponse, CompletionResponse, LLMMetadata, TextBlock
from llama_index.core.llms.callbacks import llm_chat_callback
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.tools import FunctionTool

from tests.facts import BRIDGE, GOOD, MARKET, QUESTION


class Scripted(FunctionCallingLLM):
    """Replies with `reply`. As an agent it first calls `tool`, and says `aside` as it does. Told that its draft is at
    fault, it says `mended`."""

    reply: Any
    aside: str = ""
    mended: str = GOOD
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
        draft = messages[-2].content if len(messages) > 2 and messages[-2].role == "assistant" else None
        if draft and draft[-25:-5] in (messages[-1].content or "") and messages[-1].role == "user":
            return self.mended, []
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

    @llm_chat_callback()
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
    """The scores are equal, so the ids set the order."""
    bridge = Document(text=BRIDGE, id_="bridge", metadata={"title": "Bridge", "page_label": "3"})
    splitter = SentenceSplitter(id_func=lambda number, document: f"{document.id_} {number}")
    return VectorStoreIndex.from_documents(
        [Document(text=MARKET, id_="market"), bridge],
        embed_model=MockEmbedding(embed_dim=4),
        transformations=[splitter],
        **options,
    )


def skip_if_engines_buffer():
    """In llama-index-core 0.14.22, an engine reads its LLM's whole stream before it gives out the first token."""
    engine = index().as_query_engine(llm=Scripted(reply=GOOD, log=(log := [])), streaming=True)
    next(engine.query(QUESTION).response_gen)
    if " 1932." in log:
        pytest.skip("This release's engines don't stream live.")


def restored(memory):
    """All that another process has: the messages, as JSON."""
    return ChatMemoryBuffer.from_defaults(
        [ChatMessage.model_validate_json(m.model_dump_json()) for m in memory.get_all()]
    )


def plain_tool():
    return FunctionTool.from_defaults(lambda input: BRIDGE, "search", "Search.")


async def read(stream):
    return [piece async for piece in stream]


async def run_agent(agent, question=QUESTION, **state):
    handler = agent.run(question, **state)
    return await read(handler.stream_events()), await handler
