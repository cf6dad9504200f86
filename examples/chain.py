"""Guard an LCEL chain. This is `make demo`."""

from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_parts import llm, retriever

from rag_attrib import Guard
from rag_attrib.langchain import guard_chain

prompt = ChatPromptTemplate.from_template("{context}\n\nAnswer in one sentence: {question}")
context = retriever | (lambda documents: "".join(document.page_content for document in documents))
chain = {"context": context, "question": RunnablePassthrough()} | prompt | llm | StrOutputParser()

verdicts = []
chain = guard_chain(chain, Guard(references=True, on_verdict=verdicts.append))  # the one line

# The documents answer the first question, and not the second.
for question in ("When did the Karvel Bridge open?", "Which architect designed the Karvel Bridge?"):
    shown = chain.invoke(question)
    verdict = verdicts[-1]
    print(f"\nQuestion:    {question}\nModel wrote: {verdict.answer}")
    path = f", {verdict.attribution.path} path" if verdict.attribution else ""
    print(f"Verdict:     {verdict.status} (support {verdict.support:.2f}{path})")
    for claim in verdict.claims:
        for citation in claim.citations:
            print(f"Evidence:    {citation.quote}")
        if claim.faults:
            print(f"At fault:    {', '.join(fault.text for fault in claim.faults)}")
    print(f"User sees:   {shown}")
