"""What a guard in the process costs LangChain apps that don't use it: python -m benchmarks.unguarded

Each measurement is a process of its own, with and without guarded apps that were made and used first. They take turns,
and a figure is the least CPU time of any call. No model is loaded.
"""

import gc
import json
import subprocess
import sys
import time
import tracemalloc

from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import create_retriever_tool

from tests.facts import BRIDGE, GOOD, QUESTION
from tests.langchain.parts import PROMPT, Scripted, joined
from tests.scripted import OverlapGuard

from .metrics import table

ROUNDS, CALLS, BATCH = 4, 200, 100
CHAT = {"messages": [("user", QUESTION)]}


class Pages(BaseRetriever):
    def _get_relevant_documents(self, query: str, **_) -> list[Document]:
        return [Document(f"{query} {BRIDGE * 100}")]


def chain():
    return Pages() | (lambda found: {"context": joined(found), "question": QUESTION}) | PROMPT | Scripted(reply=GOOD)


def agent(middleware=()):
    return create_agent(
        Scripted(reply=GOOD), [create_retriever_tool(Pages(), "search", "Search.")], middleware=middleware
    )


def use_a_guard() -> list:
    from rag_attrib.langchain import AttributionCallbackHandler, GroundingMiddleware, guard_chain, guard_model

    guard = OverlapGuard()
    apps = [guard_chain(chain(), guard), guard_model(Scripted(reply=GOOD), guard, sources=[BRIDGE])]
    apps.append(chain().with_config(callbacks=[AttributionCallbackHandler(guard)]))
    for app in apps:
        app.invoke(QUESTION)
    apps.append(agent([GroundingMiddleware(guard)]))
    apps[-1].invoke(CHAT)
    return apps


def milliseconds(app, given) -> float:
    times = []
    for _ in range(CALLS):
        began = time.process_time()
        app.invoke(given)
        times.append(time.process_time() - began)
    return 1000 * min(times)


def megabytes_kept() -> float:
    """At the end of one long run, which has dropped each request's documents."""

    def batch(app) -> float:
        for number in range(BATCH):
            app.invoke(str(number))
        gc.collect()
        return tracemalloc.get_traced_memory()[0] / 1e6

    app = chain()
    tracemalloc.start()
    return RunnableLambda(lambda _: batch(app)).invoke("")


def measured(mode: str) -> list[float]:
    ran = subprocess.run([sys.executable, "-m", __spec__.name, mode], capture_output=True, text=True, check=True)
    return json.loads(ran.stdout)


if __name__ == "__main__":
    if sys.argv[1:]:
        guarded = use_a_guard() if sys.argv[1] == "with" else None
        print(json.dumps([milliseconds(chain(), QUESTION), milliseconds(agent(), CHAT), megabytes_kept()]))
    else:
        rounds = [{mode: measured(mode) for mode in ("without", "with")} for _ in range(ROUNDS)]
        rows = [[mode, *(f"{min(r[mode][n] for r in rounds):.2f}" for n in range(3))] for mode in rounds[0]]
        table("Unguarded apps", ["a guard in the process", "chain, ms", "agent, ms", "kept in a long run, MB"], rows)
