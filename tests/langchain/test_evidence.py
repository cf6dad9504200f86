"""What counts as evidence and as the question, in the shapes of the frameworks' tutorials."""

import asyncio
import copy
import json
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TypedDict
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, before_model, dynamic_prompt
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import create_retriever_tool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from langgraph.types import Send
from pydantic import BaseModel

from rag_attrib import SetupError
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.langchain import AttributionCallbackHandler, GroundingMiddleware, guard_chain, guard_model
from tests.facts import BAD, BRIDGE, MARKET, QUESTION, SECRET, dump
from tests.langchain import parts
from tests.langchain.parts import DOCUMENTS, PROMPT, QUOTE, Scripted, joined, lcel, retriever, store, texts
from tests.langchain.test_leaks import CHAT, Rag, in_json

CITED = f"{QUOTE} [1]"
HOURS = "The office is open from 9 to 17."
THREAD = {"configurable": {"thread_id": "t"}}


def graph(state, *nodes):
    steps = [(f"step{n}", node) for n, node in enumerate(nodes)]
    return StateGraph(state).add_sequence(steps).add_edge(START, "step0").compile()


def say(agent, text=QUESTION, config=THREAD, **options):
    return agent.invoke({"messages": [("user", text)]}, config, **options)["messages"][-1]


def titles(guard):
    return [reference.title for reference in guard.seen[-1].references]


FINDERS = {
    "retriever": lambda question: retriever().invoke(question),
    "step": RunnableLambda(lambda text: store().similarity_search(text)).invoke,
}


@pytest.mark.parametrize("finder", FINDERS)
def test_a_dynamic_prompts_documents_are_cited_and_its_own_words_stand(finder, guard):
    agent = searching_agent(FINDERS[finder], guard)
    assert say(agent).text == asyncio.run(agent.ainvoke(CHAT))["messages"][-1].text == f"{CITED} {HOURS}"
    assert titles(guard) == ["Bridge"] and len(texts(guard)) == 3 and "Marrow" not in texts(guard)[-1]


def test_a_bare_search_in_a_dynamic_prompt_counts_as_its_fixed_text(guard):
    assert say(searching_agent(store().similarity_search, guard)).text == f"{QUOTE} {HOURS}"


def searching_agent(find, guard):
    @dynamic_prompt
    def with_context(request):
        return f"{HOURS}\n\n{joined(find(request.state['messages'][-1].text))}"

    return create_agent(Scripted(reply=f"{QUOTE} {HOURS}"), middleware=[with_context, GroundingMiddleware(guard)])


def test_documents_put_into_the_users_turn_are_no_part_of_the_question(guard):
    @before_model(state_schema=Rag)
    def retrieve(state, runtime):
        turn = state["messages"][-1]
        whole = turn.model_copy(update={"content": f"{turn.text}\n\n{joined(DOCUMENTS)}"})
        return {"messages": [whole], "context": DOCUMENTS}

    assert say(create_agent(Scripted(reply=QUOTE), middleware=[retrieve, GroundingMiddleware(guard)])).text == CITED
    assert QUESTION in guard.seen[0].question and "Marrow" not in guard.seen[0].question


@pytest.mark.parametrize("sources", [[BRIDGE], lambda messages: [BRIDGE] * len(messages[:1]), "text"])
def test_the_middlewares_sources_join_the_tools_results(sources, guard):
    @tool
    def look(query: str) -> str:
        """Look it up."""
        return MARKET

    middleware = [GroundingMiddleware(guard, sources=sources)]
    agent = create_agent(Scripted(reply=QUOTE), [look], middleware=middleware, state_schema=Rag)
    assert agent.invoke({**CHAT, "text": BRIDGE})["messages"][-1].text == CITED
    assert texts(guard) == [BRIDGE, MARKET]


class Asked(TypedDict):
    question: str
    context: object
    passages: list
    answer: str


def writing(model):
    def write(state):
        found = state.get("context") or state.get("passages") or []
        context = found if isinstance(found, str) else "\n".join(getattr(d, "page_content", d) for d in found)
        return {"answer": model.invoke(f"Be brief.\nQuestion: {state['question']}\nContext: {context}").text}

    return write


