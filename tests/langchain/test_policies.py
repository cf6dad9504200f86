"""Repair, the policies that only watch, and checking while the model writes."""

import asyncio
import re
import threading

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, wrap_model_call
from langchain_classic.agents import AgentExecutor, create_tool_calling_agent
from langchain_core.language_models import FakeListLLM, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import JsonOutputParser, PydanticOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables.base import coerce_to_runnable
from langchain_core.tools import create_retriever_tool

from rag_attrib import SetupError
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.langchain import AttributionCallbackHandler, GroundingMiddleware, guard_chain, guard_model
from tests.facts import BAD, BRIDGE, QUESTION, SECRET, dump
from tests.langchain import test_leaks
from tests.langchain.parts import DOCUMENTS, QUOTE, Reply, Scripted, lcel, prompts, retriever, texts
from tests.langchain.test_leaks import CHAT, SHAPES, WAYS, collect, in_json

pytestmark = test_leaks.pytestmark
CITED = f"{QUOTE} [1]"


def before_assessing(guard, step):
    assess = guard.assess

    def after_the_step(request):
        step()
        return assess(request)

    guard.assess = after_the_step
    return guard


class Counted(BaseRetriever):
    calls: list = []  # noqa: RUF012 (pydantic copies it)

    def _get_relevant_documents(self, query, **_):
        self.calls.append(query)
        return DOCUMENTS


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_repair_asks_the_same_model_with_its_own_prompt_and_nothing_else_runs_again(asynchronous, seeing):
    guard, log, source = seeing("repair"), [], Counted()
    chain = guard_chain(lcel(Scripted(reply=BAD, mended=QUOTE, log=log), source, parse=False), guard)
    message = asyncio.run(chain.ainvoke(QUESTION)) if asynchronous else chain.invoke(QUESTION)
    first, second = prompts(log)
    assert [m.text for m in second] == [first[0].text, BAD, guard.seen[0].feedback]
    assert (message.text, message.usage_metadata["total_tokens"], source.calls) == (CITED, 20, [QUESTION])
    assert [(verdict.passed, verdict.repairs) for verdict in guard.seen] == [(False, 0), (True, 1)]


def test_a_refusal_counts_every_attempt(seeing):
    guard = seeing("repair", max_repairs=2)
    message = guard_model(Scripted(reply=BAD), guard, sources=[BRIDGE]).invoke(QUESTION)
    assert (message.text, message.usage_metadata["total_tokens"], len(guard.seen)) == (DEFAULT_REFUSAL, 30, 3)


def parsed_by_hand(model):
    return lambda question: Reply(**JsonOutputParser().invoke(lcel(model).invoke(question)))


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        (lambda model: lcel(model) | PydanticOutputParser(pydantic_object=Reply), Reply(answer=CITED, why=QUOTE)),
        (lambda model: lcel(model) | JsonOutputParser() | (lambda f: f["answer"] + " Enjoy!"), f"{CITED} Enjoy!"),
        (parsed_by_hand, Reply(answer=CITED).model_copy(update={"why": None})),
    ],
)
def test_a_repaired_reply_goes_through_the_apps_parser(chain, expected, seeing):
    guarded = guard_chain(chain(in_json(Scripted(reply=BAD, mended=QUOTE))), seeing("repair"), answer_key="answer")
    assert guarded.invoke(QUESTION) == expected


def test_a_repair_that_cannot_be_parsed_is_refused_and_not_quoted(seeing):
    model = in_json(Scripted(reply=BAD)).model_copy(update={"mended": "Sorry about the zeppelin."})
    chain = guard_chain(lcel(model) | JsonOutputParser(), seeing("repair"), answer_key="answer")
    result = chain.with_verdict().invoke(QUESTION)
    assert result["output"]["answer"] == DEFAULT_REFUSAL and SECRET not in dump(result)


def test_a_text_model_repairs_and_a_later_grader_does_not(seeing):
    log = []
    writer, grader = lcel(FakeListLLM(responses=[BAD, QUOTE])), Scripted(reply="Fine", log=log)
    chain = guard_chain(writer | (lambda text: grader.invoke(text) and text), seeing("repair"))
    assert chain.invoke(QUESTION) == CITED and len(prompts(log)) == 1


def test_a_draft_from_elsewhere_needs_a_model_to_repair_it(seeing):
    guard, log = seeing("repair"), []
    chain = guard_chain(lambda _: BAD, guard, sources=[BRIDGE], repair_with=Scripted(reply=QUOTE, log=log))
    assert chain.invoke(QUESTION) == CITED and QUOTE in log[0][0].text and QUESTION in log[0][0].text
    with pytest.raises(SetupError, match="repair_with="):
        guard_chain(lambda _: QUOTE, guard, sources=[BRIDGE]).invoke(QUESTION)
    with pytest.raises(SetupError, match="must be a LangChain model"):
        guard_chain(lambda _: QUOTE, guard, repair_with="gpt")


