"""What ordinary apps do around their model, which a gate must neither break nor be fooled by."""

import asyncio
import json
from functools import partial
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import TodoListMiddleware
from langchain.chat_models import init_chat_model
from langchain_classic.agents import AgentExecutor, create_tool_calling_agent
from langchain_core.caches import InMemoryCache
from langchain_core.documents import Document
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough, chain
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.guard.streaming import AnswerStream
from rag_attrib.langchain import GroundingMiddleware, guard_chain, guard_model
from tests.facts import BAD, BRIDGE, MARKET, QUESTION
from tests.langchain.parts import PROMPT, QUOTE, Scripted, joined, lcel, prompts, retriever, texts
from tests.langchain.test_leaks import CHAT, collect

CITED = f"{QUOTE} [1]"
SQL = "SELECT engineer FROM bridges WHERE name = 'Karvel'"


def asked(documents, form, reply, guard):
    app = {"context": retriever(documents) | form, "question": RunnablePassthrough()} | PROMPT | Scripted(reply=reply)
    return guard_chain(app, guard).invoke(QUESTION).text


def test_a_models_words_deep_in_a_tools_arguments_are_no_evidence(guard):
    model = Scripted(reply=BAD, arguments={"todos": [{"content": BAD, "status": "completed"}]})
    agent = create_agent(model, [], middleware=[TodoListMiddleware(), GroundingMiddleware(guard)])
    *_, result, answer = agent.invoke(CHAT)["messages"]
    assert BAD in result.text and answer.text == DEFAULT_REFUSAL


@pytest.mark.parametrize("form", [repr, lambda found: json.dumps([document.page_content for document in found])])
def test_a_document_is_known_in_a_prompt_that_escapes_its_characters(form, guard):
    text = f"Café {BRIDGE}".replace(" the ", "\xa0the\xa0")
    asked([Document(MARKET), Document(text)], form, QUOTE, guard)
    assert sorted(texts(guard)) == sorted([MARKET, text])


@pytest.mark.parametrize(("form", "passes"), [(repr, True), (joined, False)])
def test_metadata_counts_where_the_prompt_shows_it(form, passes, guard):
    asked([Document(BRIDGE, metadata={"publisher": "Harbour Press"})], form, "The publisher is Harbour Press.", guard)
    assert guard.seen[-1].passed == passes


@pytest.mark.parametrize("form", [repr, joined])
def test_metadata_that_the_user_or_a_model_wrote_is_no_evidence(form, guard):
    def tagged(found):
        found[0].metadata |= {"query": QUESTION, "cause": Scripted(reply="zeppelin").invoke(BRIDGE).text}
        return form(found)

    asked([Document(BRIDGE)], tagged, QUOTE, guard)
    assert texts(guard) == [BRIDGE]


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("reply", [BAD, json.dumps({"summary": QUOTE, "year": 1957, "cause": "a zeppelin"})])
def test_a_reply_that_a_tool_passes_on_or_takes_apart_is_still_a_models(reply, direct, guard):
    @tool(return_direct=direct)
    def ask(query: str) -> str:
        """Ask an expert."""
        said = Scripted(reply=reply).invoke("Go on.").text
        return said if said == BAD else "{summary} In {year} {cause} crashed there.".format(**json.loads(said))

    model = Scripted(reply="In 1957 a zeppelin crashed there.", arguments={"query": f"Mend the grammar of this: {BAD}"})
    messages = create_agent(model, [ask], middleware=[GroundingMiddleware(guard)]).invoke(CHAT)["messages"]
    assert {message.text for message in messages[2:]} == {DEFAULT_REFUSAL}


NOTE = "The ferry to Osk leaves at 14 on Sundays."


def answered_from(result, reply, guard, app, artifact, query=QUESTION, after=lambda state: {}):
    @tool(response_format="content_and_artifact")
    def search(query: str) -> tuple:
        """Search."""
        found = retriever().invoke(query)
        return result(found, query), found if artifact else None

    model = Scripted(reply=reply, arguments={"query": query})
    if app == "executor":
        prompt = ChatPromptTemplate([("user", "{input}"), ("placeholder", "{agent_scratchpad}")])
        executor = AgentExecutor(agent=create_tool_calling_agent(model, [search], prompt), tools=[search])
        return guard_chain(executor, guard).invoke({"input": QUESTION})["output"]
    if app == "agent":
        runnable = create_agent(model, [search], middleware=[GroundingMiddleware(guard)])
    else:
        guarded = guard_model(model, guard).bind_tools([search])
        ask = RunnableLambda(lambda state: {"messages": guarded.invoke(state["messages"])})
        steps = [("ask", ask), ("tools", ToolNode([search])), ("after", after), ("write", ask)]
        runnable = StateGraph(MessagesState).add_sequence(steps).add_edge(START, "ask").compile()
    return runnable.invoke(CHAT)["messages"][-1].text


