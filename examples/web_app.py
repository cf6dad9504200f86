"""A web app whose answers stream to the browser, each sentence once it has been checked.

    cd examples && uvicorn web_app:app --port 8080

To share the models among workers, run `rag-attrib serve`, and set RAG_ATTRIB_SERVER=http://127.0.0.1:8000.
"""

import asyncio
import json
import os
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse, StreamingResponse
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_parts import llm, retriever
from pydantic import BaseModel, Field

from rag_attrib import Guard
from rag_attrib.langchain import guard_chain
from rag_attrib.report import render_answer

guard = Guard(server=os.environ.get("RAG_ATTRIB_SERVER"), on_ungrounded="trim", reasoning=False, deadline=60)
prompt = ChatPromptTemplate.from_template("{context}\n\nAnswer briefly: {question}")
context = retriever | (lambda documents: "".join(document.page_content for document in documents))
chain = guard_chain({"context": context, "question": RunnablePassthrough()} | prompt | llm, guard)


@asynccontextmanager
async def lifespan(_):
    await asyncio.to_thread(guard.warm_up)
    yield


app = FastAPI(lifespan=lifespan, docs_url=None, redoc_url=None)


class Asked(BaseModel):
    question: str = Field(max_length=2000)


@app.get("/")
def page():
    return FileResponse(Path(__file__).with_suffix(".html"))


@app.post("/ask")
def ask(asked: Asked):
    """Lines of JSON: each piece of checked `text`, and at the end the whole answer as `html`, with its evidence."""

    async def lines():
        async for chunk in chain.astream(asked.question):
            if chunk.text:
                yield json.dumps({"text": chunk.text}) + "\n"
            if verdict := chunk.response_metadata.get("rag_attrib"):
                yield json.dumps({"html": render_answer(verdict)}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")
