"""Guard a LlamaIndex query engine."""

from llamaindex_parts import index

from rag_attrib.llamaindex import guard_query_engine

response = guard_query_engine(index.as_query_engine()).query("When did the Karvel Bridge open?")
print(response)
for node in response.source_nodes:
    print(node.metadata["file_name"], node.metadata["rag_attrib"])