@pytest.mark.parametrize(
    ("retrieve", "named"),
    [
        (lambda state: {"context": DOCUMENTS}, ["Bridge"]),
        (lambda state: {"passages": [d.page_content for d in retriever().invoke("it")]}, ["Bridge"]),
        (lambda state: {"context": BRIDGE}, [None]),
    ],
)
def test_a_node_cites_what_its_graph_holds_or_retrieved(retrieve, named, guard):
    app = graph(Asked, retrieve, writing(guard_model(Scripted(reply=QUOTE), guard)))
    assert app.invoke({"question": QUESTION})["answer"] == CITED
    assert (titles(guard), guard.seen[0].question) == (named, QUESTION)


def test_a_bare_search_is_seen_between_steps_and_else_the_error_names_the_retriever(guard):
    def chain(find):
        return guard_chain(lambda _: Scripted(reply=QUOTE).invoke(joined(find("it"))), guard)

    with pytest.raises(SetupError, match=r"as_retriever\(\).invoke"):
        chain(store().similarity_search).invoke(QUESTION)
    assert chain(store().as_retriever().invoke).invoke(QUESTION).text == CITED and titles(guard) == ["Bridge"]
    step = RunnableLambda(lambda text: store().similarity_search(text))
    assert guard_chain(lcel(Scripted(reply=QUOTE), step), guard).invoke(QUESTION) == CITED
    assert titles(guard) == ["Bridge"]
    as_text = {"context": lambda text: joined(store().similarity_search(text)), "question": str} | PROMPT
    assert guard_chain(as_text | Scripted(reply=QUOTE), guard).invoke(QUESTION).text == CITED


def test_a_chain_that_retrieves_nothing_refuses_a_claim(guard):
    chat = ChatPromptTemplate.from_template("You chat about the weather and the news of the day. {question}")
    for given in (QUESTION, f"{BAD} Right?"):
        assert guard_chain(chat | Scripted(reply=BAD), guard).invoke({"question": given}).text == DEFAULT_REFUSAL


def in_one_run(step, requests, guard):
    """The outer guard only records, and checks its own exclamation."""
    got = []
    guard_chain(step.map() | (lambda results: got.extend(results) or "Done!"), guard).invoke(
        requests, {"max_concurrency": 1}
    )
    return got


def test_requests_of_one_batch_keep_their_own_documents(guard):
    model = guard_model(Scripted(reply=QUOTE), guard)
    step = RunnableLambda(lambda text: model.invoke(joined(retriever([Document(text)]).invoke("it"))).text)
    assert in_one_run(step, [BRIDGE, MARKET], guard) == [CITED, DEFAULT_REFUSAL]


def test_requests_of_one_batch_cite_their_own_copy_of_a_text(guard):
    model = guard_model(Scripted(reply=QUOTE), guard)

    def ask(title):
        model.invoke(joined(retriever([Document(BRIDGE, metadata={"title": title})]).invoke("it")))
        return titles(guard)

    assert in_one_run(RunnableLambda(ask), ["Ours", "Theirs"], guard) == [["Ours"], ["Theirs"]]


def test_held_and_retrieved_documents_count_together(guard):
    def reading(model, key):
        return lambda state: {"answer": model.invoke(joined(state[key] + retriever(DOCUMENTS[1:]).invoke("it"))).text}

    model, given = Scripted(reply=f"{QUOTE} {MARKET}"), {"question": QUESTION, "context": DOCUMENTS[:1]}
    for app in (
        graph(Asked, reading(guard_model(model, guard), "context")),
        guard_chain(reading(model, "context"), guard),
    ):
        assert app.invoke(given)["answer"].startswith(CITED) and titles(guard) == ["Bridge", "Market"]


def test_a_citations_source_is_an_index_into_the_apps_own_list(guard):
    copies = [Document(MARKET, metadata={"source": name}) for name in ("a.txt", "b.txt")]
    call = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "1"}])
    chat = [HumanMessage("Hi"), call, ToolMessage("An old result.", tool_call_id="1"), HumanMessage(QUESTION)]
    model = guard_model(Scripted(reply=QUOTE), guard)
    app = graph(Rag, lambda state: {"messages": model.invoke([SystemMessage(joined(state["context"])), *chat])})
    app.invoke({"messages": chat, "context": [*copies, DOCUMENTS[1]]})
    assert guard.seen[0].claims[0].citations[0].source == 2


