"""Guard an LCEL chain."""

from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_parts import llm, retriever

from rag_attrib import Guard
from rag_attrib.langchain import guard_chain

prompt = ChatPromptTemplate.from_template("{context}\n\nAnswer in one sentence: {question}")
context = retriever | (lambda documents: "".join(document.page_content for document in documents))
chain = {"context": context, "question": RunnablePassthrough()} | prompt | llm | StrOutputParser()
chain = guard_chain(chain, Guard(references=True))  # the one line

# A small LLM answers. The documents hold the answer to the first question, and not to the second.
print(chain.invoke("When did the Karvel Bridge open?"))
print(chain.invoke("Which architect designed the Karvel Bridge?"))
