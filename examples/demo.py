"""`make demo`: a chatbot over a page of this project's own manual. Its answers are scripted, so it needs no LLM."""

from pathlib import Path

from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough

from rag_attrib import Guard
from rag_attrib.langchain import guard_chain

PAGE = Path(__file__).parents[1] / "docs" / "verifier.md"
OFFLINE = "My server has no internet. I put the models in /srv/models, what now?"
CHAT = [
    (OFFLINE, 'Point the guard at that folder:\n\n```python\nguard = Guard(verifier="/srv/models")\n```'),
    (OFFLINE, "Pass `--offline-dir /srv/models` to the command."),
    ("What if I leave out the large model?", "The small one then decides by itself, which is quicker."),
    ("What if I leave out the large model?", "The small one then decides by itself, which is more accurate."),
]


class Sections(BaseRetriever):
    """The page's opening, and its section on offline use."""

    def _get_relevant_documents(self, query, *, run_manager):
        opening, offline, *_ = PAGE.read_text("utf-8").split("\n## ")
        return [Document(text, metadata={"source": PAGE.name}) for text in (opening, f"## {offline}")]


verdicts = []
guard = Guard(references=True, on_verdict=verdicts.append)
context = Sections() | (lambda documents: "\n\n".join(document.page_content for document in documents))
prompt = ChatPromptTemplate.from_template("{context}\n\n{question}")
llm = FakeListChatModel(responses=[answer for _, answer in CHAT])

chain = {"context": context, "question": RunnablePassthrough()} | prompt | llm | StrOutputParser()
chain = guard_chain(chain, guard)  # the one line

for question, _ in CHAT:
    shown = chain.invoke(question)
    verdict = verdicts[-1]
    print(f"\nQuestion:    {question}\nModel wrote: {verdict.answer}")
    print(f"Verdict:     {verdict.status} (support {verdict.support:.2f})")
    for claim in verdict.claims:
        if claim.citations:
            print(f"Evidence:    {' '.join(claim.citations[0].quote.split())}")
        if claim.faults:
            print(f"At fault:    {', '.join(fault.text for fault in claim.faults)} ({claim.label})")
    print(f"User sees:   {shown}")
