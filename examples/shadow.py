"""Try the guard on live traffic: every answer goes out at once, and is checked afterwards."""

from langchain_core.language_models import FakeListChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_parts import retriever

from rag_attrib import Guard
from rag_attrib.langchain import guard_chain

llm = FakeListChatModel(responses=[f"The Karvel Bridge opened to traffic in {year}." for year in (1932, 1952)])
prompt = ChatPromptTemplate.from_template("{context}\n\n{question}")
chain = {"context": retriever, "question": RunnablePassthrough()} | prompt | llm | StrOutputParser()

verdicts = []  # in production, on_verdict=VerdictLog("verdicts.jsonl")
guard = Guard(on_ungrounded="shadow", on_verdict=verdicts.append)
chain = guard_chain(chain, guard)
for _ in range(2):
    print(chain.invoke("When did the Karvel Bridge open?"))

guard.drain()  # at shutdown
for verdict in verdicts:
    print(f"{verdict.status}: {verdict.answer}")