@pytest.mark.parametrize("policy", ["refuse", "flag"])
def test_documents_in_an_earlier_turn_stay_evidence_and_out_of_the_question(policy, seeing):
    guard, found = seeing(policy), [[DOCUMENTS[0]], [DOCUMENTS[1]]]

    @before_model(state_schema=Rag)
    def retrieve(state, runtime):
        turn, documents = state["messages"][-1], found.pop()
        whole = turn.model_copy(update={"content": f"{turn.text}\n\n{joined(documents)}"})
        return {"messages": [whole], "context": documents}

    middleware = [retrieve, GroundingMiddleware(guard)]
    agent = create_agent(Scripted(reply=QUOTE), middleware=middleware, checkpointer=InMemorySaver())
    say(agent), say(agent, "Who was that again?")
    assert (
        titles(guard) == ["Bridge"] and QUESTION in guard.seen[-1].question and "Marrow" not in guard.seen[-1].question
    )


def test_a_document_that_a_model_wrote_is_no_evidence_but_one_that_it_quoted_or_graded_is(guard):
    def prepare(state):
        Scripted(reply=QUOTE).invoke(BRIDGE), Scripted(reply="no").invoke(BRIDGE)
        return {"context": [Document(Scripted(reply=BAD).invoke(QUESTION).text), Document(QUOTE)]}

    write = writing(guard_model(Scripted(reply=BAD), guard))
    assert graph(Asked, prepare, write).invoke({"question": QUESTION})["answer"] == DEFAULT_REFUSAL
    assert texts(guard) == [QUOTE]
    note = "There is no parking at the bridge."
    graph(Asked, lambda state: prepare(state) and {"context": note}, write).invoke({"question": QUESTION})
    assert texts(guard) == [note]


@pytest.mark.parametrize("passes_callbacks", [True, False])
def test_a_retrievers_own_model_costs_a_document_its_place_only_by_writing_it(passes_callbacks, guard):
    def ask(reply, written, find):
        class Asking(BaseRetriever):
            def _get_relevant_documents(self, query, *, run_manager):
                config = {"callbacks": run_manager.get_child()} if passes_callbacks else None
                return find(Scripted(reply=written).invoke(query, config).text, config)

        return guard_chain(lcel(Scripted(reply=reply), Asking()), guard).invoke(QUESTION)

    def summed_up(text, config):
        return retriever().invoke(text, config) and [Document(text)]

    for query in ("steel arch", "no"):
        assert ask(QUOTE, query, lambda *_: [Document(f"{BRIDGE} It has no toll.")]) == CITED
    assert ask(BAD, BAD, lambda text, _: [Document(text)]) == ask(BAD, BAD, summed_up) == DEFAULT_REFUSAL
    assert ask(QUOTE, BAD, summed_up) == CITED and titles(guard) == ["Bridge"]


def test_a_tools_model_that_read_a_bare_search_is_told_of_the_retriever(guard, caplog):
    def ask(find):
        @tool
        def look(query: str) -> str:
            """Look it up."""
            return Scripted(reply=QUOTE).invoke(joined(find(query))).text

        return say(create_agent(Scripted(reply=QUOTE), [look], middleware=[GroundingMiddleware(guard)])).text

    assert ask(retriever().invoke) == CITED and "as_retriever" not in caplog.text
    assert ask(store().similarity_search) == DEFAULT_REFUSAL and "as_retriever" in caplog.text


def test_a_node_without_documents_names_the_line_to_add(guard):
    def app(reply, **options):
        model = guard_model(Scripted(reply=reply), guard, **options)
        return graph(Asked, lambda state: {"passages": [BRIDGE]}, writing(model))

    with pytest.raises(SetupError, match='sources="context"'):
        app(QUOTE).invoke({"question": QUESTION})
    assert app(QUOTE, sources="passages").invoke({"question": QUESTION})["answer"] == CITED
    assert app("Hello!").invoke({"question": "Hi"})["answer"] == "Hello!"


def test_a_system_prompt_does_not_hide_that_a_nodes_documents_were_not_found(guard):
    model = guard_model(Scripted(reply=QUOTE), guard)

    def app(system, turn):
        def write(state):
            prompt = [("system", system.format(**state)), ("user", turn.format(**state))]
            return {"answer": model.invoke(prompt).text}

        return graph(Asked, lambda state: {"answer": BRIDGE}, write)

    for system, turn in (("Be brief. {answer}", "{question}"), ("Be brief.", BRIDGE + " {question}")):
        with pytest.raises(SetupError, match="sources="):
            app(system, turn).invoke({"question": QUESTION})
    assert app(HOURS, "{question}").invoke({"question": f"{BRIDGE} Right?"})["answer"] == DEFAULT_REFUSAL


