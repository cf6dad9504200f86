"""Every shape of app, through every way of calling it."""

import asyncio
from typing import Any, NamedTuple

import pytest
from langchain.agents import create_agent
from langchain_classic.chains import (
    ConversationalRetrievalChain,
    RetrievalQA,
    create_history_aware_retriever,
    create_retrieval_chain,
)
from langchain_classic.chains.combine_documents import create_stuff_documents_chain
from langchain_classic.memory import ConversationBufferMemory
from langchain_classic.retrievers import EnsembleRetriever
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.messages import SystemMessage
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.tools import create_retriever_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.langchain import GroundingMiddleware, guard_chain, guard_model
from tests.facts import BAD, BRIDGE, GOOD, QUESTION, SECRET, SOURCES, dump
from tests.langchain.parts import PROMPT, Scripted, Socket, lcel, retriever

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::PendingDeprecationWarning", "ignore:.*beta"
)
CHAT = {"messages": [("user", QUESTION)]}
HISTORY_PROMPT = ChatPromptTemplate([("system", "{context}"), MessagesPlaceholder("chat_history"), ("user", "{input}")])


class App(NamedTuple):
    runnable: Any
    given: Any = QUESTION
    saved: Any = None  # a function that returns the memory or the checkpoints


def conversational(model):
    rewriting = ChatPromptTemplate([MessagesPlaceholder("chat_history"), ("user", "{input}")])
    aware = create_history_aware_retriever(Scripted(reply=QUESTION), retriever(), rewriting)
    return create_retrieval_chain(aware, create_stuff_documents_chain(model, HISTORY_PROMPT))


def with_history(chain, history):
    keys = {"input_messages_key": "input", "history_messages_key": "chat_history", "output_messages_key": "answer"}
    return RunnableWithMessageHistory(chain, lambda session_id: history, **keys)


def history_inside(model, guard):
    history = InMemoryChatMessageHistory()
    return App(
        guard_chain(with_history(conversational(model), history), guard), {"input": QUESTION}, lambda: history.messages
    )


def history_outside(model, guard):
    history = InMemoryChatMessageHistory()
    return App(
        with_history(guard_chain(conversational(model), guard), history), {"input": QUESTION}, lambda: history.messages
    )


def own_memory(model, guard, whole=True):
    memory = ConversationBufferMemory(memory_key="chat_history", return_messages=True)
    chain = ConversationalRetrievalChain.from_llm(
        model if whole else guard_model(model, guard, sources=SOURCES),
        retriever(),
        memory=memory,
        condense_question_llm=Scripted(reply=QUESTION),
    )
    return App(
        guard_chain(chain, guard) if whole else chain, {"question": QUESTION}, lambda: memory.chat_memory.messages
    )


def structured(model, guard):
    writer = model.model_copy(update={"reply": f'{{"answer": "{model.reply}", "why": "{model.reply}"}}'})
    return App(guard_chain(lcel(writer) | JsonOutputParser(), guard, answer_key="answer"))


def checkpointed(graph, saver):
    return App(graph, CHAT, lambda: [(c.checkpoint, c.pending_writes, c.metadata) for c in saver.list(None)])


def agent(model, guard):
    saver, tool = InMemorySaver(), create_retriever_tool(retriever(), "search", "Search the documents.")
    model = model.model_copy(update={"aside": BAD})
    return checkpointed(create_agent(model, [tool], middleware=[GroundingMiddleware(guard)], checkpointer=saver), saver)


def graph_node(model, guard):
    saver, guarded = InMemorySaver(), guard_model(model, guard)
    graph = StateGraph(MessagesState).add_edge(START, "answer")
    graph.add_node("answer", lambda state: {"messages": guarded.invoke([SystemMessage(BRIDGE), *state["messages"]])})
    return checkpointed(graph.compile(saver), saver)


