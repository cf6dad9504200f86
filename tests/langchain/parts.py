"""Real LangChain parts around a model that plays a script."""

import json
import re
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore

from tests.facts import BRIDGE, MARKET, QUESTION

DOCUMENTS = [
    Document(MARKET, metadata={"title": "Market"}),
    Document(BRIDGE, metadata={"title": "Bridge", "page": 3, "source": "https://example.org/bridge"}),
]
PROMPT = ChatPromptTemplate.from_template("{context}\n\nQuestion: {question}")
USAGE = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}


class Scripted(BaseChatModel):
    """Streams `reply` word by word, even under `invoke`. With tools, it first calls one, saying `aside`."""

    reply: Any
    aside: str = ""
    tool: str | None = None
    log: Any = None

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self.model_copy(update={"tool": tools[0].name})

    def _chunks(self, messages):
        if self.log is not None:
            self.log.append(messages)
        calls = self.tool and not any(isinstance(message, ToolMessage) for message in messages)
        text = self.aside if calls else self.reply(messages) if callable(self.reply) else self.reply
        for word in re.findall(r"\s*\S+", text):
            if self.log is not None:
                self.log.append(word)
            yield AIMessageChunk(word)
        call = {"name": self.tool, "args": json.dumps({"query": QUESTION}), "id": "call-1", "index": 0}
        metadata = {"model_name": "scripted", "logprobs": {"content": [text]}}
        yield AIMessageChunk(
            "", tool_call_chunks=[call] if calls else [], usage_metadata=USAGE, response_metadata=metadata
        )

    def _stream(self, messages, stop=None, run_manager=None, **_):
        return (ChatGenerationChunk(message=chunk) for chunk in self._chunks(messages))

    def _generate(self, messages, stop=None, run_manager=None, **_):
        chunks = list(self._stream(messages))
        for chunk in chunks if run_manager else ():
            run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        return generate_from_stream(iter(chunks))


class Socket(BaseCallbackHandler):
    """The usual way to feed a web socket."""

    def __init__(self):
        self.tokens = []

    def on_llm_new_token(self, token, **_):
        self.tokens.append(token)


def retriever(documents=DOCUMENTS):
    return InMemoryVectorStore.from_documents(documents, DeterministicFakeEmbedding(size=8)).as_retriever()


def joined(documents):
    return "\n\n".join(document.page_content for document in documents)


def lcel(model, source=None, parse=True):
    chain = {"context": (source or retriever()) | joined, "question": RunnablePassthrough()} | PROMPT | model
    return chain | StrOutputParser() if parse else chain