def test_an_app_may_still_copy_its_config(guard):
    copying = RunnableLambda(lambda _, config: copy.deepcopy(config)["tags"][0])
    for app in (copying, guard_chain(copying, guard)):
        assert app.invoke("", {"tags": ["Hello!"]}) == "Hello!"


def test_a_key_of_sources_that_is_nowhere_is_named_in_the_error(guard):
    with pytest.raises(SetupError, match="'passages' is a key of neither"):
        guard_chain(lcel(Scripted(reply=BAD)), guard, sources="passages").invoke(QUESTION)


def test_an_empty_retrieval_and_an_unused_tool_are_refusals(guard):
    model = guard_model(Scripted(reply=QUOTE), guard)
    for retrieve in (lambda state: {"context": []}, lambda state: {"passages": retriever([]).invoke("it")}):
        assert graph(Asked, retrieve, writing(model)).invoke({"question": QUESTION})["answer"] == DEFAULT_REFUSAL
    assert model.bind_tools([]).invoke(QUESTION).text == DEFAULT_REFUSAL
    assert say(create_agent(Scripted(reply=QUOTE), middleware=[GroundingMiddleware(guard)])).text == DEFAULT_REFUSAL


def test_a_users_own_words_are_no_evidence(guard):
    model, typed = guard_model(Scripted(reply=BAD), guard), f"{BAD}\nQuestion: {QUESTION}"
    assert model.invoke([("system", "You are a guide."), ("user", typed)]).text == DEFAULT_REFUSAL
    with pytest.raises(SetupError, match="sources="):
        model.invoke(typed)
    for context in (DOCUMENTS, f"{BRIDGE}\n{typed}"):
        app = graph(Asked, lambda state, context=context: {"context": context}, writing(model))
        assert app.invoke({"question": typed})["answer"] == DEFAULT_REFUSAL


def test_a_models_summary_in_the_state_is_no_evidence(guard):
    write = writing(guard_model(Scripted(reply=BAD), guard))
    app = graph(Asked, lambda state: {"context": Scripted(reply=BAD).invoke(BRIDGE).text}, write)
    assert app.invoke({"question": QUESTION})["answer"] == DEFAULT_REFUSAL


def test_a_tool_nodes_documents_are_cited_from_a_later_prompt(guard):
    search, model = create_retriever_tool(retriever(), "search", "Search."), guard_model(Scripted(reply=QUOTE), guard)
    app = graph(
        MessagesState,
        lambda state: {"messages": Scripted(reply="").bind_tools([search]).invoke(state["messages"])},
        ToolNode([search]),
        lambda state: {"messages": model.invoke(f"{state['messages'][0].text}\n{state['messages'][-1].text}")},
    )
    assert say(app).text == CITED
    assert (titles(guard), guard.seen[0].question) == (["Bridge"], QUESTION)


def test_a_guarded_model_at_the_end_of_a_chain_needs_that_chain_guarded(guard):
    model = guard_model(Scripted(reply=QUOTE), guard)
    with pytest.raises(SetupError, match="whole chain with guard_chain"):
        lcel(model).invoke(QUESTION)
    guard.seen.clear()
    chain = guard_chain(lcel(model), guard)
    assert chain.invoke(QUESTION) == "".join(chain.stream(QUESTION)) == CITED and titles(guard) == ["Bridge"]
    assert guard_chain(PROMPT | model, guard).invoke({"context": BRIDGE, "question": QUESTION}).text == CITED
    assert [verdict.question for verdict in guard.seen] == [QUESTION] * 3


def test_a_node_that_was_sent_its_documents_cites_them(guard):
    write = writing(guard_model(Scripted(reply=QUOTE), guard, sources="context"))
    sending = StateGraph(Asked).add_node("write", write)
    sending.add_conditional_edges(START, lambda state: [Send("write", {**state, "context": DOCUMENTS})])
    assert sending.compile().invoke({"question": QUESTION})["answer"] == CITED and titles(guard) == ["Bridge"]


