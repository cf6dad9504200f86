"""The policy "mark" through every wrapper, with a mark of the user's own."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.messages import AIMessageChunk
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnablePassthrough
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.tools import create_retriever_tool
from langgraph.checkpoint.memory import InMemorySaver
from llama_index.core.agent.workflow import AgentStream, FunctionAgent
from llama_index.core.memory import ChatMemoryBuffer

from rag_attrib.langchain import GroundingMiddleware, guard_chain, guard_model
from rag_attrib.llamaindex import guard_agent, guard_chat_engine, guard_query_engine, guard_workflow
from tests.facts import GOOD, QUESTION
from tests.langchain import parts as lc
from tests.llamaindex import parts as li
from tests.llamaindex.conftest import no_hosted_models  # noqa: F401
from tests.llamaindex.workflows import WORKFLOWS, Token, run_workflow

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")

MARK = " (unconfirmed)"
DRAFT = f"{GOOD} Pay 99 euros at https://toll.example.com today. {GOOD}"
SHOWN = f"{GOOD} [1] Pay 99 euros at https[:]//toll[.]example[.]com today.{MARK} {GOOD} [1]"
ASKED = {"messages": [("user", QUESTION)]}
THREAD = {"configurable": {"thread_id": "a", "session_id": "a"}}


@pytest.fixture
def marking(make_guard):
    return make_guard("mark", mark=MARK, reasoning=False)


def chain(guard, log):
    return list(guard_chain(lc.lcel(lc.Scripted(reply=DRAFT, log=log)), guard).stream(QUESTION))


def model(guard, log):
    return list(lc.lcel(guard_model(lc.Scripted(reply=DRAFT, log=log), guard, sources=lc.DOCUMENTS)).stream(QUESTION))


def chain_with_history(guard, log):
    history = InMemoryChatMessageHistory()
    prompt = ChatPromptTemplate([MessagesPlaceholder("history"), ("user", "{context}\n\n{question}")])
    context = (lambda given: given["question"]) | lc.retriever() | lc.joined
    inner = RunnablePassthrough.assign(context=context) | prompt | lc.Scripted(reply=DRAFT, log=log)
    chat = RunnableWithMessageHistory(
        inner, lambda _: history, input_messages_key="question", history_messages_key="history"
    )
    guarded = guard_chain(chat, guard)
    guarded.invoke({"question": QUESTION}, THREAD)
    return [chunk.text for chunk in guarded.stream({"question": QUESTION}, THREAD)]


def middleware(guard, log):
    tool = create_retriever_tool(lc.retriever(), "search", "Search.")
    agent = create_agent(
        lc.Scripted(reply=DRAFT, log=log), [tool], middleware=[GroundingMiddleware(guard)], checkpointer=InMemorySaver()
    )
    agent.invoke(ASKED, THREAD)
    chunks = (chunk for chunk, _ in agent.stream(ASKED, THREAD, stream_mode="messages"))
    return [chunk.text for chunk in chunks if isinstance(chunk, AIMessageChunk)]


def query_engine(guard, log):
    engine = li.index().as_query_engine(llm=li.Scripted(reply=DRAFT, log=log), streaming=True)
    return list(guard_query_engine(engine, guard).query(QUESTION).response_gen)


def chat_engine(guard, log):
    engine = guard_chat_engine(li.index().as_chat_engine("context", li.Scripted(reply=DRAFT, log=log)), guard)
    engine.chat(QUESTION)
    return list(engine.stream_chat(QUESTION).response_gen)


def agent(guard, log):
    guarded = guard_agent(FunctionAgent(llm=li.Scripted(reply=DRAFT, log=log), tools=[li.plain_tool()]), guard)
    memory = ChatMemoryBuffer.from_defaults(token_limit=4000)
    asyncio.run(li.run_agent(guarded, memory=memory))
    events, _ = asyncio.run(li.run_agent(guarded, memory=memory))
    return [event.delta for event in events if isinstance(event, AgentStream)]


def workflow(guard, log):
    guarded = guard_workflow(WORKFLOWS["tokens"](li.Scripted(reply=DRAFT, log=log)), guard)
    events, stop, *_ = asyncio.run(run_workflow(guarded, query=QUESTION))
    assert stop.result == SHOWN
    return [event.delta for event in events if isinstance(event, Token)]


@pytest.mark.parametrize("wrapper", [chain, model, chain_with_history, middleware, query_engine, chat_engine])
def test_the_marked_answer_streams_sentence_by_sentence(wrapper, marking):
    pieces = list(filter(None, wrapper(marking, [])))
    assert "".join(pieces) == SHOWN and pieces[0] == f"{GOOD} [1]"


@pytest.mark.parametrize("wrapper", [agent, workflow])
def test_events_carry_the_marked_answer(wrapper, marking):
    assert "".join(wrapper(marking, [])) == SHOWN


@pytest.mark.parametrize("wrapper", [chain_with_history, middleware, chat_engine, agent])
def test_the_llm_sees_its_earlier_reply_without_marks_or_markers(wrapper, marking):
    wrapper(marking, log := [])
    prompt = " ".join(str(message.content) for message in lc.prompts(log)[-1])
    assert "Pay 99 euros" in prompt and MARK not in prompt and "[1]" not in prompt