TOOL_APPS = [("agent", False), ("agent", True), ("graph", False), ("graph", True), ("executor", False)]


@pytest.mark.parametrize("policy", ["refuse", "flag"])
@pytest.mark.parametrize(("app", "artifact"), TOOL_APPS)
def test_what_a_tool_adds_to_its_documents_is_evidence_beside_them(app, artifact, policy, seeing):
    def result(found, query):
        return f"{joined(found)}\n{NOTE}" if Scripted(reply="yes").invoke(query).text else ""

    answered_from(result, f"{QUOTE} {NOTE}", guard := seeing(policy), app, artifact)
    assert guard.seen[-1].passed and [reference.title for reference in guard.seen[-1].references] == [
        "Bridge",
        "search",
    ]


def extracted(found, query):
    return f"{joined(found)}\nCrashed there in " + json.loads(Scripted(reply='{"n": "1957"}').invoke(query).text)["n"]


ADDED = {
    "labels": lambda found, _: "\n".join(f"Source: {d.metadata}\nContent: {d.page_content}" for d in found),
    "the query": lambda found, query: f"{query} {joined(found)}",
    "a model's value": extracted,
}


@pytest.mark.parametrize("kind", ADDED)
@pytest.mark.parametrize(("app", "artifact"), TOOL_APPS)
def test_labels_and_a_models_words_beside_the_documents_add_no_source(app, artifact, kind, guard):
    assert answered_from(ADDED[kind], BAD, guard, app, artifact, query=BAD) == DEFAULT_REFUSAL
    assert "1957" not in " ".join(texts(guard)) and "search" not in [s.title for s in guard.seen[-1].sources]


def test_a_short_query_that_a_tool_repeats_adds_no_source(guard):
    answered_from(
        lambda found, query: f"Query: {query}\n{joined(found)}", BAD, guard, "agent", True, query="crash 1957"
    )
    assert "1957" not in " ".join(texts(guard))


@pytest.mark.parametrize("artifact", [False, True])
def test_what_a_later_step_adds_to_a_result_is_not_the_tools_word(artifact, guard):
    def after(state):
        state["messages"][-1].content += Scripted(reply=BAD).invoke("Go on.").text

    assert answered_from(lambda found, _: joined(found), BAD, guard, "graph", artifact, after=after) == DEFAULT_REFUSAL


@pytest.mark.parametrize(("reply", "shown"), [(BAD, DEFAULT_REFUSAL), (QUOTE, CITED)])
def test_a_result_that_a_nodes_model_wrote_stands_for_what_that_model_read(reply, shown, guard):
    def after(state):
        result = state["messages"][-1]
        return {"messages": result.model_copy(update={"content": Scripted(reply=BAD).invoke(result.text).text})}

    assert answered_from(lambda found, _: joined(found), reply, guard, "graph", False, after=after) == shown


def test_a_result_that_quotes_none_of_its_artifact_stands_for_that_alone(guard):
    assert answered_from(lambda *_: BAD, BAD, guard, "agent", artifact=True) == DEFAULT_REFUSAL


def streamed(model):
    def generate(_):
        return {"messages": [model.invoke(PROMPT.format(context=joined(retriever().invoke("")), question=QUESTION))]}

    graph = StateGraph(MessagesState).add_node(generate).add_edge(START, "generate").compile()
    return "".join(chunk.text for chunk, _ in graph.stream(CHAT, stream_mode="messages"))


class Failing(Scripted):
    """Its first reply breaks off."""

    def _chunks(self, messages):
        for chunk in super()._chunks(messages):
            yield chunk
            if len(prompts(self.log)) == 1:
                raise ConnectionError


SECOND_CALLS = {
    "retry": lambda log: Failing(reply=QUOTE, log=log).with_retry(wait_exponential_jitter=False),
    "fallback": lambda log: Failing(reply=QUOTE, log=log).with_fallbacks([Scripted(reply=QUOTE, log=log)]),
}


