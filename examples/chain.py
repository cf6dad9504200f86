"""Guard an LCEL chain. This is `make demo`."""

from langchain_core.language_models import FakeListChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_parts import llm, retriever

from rag_attrib import Guard
from rag_attrib.langchain import guard_chain

prompt = ChatPromptTemplate.from_template("{context}\n\nAnswer in one sentence: {question}")
context = retriever | (lambda documents: "".join(document.page_content for document in documents))
verdicts = []
guard = Guard(references=True, on_verdict=verdicts.append)


def ask(model, question):
    chain = {"context": context, "question": RunnablePassthrough()} | prompt | model | StrOutputParser()
    chain = guard_chain(chain, guard)  # the one line

    shown = chain.invoke(question)
    verdict = verdicts[-1]
    print(f"\nQuestion:    {question}\nModel wrote: {verdict.answer}")
    print(f"Verdict:     {verdict.status} (support {verdict.support:.2f})")
    for claim in verdict.claims:
        for citation in claim.citations:
            print(f"Evidence:    {citation.quote}")
        if claim.faults:
            print(f"At fault:    {', '.join(fault.text for fault in claim.faults)} ({claim.label})")
    print(f"User sees:   {shown}")


# A small LLM answers. The documents hold the answer to the first question, and not to the second.
ask(llm, "When did the Karvel Bridge open?")
ask(llm, "Which architect designed the Karvel Bridge?")

# Two scripted answers: a right one in other words, and a wrong one in the source's own.
for reply in (
    "You won't pay anything to join if you live in town.",
    "Membership is not free for residents of Dremmen.",
):
    ask(FakeListChatModel(responses=[reply]), "What does library membership cost?")