SHAPES = {
    "lcel": lambda model, guard: App(guard_chain(lcel(model), guard)),
    "message": lambda model, guard: App(guard_chain(lcel(model.bind(stop=None), parse=False), guard)),
    "fallbacks": lambda model, guard: App(guard_chain(lcel(model.with_retry()).with_fallbacks([lcel(model)]), guard)),
    "with_verdict": lambda model, guard: App(guard_chain(lcel(model), guard).with_verdict()),
    "history_aware": lambda model, guard: App(
        guard_chain(conversational(model), guard),
        {"input": "When did it open?", "chat_history": [("user", "The Karvel Bridge?")]},
    ),
    "retrieval_qa": lambda model, guard: App(
        guard_chain(RetrievalQA.from_chain_type(model, retriever=retriever(), return_source_documents=True), guard),
        {"query": QUESTION},
    ),
    "nested": lambda model, guard: App(
        guard_chain(lcel(model, EnsembleRetriever(retrievers=[retriever(), retriever()])), guard)
    ),
    "given_sources": lambda model, guard: App(
        guard_chain(PROMPT | model, guard, sources="context"), {"context": BRIDGE, "question": QUESTION}
    ),
    "history_inside": history_inside,
    "history_outside": history_outside,
    "own_memory": own_memory,
    "own_memory_model": lambda model, guard: own_memory(model, guard, whole=False),
    "structured": structured,
    "agent": agent,
    "graph_node": graph_node,
}


async def collect(stream):
    return [item async for item in stream]


def modes(app):
    return {"stream_mode": ["messages", "updates", "values", "debug"]} if app.given is CHAT else {}


WAYS = {
    "invoke": lambda app, config: app.runnable.invoke(app.given, config),
    "batch": lambda app, config: app.runnable.batch([app.given], config),
    "stream": lambda app, config: list(app.runnable.stream(app.given, config, **modes(app))),
    "ainvoke": lambda app, config: asyncio.run(app.runnable.ainvoke(app.given, config)),
    "abatch": lambda app, config: asyncio.run(app.runnable.abatch([app.given], config)),
    "astream": lambda app, config: asyncio.run(collect(app.runnable.astream(app.given, config, **modes(app)))),
    "events": lambda app, config: asyncio.run(collect(app.runnable.astream_events(app.given, config))),
    "log": lambda app, config: asyncio.run(collect(app.runnable.astream_log(app.given, config))),
}


def run(shape, way, guard, reply):
    bound, passed = Socket(), Socket()
    app = SHAPES[shape](Scripted(reply=reply, callbacks=[bound]), guard)
    result = WAYS[way](app, {"callbacks": [passed], "configurable": {"session_id": "s", "thread_id": "t"}})
    return dump(result), ["".join(socket.tokens) for socket in (bound, passed)], app.saved and dump(app.saved())


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_refused_draft_gets_nowhere_and_a_grounded_one_arrives_cited(shape, way, remembering):
    for reply, policy, shown in (
        (BAD, "refuse", DEFAULT_REFUSAL),
        (GOOD, "refuse", f"{GOOD} [1]"),
        (f"{GOOD} {BAD}", "trim", f"{GOOD} [1]"),
    ):
        result, sockets, saved = run(shape, way, remembering[policy], reply)
        assert SECRET not in f"{result} {sockets} {saved}"
        assert shown in result
        assert saved is None or shown in saved
        assert all(shown in tokens for tokens in sockets)


@pytest.mark.parametrize("shape", ["agent", "graph_node"])
def test_protocol_events_hold_the_checked_text_alone(shape, guard):
    for reply, shown in ((BAD, DEFAULT_REFUSAL), (GOOD, f"{GOOD} [1]")):
        app = SHAPES[shape](Scripted(reply=reply), guard)
        events = dump(list(app.runnable.stream_events(app.given, {"configurable": {"thread_id": "t"}}, version="v3")))
        assert SECRET not in events and shown in events


def test_the_table_would_notice_a_leak(scorer):
    from rag_attrib import Guard

    result, sockets, saved = run("history_inside", "events", Guard(scorer, on_ungrounded="flag"), BAD)
    assert SECRET in result and SECRET in saved and all(SECRET in tokens for tokens in sockets)