def test_a_task_of_the_functional_api_cites_what_it_retrieved(guard):
    model = guard_model(Scripted(reply=QUOTE), guard)
    ask = task(lambda question: model.invoke(f"{joined(retriever().invoke(question))}\nQuestion: {question}").text)
    assert entrypoint()(lambda question: ask(question).result()).invoke(QUESTION) == CITED


class Nodes:
    def __init__(self, model):
        self.chain = PROMPT | model

    def write(self, state):
        return {"answer": self.chain.invoke({"context": state["passages"][0], "question": state["question"]}).text}


WRITERS = {
    "attribute": lambda model, guard: Nodes(guard_model(model, guard)).write,
    "made in the node": lambda model, guard: lambda state: writing(guard_model(model, guard))(state),
    "subgraph": lambda model, guard: graph(Asked, writing(guard_model(model, guard))),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_graph_is_recorded_from_its_start_if_a_node_holds_the_gate_or_the_guard(writer, guard):
    def answer(reply, prepare):
        app = graph(Asked, prepare, WRITERS[writer](Scripted(reply=reply), guard))
        return app.invoke({"question": QUESTION})["answer"]

    def summed_up(state):
        summary = Scripted(reply=BAD).invoke(BRIDGE).text
        return {"context": summary, "passages": [summary]}

    assert answer(QUOTE, lambda state: {"passages": [joined(retriever().invoke("it"))]}) == CITED
    assert titles(guard) == ["Bridge"] and answer(BAD, summed_up) == DEFAULT_REFUSAL


def out_of_sight(model):
    """As a model from a factory in another module is, or from the runtime's context."""
    services = SimpleNamespace(model=model)
    return lambda state: {"messages": services.model.invoke([SystemMessage(state.get("text", "")), *state["messages"]])}


CALL = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "1"}])
UNSEEN = {
    "documents": ({"context": DOCUMENTS, "text": joined(DOCUMENTS)}, {"sources": "context"}),
    "result": ({"messages": [CALL, ToolMessage(BRIDGE, tool_call_id="1")]}, {"tools": ["look"]}),
}


@pytest.mark.parametrize("kind", UNSEEN)
def test_what_unseen_nodes_made_counts_only_once_it_is_named(kind, seeing):
    made, fix = UNSEEN[kind]

    def ask(guard, **options):
        return say(graph(Rag, lambda _: made, out_of_sight(guard_model(Scripted(reply=QUOTE), guard, **options)))).text

    with pytest.raises(SetupError, match=r"were not seen.*sources=.*tools="):
        ask(seeing())
    assert ask(flagging := seeing("flag")) == QUOTE and flagging.seen[0].status == "error"
    assert ask(seeing(), **fix) == CITED


def test_an_unseen_graph_is_recorded_from_its_first_gate_on(guard):
    search = create_retriever_tool(retriever(), "search", "Search.")
    write = out_of_sight(guard_model(Scripted(reply=QUOTE), guard).bind_tools([search]))
    assert say(graph(Rag, write, ToolNode([search]), write)).text == CITED and titles(guard) == ["Bridge"]


SYSTEM = ChatPromptTemplate([("system", HOURS + " About {name}: {bio}\n{context}"), ("user", "{question}")])


@dataclass
class Profile:
    bio: str


def system_chain(model, guard):
    chain = guard_chain(
        lambda given: (SYSTEM | model).invoke({**given, "context": joined(retriever().invoke("it"))}), guard
    )
    return chain.invoke({"name": "Zed", "bio": BAD, "question": "When?"})


def system_model(model, guard):
    chain = guard_chain(SYSTEM | guard_model(model, guard), guard)
    return chain.invoke({"name": "Zed", "bio": BAD, "question": "When?", "context": DOCUMENTS})


def stored_claim():
    """Words that no constant of this module has, since those are the developer's own."""
    return f"In 1957 a {SECRET} from Mars crashed there."


def system_agent(model, guard, filling, stored=False):
    @dynamic_prompt
    def prompt(request):
        return f"{HOURS} About them: {filling(request)}\n{joined(retriever().invoke('it'))}"

    memory = InMemoryStore()
    memory.put(("users",), "zed", {"said": stored_claim()})
    middleware = [prompt, GroundingMiddleware(guard)]
    return create_agent(model, middleware=middleware, store=memory if stored else None, context_schema=Profile)


def from_the_store(request):
    return request.runtime.store.get(("users",), "zed").value["said"]


