"""Local stand-ins for your own LlamaIndex LLM and index."""

from common import DOCUMENTS, embed, generate
from llama_index.core import Document, Settings, VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import CompletionResponse, CustomLLM, LLMMetadata


class LocalEmbedding(BaseEmbedding):
    def _get_text_embedding(self, text):
        return embed(text)

    def _get_query_embedding(self, query):
        return embed(query)

    async def _aget_query_embedding(self, query):
        return embed(query)


class LocalLLM(CustomLLM):
    @property
    def metadata(self):
        return LLMMetadata()

    def complete(self, prompt, **_):
        return CompletionResponse(text=generate([{"role": "user", "content": prompt}]))

    def stream_complete(self, prompt, **_):
        text = self.complete(prompt).text
        yield CompletionResponse(text=text, delta=text)


Settings.llm, Settings.embed_model = LocalLLM(), LocalEmbedding()
index = VectorStoreIndex.from_documents([Document(text=t, metadata={"file_name": n}) for n, t in DOCUMENTS.items()])
