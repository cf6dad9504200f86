"""Local stand-ins for your own LangChain model and retriever."""

from common import DOCUMENTS, embed, generate
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.vectorstores import InMemoryVectorStore


class LocalEmbeddings(Embeddings):
    def embed_query(self, text):
        return embed(text)

    def embed_documents(self, texts):
        return [embed(text) for text in texts]


class LocalChat(BaseChatModel):
    """A model this small can't call tools. Given one, this class calls it, and the model answers from the result."""

    tool: str | None = None

    @property
    def _llm_type(self):
        return "local"

    def bind_tools(self, tools, **_):
        return LocalChat(tool=tools[0].name)

    def _generate(self, messages, *_, **__):
        question = next(message.text for message in reversed(messages) if message.type == "human")
        if self.tool and messages[-1].type != "tool":
            message = AIMessage("", tool_calls=[{"name": self.tool, "args": {"query": question}, "id": "1"}])
        else:
            prompt = f"{messages[-1].text}\n\n{question}" if self.tool else question
            message = AIMessage(generate([{"role": "user", "content": prompt}]))
        return ChatResult(generations=[ChatGeneration(message=message)])


documents = [Document(text, metadata={"source": name}) for name, text in DOCUMENTS.items()]
retriever = InMemoryVectorStore.from_documents(documents, LocalEmbeddings()).as_retriever(search_kwargs={"k": 2})
llm = LocalChat()