@pytest.mark.parametrize("policy", ["refuse", "repair", "flag"])
@pytest.mark.parametrize("wrapper", ["chain", "agent"])
def test_a_claim_is_checked_while_the_model_still_writes(wrapper, policy, seeing):
    checked = threading.Event()

    class Waiting(Scripted):
        def _chunks(self, messages):
            *chunks, last = super()._chunks(messages)
            yield from chunks
            assert checked.wait(30)
            yield last

    model, guard = Waiting(reply=" ".join([QUOTE] * 4)), before_assessing(seeing(policy), checked.set)
    if wrapper == "chain":
        list(guard_chain(lcel(model), guard).stream(QUESTION))
    else:
        agent = create_agent(model, middleware=[GroundingMiddleware(guard, sources=[BRIDGE])])
        list(agent.stream(CHAT, stream_mode="messages"))
    assert [verdict.status for verdict in guard.seen] == ["grounded"]


def test_a_streamed_agent_executor_shows_only_its_checked_output(seeing):
    search = create_retriever_tool(retriever(), "search", "Search.")
    prompt = ChatPromptTemplate([("user", "{input}"), ("placeholder", "{agent_scratchpad}")])
    executor = AgentExecutor(
        agent=create_tool_calling_agent(Scripted(reply=QUOTE, aside=BAD), [search], prompt), tools=[search]
    )
    assert list(guard_chain(executor, seeing()).stream({"input": QUESTION})) == [{"output": CITED}]


_OWN = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{32}|\d{4}-\d\d-\d\dT[\d:.+]+|\d{32}\.[\d.e-]+")


def plain(value):
    """What an app delivers, less the verdicts, and the ids and times that differ from run to run."""
    if hasattr(value, "response_metadata"):
        value = {**vars(value), "type": type(value).__name__}
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items() if key != "rag_attrib"}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else _OWN.sub("", dump(value))


def delivered(shape, way, guard):
    log, socket = [], test_leaks.Socket()
    app = SHAPES[shape](Scripted(reply=f"{QUOTE} {BAD}", log=log), guard)
    config = {"callbacks": [socket], "configurable": {"session_id": "s", "thread_id": "t"}}
    given = {**app.given, "messages": [("ai", CITED), *CHAT["messages"]]} if app.given is CHAT else app.given
    if app.given is CHAT and "stream" in way:
        stream = getattr(app.runnable, way)(given, config, stream_mode=["messages", "updates", "values"])
        result = list(stream) if way == "stream" else asyncio.run(collect(stream))
    else:
        result = WAYS[way](app._replace(given=given), config)
    if way == "events":  # those of parallel steps come in any order
        result = sorted(repr(plain([e["event"], e["name"], e["tags"], e["data"].get("chunk")])) for e in result)
    saved = app.runnable.get_state(config).values if app.given is CHAT else app.saved and app.saved()
    return plain([result, socket.tokens, prompts(log), saved])


@pytest.fixture
def unguarded(monkeypatch):
    def run(shape, way):
        with monkeypatch.context() as patch:
            patch.setattr(test_leaks, "guard_chain", lambda chain, *_, **__: coerce_to_runnable(chain))
            patch.setattr(test_leaks, "guard_model", lambda model, *_, **__: model)
            patch.setattr(test_leaks, "GroundingMiddleware", lambda *_, **__: AgentMiddleware())
            return delivered(shape, way, None)

    return run


@pytest.mark.parametrize("way", ["invoke", "stream", "events"])
# A classic chain that is built around a guarded model chooses its prompt by that model's class.
@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape not in ("with_verdict", "own_memory_model")])
def test_flag_and_shadow_deliver_what_the_unguarded_app_does(shape, way, unguarded, seeing):
    expected = unguarded(shape, way)
    for guard in (seeing("flag"), seeing("shadow")):
        assert delivered(shape, way, guard) == expected
        assert guard.drain(30) and guard.seen[-1].status == "ungrounded"
        assert any(QUOTE in text for text in texts(guard)) or shape == "unsaved_agent_in_tool"


@pytest.mark.parametrize("policy", ["flag", "shadow"])
def test_flag_and_shadow_deliver_whatever_fails(policy, seeing):
    def broken(*_):
        raise RuntimeError("No database.")

    model, guard = Scripted(reply=BAD), seeing(policy)
    assert "".join(guard_chain(lcel(model), before_assessing(seeing(policy), broken)).stream(QUESTION)) == BAD
    for options in ({"sources": broken}, {"question": broken}):
        assert guard_chain(lcel(model), guard, **options).invoke(QUESTION) == BAD
    assert guard_chain(lambda _: 5, guard).invoke(QUESTION) == 5
    assert guard_model(model, guard).invoke(QUESTION).text == BAD
    assert guard_chain(create_agent(model), guard).invoke(CHAT)["messages"][-1].text == BAD
    assert guard.drain(30) and [v.status for v in guard.seen] == ["error"] * 3 + ["no_sources"] * 2


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
@pytest.mark.parametrize("policy", ["flag", "shadow"])
def test_under_flag_and_shadow_a_later_middleware_has_the_apps_model_and_its_answer_a_verdict(policy, way, seeing):
    guard, model, got = seeing(policy), Scripted(reply=QUOTE), []

    def cached(request, handler):
        got.append(request.model)
        return AIMessage(BAD)

    async def acached(request, handler):
        return cached(request, handler)

    later = wrap_model_call(cached if way == "invoke" else acached)
    agent = create_agent(model, middleware=[GroundingMiddleware(guard, sources=[BRIDGE]), later])
    message = WAYS[way](test_leaks.App(agent, CHAT), {})["messages"][-1]
    assert got[0] is model and message.text == BAD and ("rag_attrib" in message.response_metadata) == (policy == "flag")
    assert guard.drain(30) and [verdict.status for verdict in guard.seen] == ["ungrounded"]


