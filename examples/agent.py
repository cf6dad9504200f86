"""Guard a LangChain agent."""

from langchain.agents import create_agent
from langchain_core.tools import create_retriever_tool
from langchain_parts import llm, retriever

from rag_attrib.langchain import GroundingMiddleware

search = create_retriever_tool(retriever, "search", "Search the town's documents.")
agent = create_agent(llm, [search], middleware=[GroundingMiddleware()])

message = agent.invoke({"messages": [("user", "When did the Karvel Bridge open?")]})["messages"][-1]
print(message.text)
print(message.response_metadata["rag_attrib"]["status"])
