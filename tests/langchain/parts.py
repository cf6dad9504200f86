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
from pydantic import BaseModel

from tests.facts import BRIDGE, MARKET, QUESTION

DOCUMENTS = [
    Document(MARKET, metadata={"title": "Market"}),
    Document(BRIDGE, metadata={"title": "Bridge", "page": 3, "source": "https://example.org/bridge"}),
]
PROMPT = ChatPromptTemplate.from_template("{context}\n\nQuestion: {question}")
USAGE = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
QUOTE = "The engineer Ilse Marrow designed the steel arch."
FEEDBACK = "Statement:"


class Reply(BaseModel):
    answer: str
    why: str = ""


class Scripted(BaseChatModel):
    """Streams `reply` word by word, even under `invoke`. With tools, it first calls one, saying `aside`.
    Asked to mend a draft, it says `mended`."""

    reply: Any
    aside: str = ""
    mended: str | None = None
    tool: str | None = None
    arguments: Any = None
    form: bool = False  # whether the reply is JSON, and goes to the tool of the schema `Reply`
    log: Any = None

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        names = [tool.name for tool in tools]
        return self.model_copy(update={"tool": names[0] if names else None, "form": "Reply" in names})

    def _chunks(self, messages):
        if self.log is not None:
            self.log.append(messages)
        calls = self.tool and not any(isinstance(message, ToolMessage) for message in messages)
        reply = self.mended if self.mended and FEEDBACK in messages[-1].text else self.reply
        text = self.aside if calls else reply(messages) if callable(reply) else reply
        call = {
            "name": self.tool,
            "args": json.dumps(self.arguments or {"query": QUESTION}),
            "id": "call-1",
            "index": 0,
        }
        if self.form and not calls:
            calls, call, text = True, {**call, "name": "Reply", "args": text, "id": "call-2"}, ""
        for word in re.findall(r"\s*\S+", text):
            if self.log is not None:
                self.log.append(word)
            yield AIMessageChunk(word)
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


class Structuring(Scripted):
    """Asked for a `Reply` as structured output, it gives the JSON `fields`."""

    fields: str

    def bind_tools(self, tools, **options):
        if isinstance(tools[0], type):
            return self.model_copy(update={"form": True, "reply": self.fields})
        return super().bind_tools(tools, **options)


def texts(guard):
    """Those of the last verdict's sources."""
    return [source.text for source in guard.seen[-1].sources]


class Socket(BaseCallbackHandler):
    """The usual way to feed a web socket."""

    def __init__(self):
        self.tokens = []

    def on_llm_new_token(self, token, **_):
        self.tokens.append(token)


def store(documents=DOCUMENTS):
    named = [document.model_copy(update={"id": str(n)}) for n, document in enumerate(documents)]
    return InMemoryVectorStore.from_documents(named, DeterministicFakeEmbedding(size=8))


def retriever(documents=DOCUMENTS):
    return store(documents).as_retriever()


def prompts(log):
    return [entry for entry in log if isinstance(entry, list)]


def joined(documents):
    return "\n\n".join(document.page_content for document in documents)


def lcel(model, source=None, parse=True):
    chain = {"context": (source or retriever()) | joined, "question": RunnablePassthrough()} | PROMPT | model
    return chain | StrOutputParser() if parse else chain