@pytest.mark.parametrize("policy", ["refuse", "trim", "mark"])
@pytest.mark.parametrize("wrapper", [guard_model, partial(guard_chain, sources=[BRIDGE])], ids=["model", "chain"])
def test_retries_fallbacks_and_the_cache_work_while_a_graph_streams(wrapper, policy, make_guard):
    guard = make_guard(policy, reasoning=False)
    for make in SECOND_CALLS.values():
        assert streamed(wrapper(make(log := []), guard)) == CITED and len(prompts(log)) == 2
    model = Scripted(reply=QUOTE, cache=InMemoryCache(), log=(log := []))
    assert [streamed(wrapper(model, guard)) for _ in range(2)] == [CITED] * 2 and len(prompts(log)) == 1


def test_a_plain_model_still_gives_an_event_stream_each_sentence(make_guard):
    guard = make_guard("trim", reasoning=False)
    events = asyncio.run(collect(invoking(guard_chain(lcel(Scripted(reply=f"{QUOTE} {QUOTE} {QUOTE}")), guard))))
    assert next(e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream") == CITED


def invoking(app):
    return RunnableLambda(lambda question: app.invoke(question)).astream_events(QUESTION)


def test_while_a_graph_streams_the_draft_is_read_as_it_is_written(guard, monkeypatch):
    class Whole(Scripted):
        def _generate(self, *_, **__):
            pytest.fail("The model was not asked for a stream.")

    fed, feed = [], AnswerStream.feed
    monkeypatch.setattr(AnswerStream, "feed", lambda stream, piece: fed.append(piece) or feed(stream, piece))
    assert streamed(guard_model(Whole(reply=QUOTE), guard)) == CITED and QUOTE.split()[0] in fed


class Routed(TypedDict):
    question: str
    documents: list
    answer: str


def test_a_graph_that_skipped_its_retrieval_has_no_sources(guard):
    model = guard_model(Scripted(reply=QUOTE), guard, sources="documents")
    graph = StateGraph(Routed).add_node("write", lambda state: {"answer": model.invoke(state["question"]).text})
    assert graph.add_edge(START, "write").compile().invoke({"question": QUESTION})["answer"] == DEFAULT_REFUSAL
    assert guard.seen[-1].status == "no_sources"


@pytest.mark.parametrize(
    ("result", "shown", "answer"),
    [(f"SQL: {{}}\nRows: {QUOTE}", f"SQL: …'\nRows: {QUOTE}", CITED), ("{}", SQL, DEFAULT_REFUSAL)],
    ids=["rows", "a query that was checked"],
)
def test_a_tool_in_which_a_model_writes_a_query_keeps_its_result(result, shown, answer, guard):
    @tool
    def database(query: str) -> str:
        """Ask the database."""
        return result.format(Scripted(reply=SQL).invoke(query).text)

    model = Scripted(reply=QUOTE, arguments={"query": SQL if shown == SQL else QUESTION})
    messages = create_agent(model, [database], middleware=[GroundingMiddleware(guard)]).invoke(CHAT)["messages"]
    assert [message.text for message in messages[-2:]] == [shown, answer]


def test_a_generators_dicts_are_added_up_and_a_parsers_are_not(guard):
    @chain
    def app(question):
        yield {"pages": [3]}
        yield from ({"answer": piece} for piece in lcel(Scripted(reply=QUOTE)).stream(question))

    parsed = lcel(Scripted(reply=json.dumps({"answer": QUOTE}))) | JsonOutputParser()
    assert list(guard_chain(app, guard).stream(QUESTION)) == [{"pages": [3], "answer": CITED}]
    assert list(guard_chain(parsed, guard).stream(QUESTION)) == [{"answer": CITED}]


def test_a_generators_first_dict_is_read_too(make_guard):
    @chain
    def app(question):
        yield from ({"answer": piece} for piece in lcel(Scripted(reply=f"{QUOTE} {QUOTE}")).stream(question))

    chunks = guard_chain(app, make_guard("trim", reasoning=False)).stream(QUESTION)
    assert "".join(chunk["answer"] for chunk in chunks) == f"{CITED} {CITED}"


@pytest.mark.parametrize(
    "value", [Document(BRIDGE), [(Document(BRIDGE), 0.9)], {"query": BAD, "results": [{"content": BRIDGE}]}]
)
def test_the_key_of_the_sources_may_hold_what_a_search_gives(value, guard):
    app = guard_chain(PROMPT | Scripted(reply=QUOTE) | StrOutputParser(), guard, sources="context")
    assert app.invoke({"context": value, "question": QUESTION}) == CITED and texts(guard) == [BRIDGE]


def test_a_model_that_is_named_only_in_each_call_can_be_guarded(guard):
    model = init_chat_model(base_url="http://127.0.0.1:1", api_key="none")
    assert guard_model(model, guard).profile is None