@pytest.mark.parametrize("policy", ["flag", "shadow"])
@pytest.mark.parametrize(("reply", "status"), [(QUOTE, "grounded"), (BAD, "ungrounded")])
def test_flag_and_shadow_check_all_of_a_dict_that_has_no_known_answer(reply, status, policy, seeing):
    guard = seeing(policy)
    assert guard_chain(lambda _: {"steel": reply}, guard, sources=[BRIDGE]).invoke(QUESTION) == {"steel": reply}
    assert guard.drain(30) and [verdict.status for verdict in guard.seen] == [status]


STREAMS = {
    "chain": lambda model, guard: (guard_chain(lcel(model, parse=False), guard), QUESTION, {}),
    "model": lambda model, guard: (guard_model(model, guard, sources=[BRIDGE]), QUESTION, {}),
    "agent": lambda model, guard: (
        create_agent(model, middleware=[GroundingMiddleware(guard, sources=[BRIDGE])]),
        CHAT,
        {"stream_mode": "messages"},
    ),
}


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("policy", ["flag", "shadow"])
@pytest.mark.parametrize("wrapper", STREAMS)
def test_every_word_is_out_before_the_check_and_flags_verdict_comes_last(wrapper, policy, asynchronous, seeing):
    free, chunks = threading.Event(), []

    def wait():
        assert free.wait(30)

    def take(item):
        chunks.append(item[0] if isinstance(item, tuple) else item)
        if policy == "flag" and "".join(chunk.text for chunk in chunks) == BAD:
            free.set()

    async def read():
        async for item in app.astream(given, **options):
            take(item)

    guard = before_assessing(seeing(policy), wait)
    app, given, options = STREAMS[wrapper](Scripted(reply=BAD), guard)
    asyncio.run(read()) if asynchronous else [take(item) for item in app.stream(given, **options)]
    statuses = [chunk.response_metadata.get("rag_attrib", {}).get("status") for chunk in chunks]
    assert statuses == [None] * (len(chunks) - 1) + ["ungrounded" if policy == "flag" else None]
    free.set()
    assert guard.drain(30) and [verdict.status for verdict in guard.seen] == ["ungrounded"]


def test_an_answer_in_one_chunk_does_not_wait_for_flags_verdict(seeing):
    guard = seeing("flag")
    stream = guard_model(GenericFakeChatModel(messages=iter(["Yes."])), guard, sources=[BRIDGE]).stream(QUESTION)
    assert next(stream).text == "Yes." and not guard.seen
    assert [(chunk.text, chunk.response_metadata["rag_attrib"]["text"]) for chunk in stream] == [("", "Yes.")]


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("wrapper", ["chain", "model", "agent"])
def test_shadow_does_not_wait_for_a_slow_function_of_sources(wrapper, asynchronous, seeing):
    free, guard, model = threading.Event(), seeing("shadow"), Scripted(reply=QUOTE)

    def slowly(_):
        return [BRIDGE] if free.wait(30) else []

    app, given = {
        "chain": lambda: (guard_chain(coerce_to_runnable(lambda q: model.invoke(q)), guard, sources=slowly), QUESTION),
        "model": lambda: (guard_model(model, guard, sources=slowly), QUESTION),
        "agent": lambda: (create_agent(model, middleware=[GroundingMiddleware(guard, sources=slowly)]), CHAT),
    }[wrapper]()
    assert QUOTE in dump(asyncio.run(app.ainvoke(given)) if asynchronous else app.invoke(given)) and not guard.seen
    free.set()
    assert guard.drain(30) and [verdict.status for verdict in guard.seen] == ["grounded"]


def test_the_handler_has_the_sources_read_once_and_before_the_model_writes(guard, monkeypatch):
    log, prepare = [], guard.prepare
    monkeypatch.setattr(guard, "prepare", lambda sources: log.append("read") or prepare(sources))
    lcel(Scripted(reply=QUOTE, log=log)).invoke(QUESTION, {"callbacks": [AttributionCallbackHandler(guard)]})
    assert log[0] == "read" and log.count("read") == 1 and guard.seen[0].passed


def test_the_handler_does_not_wait_under_shadow(seeing):
    free = threading.Event()
    guard = seeing("shadow", on_verdict=lambda _: free.wait(30))
    handler = AttributionCallbackHandler(guard)
    assert lcel(Scripted(reply=BAD)).invoke(QUESTION, {"callbacks": [handler]}) == BAD and not handler.verdicts
    free.set()
    assert guard.drain(30) and [verdict.status for verdict in handler.verdicts] == ["ungrounded"]