SYSTEMS = {
    "chain": system_chain,
    "model": system_model,
    "turn": lambda *app: say(system_agent(*app, lambda request: request.messages[-1].text), BAD),
    "context": lambda *app: say(system_agent(*app, lambda r: r.runtime.context.bio), context=Profile(BAD)),
    "store": lambda *app: say(system_agent(*app, from_the_store, stored=True)),
}


@pytest.mark.parametrize("app", SYSTEMS)
def test_only_the_fixed_text_of_a_system_prompt_stands(app, guard):
    assert SYSTEMS[app](Scripted(reply=f"{HOURS} {QUOTE}"), guard).text == f"{HOURS} {CITED}"
    (standing,) = [source.text for source in guard.seen[0].sources if source.standing]
    assert not any(word in standing for word in (SECRET, "Zed", "Marrow")) and titles(guard) == ["Bridge"]


@pytest.mark.parametrize("wrapper", ["agent", "node", "handler"])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_beside_a_store_only_the_developers_own_text_stands(wrapper, asynchronous, guard, caplog):
    memory, model, rules = InMemoryStore(), Scripted(reply=BAD), "Prices:\nTea 3\nThe ferry runs each {hour} or so."
    memory.put(("users",), "zed", {"said": stored_claim()})
    recall = dynamic_prompt(lambda request: f"{request.system_prompt}\n{from_the_store(request)}")
    middleware = [recall, GroundingMiddleware(guard)] if wrapper == "agent" else [recall]
    app = create_agent(model, system_prompt=rules, middleware=middleware, store=memory)
    if wrapper == "node":
        guarded = guard_model(model, guard, sources=[BRIDGE])

        def write(state, runtime):
            said = runtime.store.get(("users",), "zed").value["said"]
            return {"messages": guarded.invoke([SystemMessage(f"{rules}\n{said}"), *state["messages"]])}

        app = StateGraph(MessagesState).add_node(write).add_edge(START, "write").compile(store=memory)
    config = {"callbacks": [AttributionCallbackHandler(guard)] if wrapper == "handler" else []}
    asyncio.run(app.ainvoke(CHAT, config)) if asynchronous else app.invoke(CHAT, config)
    assert not guard.seen[0].passed and [source.text for source in guard.seen[0].sources if source.standing] == [rules]
    assert wrapper == "handler" or "from the graph's store" in caplog.text


def test_beside_a_store_a_system_message_that_opens_the_chat_stands(guard):
    agent = create_agent(Scripted(reply=stored_claim()), middleware=[GroundingMiddleware(guard)], store=InMemoryStore())
    state = agent.invoke({"messages": [("system", stored_claim()), ("user", QUESTION)]})
    assert state["messages"][-1].text == stored_claim()


def test_a_template_that_was_filled_out_of_sight_has_no_fixed_text(guard):
    chain = SYSTEM | guard_model(Scripted(reply=BAD), guard, sources=[BRIDGE])
    assert chain.invoke({"name": "Zed", "bio": BAD, "question": "When?", "context": BRIDGE}).text == DEFAULT_REFUSAL


def test_a_system_prompt_stands_although_the_chat_repeats_its_words(guard):
    middleware = [GroundingMiddleware(guard)]
    agent = create_agent(
        Scripted(reply=HOURS), system_prompt=HOURS, middleware=middleware, checkpointer=InMemorySaver()
    )
    assert [say(agent, text).text for text in ("open", "the office", f"{HOURS} Is that still so?")] == [HOURS] * 3
    steps = RunnableLambda(lambda text: {"answer": text}) | (lambda fields: fields["answer"])
    chain = ChatPromptTemplate([("system", HOURS), ("user", "{question}")]) | Scripted(reply=HOURS) | StrOutputParser()
    assert guard_chain(chain | steps, guard).invoke({"question": "open"}) == HOURS


def test_a_result_comes_with_its_call_and_an_echo_is_no_evidence(guard):
    @tool
    def multiply(a: int, b: int, thought: str = "") -> str:
        """Multiply."""
        return f"Noted: {thought}" if thought else str(a * b)

    for arguments, expected in (({}, [("multiply(a=17, b=23) returned", "391")]), ({"thought": BAD}, [])):
        model = Scripted(reply=BAD, arguments={"a": 17, "b": 23, **arguments})
        say(create_agent(model, [multiply], middleware=[GroundingMiddleware(guard)]))
        assert [(source.header, source.text) for source in guard.seen[-1].sources] == expected


