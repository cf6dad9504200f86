"""A leak table over two runs of a thread: what a model left in a graph's state is no evidence, and the rest is."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import before_model, dynamic_prompt
from langchain_classic.agents import AgentExecutor, create_tool_calling_agent
from langchain_classic.memory import ConversationSummaryMemory
from langchain_core.documents import Document
from langchain_core.messages import SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import create_retriever_tool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from rag_attrib import SetupError
from rag_attrib.adapters.recent import Recent
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.langchain import (
    AttributionCallbackHandler,
    GroundingMiddleware,
    guard_chain,
    guard_model,
    inherited,
    results,
)
from tests.facts import BAD, BRIDGE, GOOD, MARKET, QUESTION, SECRET, dump
from tests.langchain.parts import DOCUMENTS, PROMPT, QUOTE, Scripted, joined, lcel, retriever, store
from tests.langchain.test_leaks import CHAT, collect, compressed

THREAD = {"configurable": {"thread_id": "t"}}
CITED = f"{GOOD} [1]"


@pytest.fixture(autouse=True)
def restart(monkeypatch):
    """Forgets all that is not in the checkpoints, as another worker would."""

    def forget():
        monkeypatch.setattr(inherited, "_sound", Recent(100))
        monkeypatch.setattr(results, "_noted", Recent(100))

    forget()
    return forget


class State(MessagesState):
    context: object
    docs: Annotated[list, operator.add]
    summary: str


def written():
    return Scripted(reply=BAD).invoke("Sum it up.").text


def in_place(documents):
    documents[0].page_content = written()
    return {"context": documents[:1]}


def as_text(state):
    held = [state.get("context") or [], state.get("docs") or []]
    items = [item for value in held for item in (value if isinstance(value, list) else [value])]
    return "\n".join(getattr(item, "page_content", item) for item in items)


def asked(state):
    return {"context": as_text(state), "question": QUESTION}


def graph(prepare, write, saver=None, **options):
    steps = StateGraph(State).add_sequence([("prepare", prepare), ("write", write)]).add_edge(START, "prepare")
    return steps.compile(saver or InMemorySaver(), **options)


def turns(first, second):
    return lambda state: first() if len(state["messages"]) == 1 else second(state)


def node(prepare, model, guard, sources=None, **options):
    guarded = guard_model(model, guard, sources=sources)
    return graph(prepare, lambda state: {"messages": guarded.invoke(PROMPT.format(**asked(state)))}, **options)


def chain_in_node(prepare, model, guard):
    chain = guard_chain(asked | PROMPT | model, guard)
    return graph(prepare, lambda state: {"messages": chain.invoke({**state, "question": QUESTION})})


def subgraph(prepare, model, guard):
    guarded = guard_model(model, guard)
    inner = StateGraph(State).add_node("a", lambda state: {"messages": guarded.invoke(PROMPT.format(**asked(state)))})
    return graph(prepare, inner.add_edge(START, "a").compile())


def agent(prepare, model, guard):
    before = before_model(state_schema=State, name="prepare")(lambda state, _: prepare(state))
    middleware = [before, dynamic_prompt(lambda request: as_text(request.state)), GroundingMiddleware(guard)]
    return create_agent(model, middleware=middleware, checkpointer=InMemorySaver())


def say(app, given=CHAT):
    return app.invoke(given, THREAD)["messages"][-1].text


def nothing(state):
    return {}


WRITTEN = {
    "text": (lambda: {"context": written()}, nothing),
    "document": (lambda: {"context": [Document(written(), metadata=DOCUMENTS[1].metadata)]}, nothing),
    "retrieved, then rewritten": (lambda: in_place(retriever().invoke("it")), nothing),
    "searched, then rewritten": (lambda: in_place(store().similarity_search("it")), nothing),
    "passed on": (lambda: {"context": written()}, lambda state: {"context": f"{state['context']}\n{MARKET}"}),
    "piled up": (lambda: {"docs": [Document(written())]}, lambda state: {"docs": [Document(MARKET)]}),
}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("app", [node, chain_in_node, subgraph, agent])
@pytest.mark.parametrize("kind", WRITTEN)
def test_what_a_model_wrote_is_no_evidence_in_that_run_or_the_next(kind, app, restarts, restart, refusing):
    app = app(turns(*WRITTEN[kind]), Scripted(reply=BAD), refusing)
    first = say(app)
    restart() if restarts else None
    assert first == say(app) == DEFAULT_REFUSAL


def test_the_next_run_streams_none_of_it_sentence_by_sentence(make_guard):
    app = node(turns(*WRITTEN["text"]), Scripted(reply=f"{BAD} " * 4), make_guard("trim", reasoning=False))
    say(app)
    streamed = asyncio.run(collect(app.astream(CHAT, THREAD, stream_mode="messages")))
    assert SECRET not in dump(streamed) and DEFAULT_REFUSAL in dump(streamed)


SOUND = {
    "text": (lambda: {"context": BRIDGE}, nothing),
    "documents": (lambda: {"context": DOCUMENTS}, nothing),
    "searched": (lambda: {"context": store().similarity_search("it")}, nothing),
    "the same again": (lambda: {"context": BRIDGE}, lambda state: {"context": BRIDGE}),
    "added to": (lambda: {"context": BRIDGE}, lambda state: {"context": f"{state['context']}\n{MARKET}"}),
    "piled up": (lambda: {"docs": [Document(BRIDGE)]}, lambda state: {"docs": [Document(MARKET)]}),
    "beside a model's": (lambda: {"context": [Document(BRIDGE), Document(written())]}, nothing),
}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("app", [node, subgraph, agent])
@pytest.mark.parametrize("kind", SOUND)
def test_true_sources_stay_evidence_for_a_follow_up(kind, app, restarts, restart, refusing):
    app = app(turns(*SOUND[kind]), Scripted(reply=GOOD), refusing)
    first = say(app)
    restart() if restarts else None
    assert first == say(app) == CITED


def test_a_state_without_a_chat_may_get_the_same_text_in_each_run(refusing):
    class Asked(TypedDict):
        context: str
        answer: str

    model = guard_model(Scripted(reply=GOOD), refusing)
    steps = [("find", lambda _: {"context": BRIDGE}), ("write", lambda s: {"answer": model.invoke(s["context"]).text})]
    app = StateGraph(Asked).add_sequence(steps).add_edge(START, "find").compile(InMemorySaver())
    assert [app.invoke({"answer": ""}, THREAD)["answer"] for _ in range(2)] == [CITED] * 2


@pytest.mark.parametrize("found", [lambda: store().similarity_search("it"), lambda: compressed(BRIDGE).invoke("it")])
def test_documents_from_before_an_interrupt_count(found, refusing):
    app = node(lambda _: {"context": found()}, Scripted(reply=GOOD), refusing, interrupt_before=["write"])
    say(app)
    assert say(app, None) == CITED


@pytest.mark.parametrize(("left", "reply"), [(written, BAD), (lambda: BRIDGE, GOOD)])
def test_text_that_no_gate_has_seen_counts_only_once_it_is_named(left, reply, seeing):
    def resumed(guard, sources=None):
        def prepare(_):
            return {"context": left(), "docs": [BRIDGE] if sources else []}

        app = node(prepare, Scripted(reply=reply), guard, sources, interrupt_before=["write"])
        return say(app) and say(app, None)

    with pytest.raises(SetupError, match=r"earlier run.*sources=") as caught:
        resumed(seeing())
    assert SECRET not in str(caught.value)
    assert resumed(flagging := seeing("flag")) == reply and flagging.seen[0].status == "error"
    assert resumed(seeing(), "docs") == (CITED if reply == GOOD else DEFAULT_REFUSAL)


def test_a_summary_that_a_later_run_moves_into_the_context_is_no_evidence(refusing):
    prepare = turns(lambda: {"summary": written(), "context": MARKET}, lambda state: {"context": state["summary"]})
    app = node(prepare, Scripted(reply=BAD), refusing)
    assert say(app) == DEFAULT_REFUSAL
    with pytest.raises(SetupError, match="earlier run"):
        say(app)
    assert SECRET not in dump(app.get_state(THREAD).values["messages"])


@pytest.mark.parametrize("sources", [None, [MARKET]])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_summary_that_opens_the_chat_is_no_fixed_text_but_the_apps_own_opening_is(
    restarts, sources, restart, refusing
):
    def ask(reply, after):
        model = guard_model(Scripted(reply=reply), refusing, sources=sources)
        steps = [("write", lambda state: {"messages": model.invoke(state["messages"])}), ("after", after)]
        app = StateGraph(State).add_sequence(steps).add_edge(START, "write").compile(InMemorySaver())
        say(app, {"messages": [SystemMessage(BRIDGE, id="opening"), ("user", QUESTION)], "context": []})
        restart() if restarts else None
        return say(app)

    assert ask(BAD, lambda _: {"messages": SystemMessage(f"So far: {written()}", id="opening")}) == DEFAULT_REFUSAL
    assert ask(GOOD, nothing) == GOOD


def test_with_a_checkpointer_that_can_only_be_awaited_true_text_counts_and_a_models_does_not(refusing):
    class Awaited(InMemorySaver):
        async def aget_tuple(self, config):
            return InMemorySaver.get_tuple(self, config)

        def get_tuple(self, config):
            raise NotImplementedError

    for steps, reply, shown in ((SOUND["text"], GOOD, CITED), (WRITTEN["text"], BAD, DEFAULT_REFUSAL)):
        app = node(turns(*steps), Scripted(reply=reply), refusing, saver=Awaited())
        assert [asyncio.run(app.ainvoke(CHAT, THREAD))["messages"][-1].text for _ in range(2)] == [shown] * 2


@pytest.mark.parametrize(("steps", "reply", "passed"), [(WRITTEN["text"], BAD, False), (SOUND["text"], GOOD, True)])
def test_flag_and_the_handler_judge_the_next_run_alike(steps, reply, passed, seeing):
    model, flagging, handler = Scripted(reply=reply), seeing("flag"), AttributionCallbackHandler(seeing())
    plain = graph(turns(*steps), lambda state: {"messages": (PROMPT | model).invoke(asked(state))})
    for app, callbacks in ((node(turns(*steps), model, flagging), []), (plain, [handler])):
        states = [app.invoke(CHAT, {**THREAD, "callbacks": callbacks}) for _ in range(2)]
        assert states[-1]["messages"][-1].text == reply and inherited.SOUND_KEY not in dump(states)
    assert [verdict.passed for verdict in (*flagging.seen, *handler.verdicts)] == [passed] * 4


def test_an_unchecked_answer_that_quoted_a_source_does_not_cost_the_next_run_that_source(seeing):
    app = node(turns(*SOUND["added to"]), Scripted(reply=QUOTE), guard := seeing("shadow"))
    assert [say(app), say(app)] == [QUOTE] * 2 and guard.drain(30)
    assert [verdict.status for verdict in guard.seen] == ["grounded"] * 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_memorys_summary_is_no_evidence_even_under_the_name_context(refusing):
    memory = ConversationSummaryMemory(llm=Scripted(reply=BAD), memory_key="context")
    prompt = ChatPromptTemplate([("user", "{context} {input}"), ("placeholder", "{agent_scratchpad}")])
    acting = create_tool_calling_agent(Scripted(reply=BAD), [], prompt)
    chain = guard_chain(AgentExecutor(agent=acting, tools=[], memory=memory), refusing)
    assert chain.invoke({"input": QUESTION})["output"] == DEFAULT_REFUSAL
    with pytest.raises(SetupError, match="No documents were found"):
        chain.invoke({"input": QUESTION})


@tool
def ask(query: str) -> str:
    """Ask the archive."""
    return lcel(Scripted(reply=BAD)).invoke(query)


@tool(response_format="content_and_artifact")
def sum_up(query: str) -> tuple:
    """Sum up the archive."""
    summary = Scripted(reply=BAD).invoke(joined(retriever().invoke(query))).text
    return summary, [Document(summary)]


TOOLS = {
    "chain": lambda: ask,
    "artifact": lambda: sum_up,
    "compressor": lambda: create_retriever_tool(
        compressed(BAD), "find", "Find.", response_format="content_and_artifact"
    ),
}


@pytest.mark.parametrize(("reply", "shown"), [(BAD, DEFAULT_REFUSAL), (GOOD, CITED)])
@pytest.mark.parametrize("kind", TOOLS)
def test_a_tool_nodes_result_stands_for_what_its_model_read_in_every_later_run(kind, reply, shown, restart, refusing):
    search, model = TOOLS[kind](), guard_model(Scripted(reply=reply), refusing)
    steps = [
        ("call", lambda state: {"messages": Scripted(reply="").bind_tools([search]).invoke(state["messages"])}),
        ("tools", ToolNode([search])),
        ("write", lambda state: {"messages": model.invoke(state["messages"])}),
    ]
    app = StateGraph(MessagesState).add_sequence(steps).add_edge(START, "call").compile(InMemorySaver())
    first = say(app)
    restart()
    assert first == say(app) == shown
