"""Guard a LlamaIndex chat engine, and stream its checked answer."""

from llamaindex_parts import index

from rag_attrib.llamaindex import guard_chat_engine

chat = guard_chat_engine(index.as_chat_engine(chat_mode="context"))
response = chat.stream_chat("When did the Karvel Bridge open?")
response.print_response_stream()
print(f"\n{response.metadata['rag_attrib']['status']}")
