"""What "flag" and "shadow" add to the first token of an LLM that answers at once: python -m benchmarks.first_token DATA

Each app runs on chat_en's rows, bare and under each policy in turn. A figure is over the rows' differences. Run it on
an idle machine.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Iterable

import numpy as np
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.tools import create_retriever_tool
from llama_index.core import Document as IndexDocument
from llama_index.core import MockEmbedding, VectorStoreIndex
from llama_index.core.agent.workflow import AgentStream, FunctionAgent
from llama_index.core.tools import RetrieverTool

from rag_attrib import AnswerStream, ArcJsd, Guard
from rag_attrib.langchain import GroundingMiddleware, guard_chain, guard_model
from rag_attrib.llamaindex import guard_agent, guard_chat_engine, guard_query_engine
from tests.langchain import parts as lc
from tests.llamaindex import parts as li

from .data import by_group, load
from .metrics import table
from .outputs import arguments

Start = Callable[[], Iterable[str] | AsyncIterator[str]]  # an app that is built, and not yet asked


def _retriever(row: dict):
    return lc.retriever([Document(source["text"]) for source in row["sources"]])


def _index(row: dict) -> VectorStoreIndex:
    documents = [IndexDocument(text=source["text"]) for source in row["sources"]]
    return VectorStoreIndex.from_documents(documents, embed_model=MockEmbedding(embed_dim=4))


def answer_stream(row: dict, guard: Guard | None) -> Start:
    words = re.findall(r"\s*\S+", row["answer"])
    return lambda: AnswerStream(guard, question=row["question"], sources=row["sources"]).gate(words) if guard else words


def chain(row: dict, guard: Guard | None) -> Start:
    app = lc.lcel(lc.Scripted(reply=row["answer"]), _retriever(row))
    app = guard_chain(app, guard) if guard else app
    return lambda: app.stream(row["question"])


def model(row: dict, guard: Guard | None) -> Start:
    llm = lc.Scripted(reply=row["answer"])
    app = lc.lcel(guard_model(llm, guard, sources=row["sources"]) if guard else llm, _retriever(row))
    return lambda: app.stream(row["question"])


def middleware(row: dict, guard: Guard | None) -> Start:
    search = create_retriever_tool(_retriever(row), "search", "Search the documents.")
    middleware = [GroundingMiddleware(guard)] if guard else []
    app = create_agent(lc.Scripted(reply=row["answer"]), [search], middleware=middleware)
    given = {"messages": [("user", row["question"])]}
    return lambda: (chunk.text for chunk, _ in app.stream(given, stream_mode="messages") if chunk.type != "tool")


def query_engine(row: dict, guard: Guard | None) -> Start:
    app = _index(row).as_query_engine(llm=li.Scripted(reply=row["answer"]), streaming=True)
    app = guard_query_engine(app, guard) if guard else app
    return lambda: app.query(row["question"]).response_gen


def chat_engine(row: dict, guard: Guard | None) -> Start:
    app = _index(row).as_chat_engine("context", llm=li.Scripted(reply=row["answer"]))
    app = guard_chat_engine(app, guard) if guard else app
    return lambda: app.stream_chat(row["question"]).response_gen


def agent(row: dict, guard: Guard | None) -> Start:
    search = RetrieverTool.from_defaults(_index(row).as_retriever(), name="search")
    app = FunctionAgent(llm=li.Scripted(reply=row["answer"]), tools=[search])
    app = guard_agent(app, guard) if guard else app

    async def deltas() -> AsyncIterator[str]:
        handler = app.run(row["question"])
        async for event in handler.stream_events():
            yield event.delta if isinstance(event, AgentStream) else ""
        await handler

    return deltas


APPS = {
    "AnswerStream": answer_stream,
    "guard_chain": chain,
    "guard_model": model,
    "GroundingMiddleware": middleware,
    "guard_query_engine": query_engine,
    "guard_chat_engine": chat_engine,
    "guard_agent": agent,
}


def first_token(start: Start) -> float:
    """In milliseconds. The stream is read to its end, so that a check under "flag" is over before the next run."""

    async def times(pieces: AsyncIterator[str]) -> list[float]:
        return [time.perf_counter() async for piece in pieces if piece]

    began, pieces = time.perf_counter(), start()
    if isinstance(pieces, AsyncIterator):
        return 1000 * (asyncio.run(times(pieces))[0] - began)
    return 1000 * (min(time.perf_counter() for piece in pieces if piece) - began)


def measured(build: Callable[[dict, Guard | None], Start], rows: list[dict], guards: list[Guard]) -> list[str]:
    runs = []
    for row in rows:
        runs.append([first_token(build(row, None))])
        for guard in guards:
            runs[-1].append(first_token(build(row, guard)))
            guard.drain()
    bare, *guarded = np.array(runs[1:]).T  # the first row pays for imports
    added = [f"{measure(times - bare):.1f}" for times in guarded for measure in (np.median, np.max)]
    return [f"{np.median(bare):.1f}", *added]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=10)
    parser.add_argument("--apps", nargs="+", choices=APPS, default=list(APPS))
    options = parser.parse_args()
    rows = [group[0] for group in by_group(load(options.data, "chat_en"))][: options.rows + 1]
    statuses, scorer = [], ArcJsd(options.model)
    guards = [
        Guard(scorer, on_ungrounded=p, on_verdict=lambda v: statuses.append(v.status)) for p in ("flag", "shadow")
    ]
    for guard in guards:
        guard.warm_up()
    lines = [[name, *measured(APPS[name], rows, guards)] for name in options.apps]
    header = ["", "unguarded", "flag adds", "at most", "shadow adds", "at most"]
    table(f"Milliseconds to the first token, medians of {len(rows) - 1} rows", header, lines)
    scored = sum(status in ("grounded", "ungrounded") for status in statuses)
    print(f"\n{scored} checks were scored, of {len(rows) * len(guards) * len(lines)} guarded answers.")
