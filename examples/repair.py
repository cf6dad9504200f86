"""Send a faulty draft back to the model that wrote it. The replies are scripted, so that the first is wrong."""

from langchain_core.language_models import FakeListChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_parts import retriever

from rag_attrib import Guard
from rag_attrib.langchain import guard_chain

llm = FakeListChatModel(responses=[f"The Karvel Bridge opened to traffic in {year}." for year in (1952, 1932)])
prompt = ChatPromptTemplate.from_template("{context}\n\n{question}")
chain = {"context": retriever, "question": RunnablePassthrough()} | prompt | llm | StrOutputParser()

guard = Guard(on_ungrounded="repair", on_verdict=lambda verdict: print(f"{verdict.status}: {verdict.answer}"))
print(guard_chain(chain, guard).invoke("When did the Karvel Bridge open?"))