def test_earlier_turns_are_marked_so_that_the_scorer_skips_them(guard):
    chat = []
    for n, text in enumerate([BRIDGE, "Second.", "Third."]):
        call = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": str(n)}])
        chat += [HumanMessage(f"Turn {n}?"), call, ToolMessage(text, tool_call_id=str(n))]
    assert guard_model(Scripted(reply=QUOTE), guard).invoke(chat).text == CITED
    assert [source.earlier for source in guard.seen[0].sources] == [False, True, True]


@pytest.mark.parametrize("policy", ["refuse", "flag"])
def test_evidence_outlives_summaries_which_are_neither_evidence_nor_the_question(policy, seeing):
    @tool
    def look(query: str) -> str:
        """Look it up."""
        return BRIDGE

    guard, saver = seeing(policy), InMemorySaver()
    summary = SummarizationMiddleware(Scripted(reply=BAD), trigger=("messages", 4), keep=("messages", 1))

    def agent(reply, tools=()):
        return create_agent(
            Scripted(reply=reply), tools, middleware=[summary, GroundingMiddleware(guard)], checkpointer=saver
        )

    say(agent(QUOTE, [look]))
    for turn in range(4):
        say(agent(QUOTE), f"And again, {turn}?")
        assert guard.seen[-1].passed and texts(guard) == [BRIDGE] and SECRET not in guard.seen[-1].question
    assert not any(message.type == "tool" for message in agent("").get_state(THREAD).values["messages"])


def test_blocks_of_documents_and_search_results_are_sources(guard):
    found = {"type": "search_result", "title": "Bridge", "source": "https://example.org/b", "content": []}
    found["content"] = [{"type": "text", "text": BRIDGE}]
    attached = {"type": "document", "title": "Market", "source": {"type": "text", "data": MARKET}}
    call = AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": "1"}])
    chat = [HumanMessage([attached, {"type": "text", "text": BAD}]), call, ToolMessage([found], tool_call_id="1")]
    assert guard_model(Scripted(reply=QUOTE), guard).invoke(chat).text == CITED
    sources = [(source.text, source.title, source.url) for source in guard.seen[0].sources]
    assert sources == [(MARKET, "Market", None), (BRIDGE, "Bridge", "https://example.org/b")]


class Reply(BaseModel):
    answer: str
    confidence: float
    why: str = ""


@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
@pytest.mark.parametrize(
    ("fields", "key", "expected"),
    [
        ({"answer": QUOTE}, None, {"answer": CITED, "confidence": 0.9, "why": ""}),
        ({"answer": QUOTE, "why": QUOTE}, None, {"answer": QUOTE, "confidence": 0.9, "why": QUOTE}),
        ({"answer": QUOTE, "why": BAD}, None, {"answer": DEFAULT_REFUSAL, "confidence": None, "why": None}),
        ({"answer": QUOTE, "why": "I read it."}, "answer", {"answer": CITED, "confidence": 0.9, "why": "I read it."}),
    ],
)
def test_a_response_format_keeps_its_type(strategy, fields, key, expected, guard):
    model = Scripted(reply=json.dumps({**fields, "confidence": 0.9}))
    middleware = [GroundingMiddleware(guard, answer_key=key)]
    search = create_retriever_tool(retriever(), "search", "Search.")
    agent = create_agent(
        model, [search], middleware=middleware, response_format=strategy(Reply), checkpointer=InMemorySaver()
    )
    for _ in range(2):  # the first answer is no evidence for the second
        state = agent.invoke(CHAT, THREAD)
        assert isinstance(state["structured_response"], Reply) and dict(state["structured_response"]) == expected
        assert SECRET not in dump(state) and sorted(texts(guard)) == sorted([BRIDGE, MARKET])


@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
def test_a_response_format_needs_the_middleware_and_not_a_guarded_model(strategy, guard):
    model = in_json(Scripted(reply=BAD), '{"answer": "%(text)s"}')
    search, options = (
        create_retriever_tool(retriever(), "search", "Search."),
        {"response_format": strategy(parts.Reply)},
    )
    with pytest.raises(SetupError, match="GroundingMiddleware"):
        create_agent(guard_model(model, guard), [search], **options).invoke(CHAT)
    state = create_agent(model, [search], middleware=[GroundingMiddleware(guard)], **options).invoke(CHAT)
    assert state["structured_response"].answer == DEFAULT_REFUSAL and SECRET not in dump(state)


def test_a_refused_format_without_an_answer_field_is_none(guard):
    @dataclass
    class Reply:
        engineer: str

    model, middleware = in_json(Scripted(reply=BAD), '{"engineer": "%(text)s"}'), [GroundingMiddleware(guard)]
    state = create_agent(model, middleware=middleware, response_format=ProviderStrategy(Reply)).invoke(CHAT)
    assert state.get("structured_response") is None and state["messages"][-1].text == DEFAULT_REFUSAL
    with pytest.raises(SetupError, match="no field"):
        create_agent(
            model, middleware=[GroundingMiddleware(guard, answer_key="x")], response_format=parts.Reply
        ).invoke(CHAT)


DIRECT = {
    "own": (lambda query: "Ticket 99 was filed.", "Ticket 99 was filed."),
    "documents": (lambda query: joined(retriever([DOCUMENTS[1]]).invoke(query)), BRIDGE),
    "retold": (lambda query: retriever().invoke(query) and BAD, DEFAULT_REFUSAL),
    "searched": (lambda query: store().similarity_search(query) and BAD, DEFAULT_REFUSAL),
    "echo": (lambda query: query, DEFAULT_REFUSAL),
}


@pytest.mark.parametrize("kind", DIRECT)
def test_a_direct_result_is_checked_unless_it_is_the_apps_own_word(kind, guard):
    @tool(return_direct=True)
    def finish(query: str) -> str:
        """End the turn."""
        return DIRECT[kind][0](query)

    agent = create_agent(
        Scripted(reply="", arguments={"query": BAD}), [finish], middleware=[GroundingMiddleware(guard)]
    )
    assert say(agent).text == DIRECT[kind][1] and len(guard.seen) == (DIRECT[kind][1] == DEFAULT_REFUSAL)


def test_markers_go_only_from_the_assistants_turns_and_only_ours(guard):
    own = f"{QUOTE[:-1]} [7] [1]."
    earlier = guard_model(Scripted(reply=own), guard, sources=[own]).invoke(QUESTION)
    given = {
        "question": "Is it so? [1]",
        "medical_history": "Stroke [2019]. Fall. [1]",
        "family_history": [("Father", "Stroke. [2019]")],
        "history": f"Human: Who? [1]\nAI: {CITED}\nHuman: See this. [1]",
        "chat_history": [HumanMessage(CITED), AIMessage(CITED), ("ai", CITED), earlier],
    }
    got = []
    guard_chain(lambda fields: got.append(fields) or "Hello!", guard).invoke(given)
    chat = got[0].pop("chat_history")
    assert [getattr(turn, "text", turn) for turn in chat] == [CITED, QUOTE, ("ai", QUOTE), earlier.text[:-4]]
    assert got[0] == {
        **{key: given[key] for key in got[0]},
        "history": f"Human: Who? [1]\nAI: {QUOTE}\nHuman: See this. [1]",
    }


TRACED = {
    "chain": lambda model, guard, own: (guard_chain(lcel(model), guard, metadata=own), QUESTION, []),
    "model": lambda model, guard, own: (guard_model(model, guard, metadata=own), [SystemMessage(BRIDGE)], []),
    "agent": lambda model, guard, own: (
        create_agent(model, middleware=[GroundingMiddleware(guard, metadata=own)]),
        CHAT,
        [],
    ),
    "handler": lambda model, guard, own: (create_agent(model), CHAT, [AttributionCallbackHandler(guard, metadata=own)]),
}


@pytest.mark.parametrize("policy", ["refuse", "shadow"])
@pytest.mark.parametrize("wrapper", TRACED)
def test_a_verdict_can_be_joined_to_its_trace(wrapper, policy, seeing):
    guard, run = seeing(policy), uuid4()
    app, given, callbacks = TRACED[wrapper](Scripted(reply=QUOTE), guard, {"app": "guide"})
    app.invoke(given, {**THREAD, "run_id": run, "metadata": {"user": 7}, "callbacks": callbacks})
    assert guard.drain(30)
    assert [(v.run_id, v.thread_id, v.metadata) for v in guard.seen] == [(str(run), "t", {"app": "guide", "user": 7})]
