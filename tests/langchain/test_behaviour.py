import asyncio
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context

import pytest
from langchain.agents import create_agent
from langchain_classic.callbacks import AsyncIteratorCallbackHandler
from langchain_classic.retrievers import ContextualCompressionRetriever
from langchain_classic.retrievers.document_compressors import LLMChainExtractor
from langchain_core.callbacks import UsageMetadataCallbackHandler, dispatch_custom_event, get_usage_metadata_callback
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.documents import Document
from langchain_core.messages import trim_messages
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableParallel
from langchain_core.tools import create_retriever_tool, tool
from langchain_core.tracers.context import register_configure_hook
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from rag_attrib import SetupError, UngroundedError
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.langchain import AttributionCallbackHandler, GroundingMiddleware, guard_chain, guard_model
from tests.facts import ALSO_GOOD, BAD, BRIDGE, GOOD, MARKET, QUESTION, SECRET, dump, numbered
from tests.langchain.parts import Reply, Scripted, Socket, joined, lcel, retriever
from tests.langchain.test_leaks import CHAT, collect, conversational, through_object, with_history

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")
COUNTING = ContextVar("counting", default=None)
register_configure_hook(COUNTING, inheritable=True)


@tool
def search(query: str) -> str:
    """Search the documents."""
    return BRIDGE


def last_text(state):
    return state["messages"][-1].text


def test_messages_carry_standard_citations_and_the_verdict(refusing):
    message = guard_chain(lcel(Scripted(reply=GOOD), parse=False), refusing).invoke(QUESTION)
    (block,) = message.content_blocks
    first = block["annotations"][0]
    assert (first["type"], first["title"], first["url"][:27]) == ("citation", "Bridge", "https://example.org/bridge#")
    assert message.text[first["start_index"] : first["end_index"]] == GOOD
    assert "1932" in first["cited_text"] and first["extras"]["page"] == "3"
    assert json.loads(json.dumps(message.response_metadata))["rag_attrib"]["status"] == "grounded"
    plain = guard_chain(lcel(Scripted(reply=GOOD), parse=False), refusing, annotations=False).invoke(QUESTION)
    assert plain.content == f"{GOOD} [1]"


def test_usage_is_counted_once_and_tracers_see_the_real_run(refusing):
    tracer, chain = RunCollectorCallbackHandler(), guard_chain(lcel(Scripted(reply=BAD), parse=False), refusing)
    with get_usage_metadata_callback() as usage:
        message = chain.invoke(QUESTION, {"callbacks": [tracer]})
        asyncio.run(collect(chain.astream_events(QUESTION)))
    assert usage.usage_metadata["scripted"]["total_tokens"] == 20
    assert message.usage_metadata["total_tokens"] == 10
    (root,) = tracer.traced_runs
    assert SECRET in dump(root.child_runs) and SECRET not in dump(root.outputs)


def test_event_streams_get_the_sources_and_the_checked_text_as_a_model(refusing):
    events = asyncio.run(collect(guard_chain(lcel(Scripted(reply=GOOD)), refusing).astream_events(QUESTION)))
    assert "".join(e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream") == f"{GOOD} [1]"
    assert [len(e["data"]["output"]) for e in events if e["event"] == "on_retriever_end"] == [2]


def test_an_agents_message_stream_has_the_answer_once(refusing):
    agent = create_agent(Scripted(reply=GOOD), [search], middleware=[GroundingMiddleware(refusing)])
    chunks = [m for m, meta in agent.stream(CHAT, stream_mode="messages") if meta["langgraph_node"] == "model"]
    assert "".join(chunk.text for chunk in chunks) == f"{GOOD} [1]"


@pytest.mark.parametrize("parse", [True, False])
def test_trim_releases_each_sentence_before_the_model_is_done(guards, parse, monkeypatch):
    log, trimming = [], guards["trim"]
    monkeypatch.setattr(trimming, "reasoning", False)
    chain = guard_chain(lcel(Scripted(reply=f"{GOOD} {ALSO_GOOD} {BAD}", log=log), parse=parse), trimming)
    pieces = [(piece if parse else piece.text, " 1957." in log) for piece in chain.stream(QUESTION)]
    assert pieces[0] == (f"{GOOD} [1]", False)
    assert "".join(text for text, _ in pieces).split("\n")[0] == f"{GOOD} [1] {ALSO_GOOD} [1]"
    assert SECRET not in dump(pieces)


class Lockers(BaseRetriever):
    def _get_relevant_documents(self, query, **_):
        return [Document(numbered(int(re.search(r"\d+", query)[0]) - 100)[0])]


def first_line(messages):
    return messages[0].text.split("\n")[0]


@pytest.mark.parametrize("how", ["threads", "tasks"])
def test_fifty_requests_at_once_each_get_their_own_citations(guard, how):
    chain = guard_chain(lcel(Scripted(reply=first_line), Lockers()), guard).with_verdict()
    facts, questions = zip(*map(numbered, range(50)), strict=True)
    if how == "threads":
        with ThreadPoolExecutor(50) as pool:
            results = list(pool.map(chain.invoke, questions))
    else:
        results = asyncio.run(chain.abatch(list(questions)))
    assert [[c.quote for c in r["verdict"].claims[0].citations] for r in results] == [[fact] for fact in facts]


def test_scoring_runs_off_the_event_loop(refusing, monkeypatch):
    threads = []
    monkeypatch.setattr(refusing, "on_verdict", lambda _: threads.append(threading.current_thread()))
    asyncio.run(guard_chain(lcel(Scripted(reply=GOOD)), refusing).ainvoke(QUESTION))
    asyncio.run(lcel(Scripted(reply=GOOD)).ainvoke(QUESTION, {"callbacks": [AttributionCallbackHandler(refusing)]}))
    assert len(threads) == 2 and threading.main_thread() not in threads


def test_a_follow_up_is_scored_with_its_history_and_the_llm_sees_no_markers(refusing, monkeypatch):
    verdicts, log, history = [], [], InMemoryChatMessageHistory()
    original = with_history(conversational(Scripted(reply=GOOD, log=log)), history)
    monkeypatch.setattr(refusing, "on_verdict", verdicts.append)
    chain, config = guard_chain(original, refusing), {"configurable": {"session_id": "s"}}
    chain.invoke({"input": QUESTION}, config)
    chain.invoke({"input": "Say it again?"}, config)
    assert verdicts[1].question == f"{QUESTION}\nSay it again?"
    assert [m.text for m in history.messages[1::2]] == [f"{GOOD} [1]"] * 2
    assert [m.text for m in [entry for entry in log if isinstance(entry, list)][-1] if m.type == "ai"] == [GOOD]
    assert original.invoke({"input": QUESTION}, config)["answer"] == GOOD == history.messages[-1].text


def test_a_compressors_text_is_no_evidence(refusing):
    compressing = ContextualCompressionRetriever(
        base_compressor=LLMChainExtractor.from_llm(Scripted(reply=BAD)), base_retriever=retriever()
    )
    assert guard_chain(lcel(Scripted(reply=BAD), compressing), refusing).invoke(QUESTION) == DEFAULT_REFUSAL
    assert guard_chain(lcel(Scripted(reply=GOOD), compressing), refusing).invoke(QUESTION) == f"{GOOD} [1]"


def test_a_chunk_filtered_out_of_the_prompt_is_no_evidence(refusing):
    filtered = retriever() | (lambda documents: [d for d in documents if "1932" not in d.page_content])
    assert guard_chain(lcel(Scripted(reply=GOOD), filtered), refusing).invoke(QUESTION) == DEFAULT_REFUSAL


@pytest.mark.parametrize(("reply", "shown"), [(BAD, DEFAULT_REFUSAL), (GOOD, f"{GOOD} [1]")])
def test_a_tool_that_a_model_answers_is_judged_by_its_documents(refusing, reply, shown):
    @tool
    def ask(query: str) -> str:
        """Ask the archive."""
        return lcel(Scripted(reply=reply)).invoke(query)

    agent = create_agent(Scripted(reply=reply), [ask], middleware=[GroundingMiddleware(refusing)])
    assert last_text(agent.invoke(CHAT)) == last_text(asyncio.run(agent.ainvoke(CHAT))) == shown
    handler = AttributionCallbackHandler(refusing)
    create_agent(Scripted(reply=reply), [ask]).invoke(CHAT, {"callbacks": [handler]})
    assert [verdict.text for verdict in handler.verdicts] == [shown]


def test_a_tool_without_a_model_keeps_its_events(refusing):
    @tool
    def look(query: str) -> str:
        """Search the documents."""
        dispatch_custom_event("progress", "searching")
        return joined(retriever().invoke(query))

    def events(middleware):
        stream = create_agent(Scripted(reply=GOOD), [look], middleware=middleware).astream_events(CHAT)
        return [e["event"] for e in asyncio.run(collect(stream)) if not e["event"].startswith("on_cha")]

    expected = ["on_tool_start", "on_custom_event", "on_retriever_start", "on_retriever_end", "on_tool_end"]
    assert events([GroundingMiddleware(refusing)]) == events([]) == expected


@pytest.mark.parametrize("reply", ["no", "when the Karvel Bridge was opened to traffic"])
def test_a_model_that_only_helps_a_tool_search_leaves_its_result_as_evidence(refusing, reply):
    @tool
    def look(query: str) -> str:
        """Search the documents."""
        return f"{BRIDGE} {MARKET} No more notes." if Scripted(reply=reply).invoke(query).text else ""

    messages = create_agent(Scripted(reply=GOOD), [look], middleware=[GroundingMiddleware(refusing)]).invoke(CHAT)
    assert messages["messages"][-2].text.startswith(BRIDGE) and last_text(messages) == f"{GOOD} [1]"


def test_a_tool_may_pause_for_approval_after_its_model_wrote(refusing):
    @tool
    def ask(query: str) -> str:
        """Ask the archive."""
        reply = lcel(Scripted(reply=GOOD)).invoke(query)
        return reply if interrupt("Go on?") else ""

    middleware, config = [GroundingMiddleware(refusing)], {"configurable": {"thread_id": "t"}}
    agent = create_agent(Scripted(reply=GOOD), [ask], middleware=middleware, checkpointer=InMemorySaver())
    assert agent.invoke(CHAT, config)["__interrupt__"][0].value == "Go on?"
    assert [m.text for m in agent.invoke(Command(resume=True), config)["messages"][-2:]] == [GOOD, f"{GOOD} [1]"]


def test_guarded_code_may_read_its_own_event_stream(refusing):
    async def answer(question):
        events = await collect(lcel(Scripted(reply=GOOD)).astream_events(question))
        return "".join(e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream")

    events = asyncio.run(collect(guard_chain(answer, refusing).astream_events(QUESTION)))
    assert events[-1]["data"]["output"] == f"{GOOD} [1]"


def test_guarded_code_may_count_its_own_tokens(refusing):
    class Counter(UsageMetadataCallbackHandler):
        def on_llm_new_token(self, token, **_):
            """Does nothing, as in `get_openai_callback`."""

    def answer(question):
        COUNTING.set(counter := Counter())
        text = lcel(Scripted(reply=GOOD)).invoke(question)
        assert counter.usage_metadata["scripted"]["total_tokens"] == 10
        return text

    assert guard_chain(answer, refusing).invoke(QUESTION) == f"{GOOD} [1]"


def test_a_token_handler_that_a_context_manager_added_gets_checked_text(refusing):
    def ask():
        COUNTING.set(socket)
        guard_chain(lcel(Scripted(reply=BAD)), refusing).invoke(QUESTION)

    socket = Socket()
    copy_context().run(ask)
    assert "".join(socket.tokens) == DEFAULT_REFUSAL


@pytest.mark.parametrize("hide", [lambda chain: chain, through_object])
def test_a_handler_that_stops_at_the_models_end_gets_the_answer_first(hide, refusing):
    async def ask():
        handler, chain = AsyncIteratorCallbackHandler(), guard_chain(hide(lcel(Scripted(reply=GOOD))), refusing)
        ends = []
        ended = handler.on_llm_end

        async def on_llm_end(response, **run):
            ends.append((handler.queue.qsize(), response.generations[0][0].message))
            await ended(response, **run)

        handler.on_llm_end = on_llm_end
        await chain.ainvoke(QUESTION, {"callbacks": [handler]})
        return ends

    ((waiting, message),) = asyncio.run(ask())
    assert (waiting, message.text, message.usage_metadata["total_tokens"]) == (1, f"{GOOD} [1]", 10)


def test_a_guard_within_a_guard_is_checked_again_only_against_other_sources(guard):
    socket = Socket()
    inner = guard_chain(lcel(Scripted(reply=GOOD)), guard)
    assert guard_chain(inner, guard).invoke(QUESTION) == f"{GOOD} [1]" and len(guard.seen) == 1
    assert guard_chain(inner, guard, sources=[MARKET]).invoke(QUESTION, {"callbacks": [socket]}) == DEFAULT_REFUSAL
    assert "".join(socket.tokens) == DEFAULT_REFUSAL


def test_an_unguarded_call_beside_a_guarded_one_is_left_alone(refusing):
    socket, history = Socket(), InMemoryChatMessageHistory()
    plain = with_history(conversational(Scripted(reply=BAD, callbacks=[socket])), history)
    both = RunnableParallel(guarded=guard_chain(conversational(Scripted(reply=BAD)), refusing), plain=plain)
    result = both.invoke({"input": QUESTION, "chat_history": []}, {"configurable": {"session_id": "s"}})
    assert result["guarded"]["answer"] == DEFAULT_REFUSAL
    assert result["plain"]["answer"] == history.messages[-1].text == "".join(socket.tokens) == BAD


def test_earlier_turns_tools_are_evidence_after_a_checkpoint(refusing):
    found = create_retriever_tool(retriever(), "search", "Search.", response_format="content_and_artifact")
    agent = create_agent(
        Scripted(reply=GOOD), [found], middleware=[GroundingMiddleware(refusing)], checkpointer=InMemorySaver()
    )
    config = {"configurable": {"thread_id": "t"}}
    agent.invoke(CHAT, config)
    message = agent.invoke({"messages": [("user", "Say it again?")]}, config)["messages"][-1]
    assert message.response_metadata["rag_attrib"]["references"][0]["title"] == "Bridge"


def test_only_the_named_tools_are_evidence(refusing):
    for names, shown in ((["search"], f"{GOOD} [1]"), (["other"], DEFAULT_REFUSAL)):
        agent = create_agent(Scripted(reply=GOOD), [search], middleware=[GroundingMiddleware(refusing, tools=names)])
        assert last_text(agent.invoke(CHAT)) == shown


def test_shapes_that_cannot_be_gated_are_rejected(refusing):
    two_fields = lcel(Scripted(reply=json.dumps({"answer": GOOD, "why": BAD}))) | JsonOutputParser()
    for attempt, message in (
        (lambda: guard_chain(two_fields, refusing).invoke(QUESTION), "answer_key"),
        (
            lambda: guard_chain(lcel(Scripted(reply=BAD)) | (lambda text: Reply(answer=text)), refusing).invoke(
                QUESTION
            ),
            "answer_key",
        ),
        (lambda: guard_chain(create_agent(Scripted(reply=BAD), [search]), refusing), "GroundingMiddleware"),
        (lambda: guard_model(Scripted(reply=BAD), refusing).with_structured_output(Reply, include_raw=True), "raw"),
    ):
        with pytest.raises(SetupError, match=message) as caught:
            attempt()
        assert SECRET not in str(caught.value)


def test_a_guarded_model_counts_tokens_and_keeps_its_verdict_with_tools(refusing):
    model = guard_model(Scripted(reply=GOOD, custom_get_token_ids=str.split), refusing, sources=[BRIDGE])
    assert [m.text for m in trim_messages([BRIDGE, "Hi"], max_tokens=3, token_counter=model)] == ["Hi"]
    assert model.with_verdict().bind_tools([]).invoke(QUESTION)["verdict"].passed


def test_a_named_field_of_a_model_is_gated(refusing):
    chain = lcel(Scripted(reply=GOOD)) | (lambda text: Reply(answer=text))
    assert guard_chain(chain, refusing, answer_key="answer").invoke(QUESTION) == Reply(answer=f"{GOOD} [1]")


def test_raising_holds_no_draft_and_saves_nothing(guards):
    history = InMemoryChatMessageHistory()
    chain = guard_chain(with_history(conversational(Scripted(reply=BAD)), history), guards["raise"])
    with pytest.raises(UngroundedError) as caught:
        chain.invoke({"input": QUESTION}, {"configurable": {"session_id": "s"}})
    assert SECRET not in dump(caught.value) and not history.messages


def test_the_handler_observes_chains_and_agents_without_changing_them(refusing):
    seen = []
    handler = AttributionCallbackHandler(refusing, on_verdict=seen.append)
    config, chain = {"callbacks": [handler]}, lcel(Scripted(reply=BAD))
    assert chain.invoke(QUESTION, config) == "".join(chain.stream(QUESTION, config)) == BAD
    asyncio.run(
        conversational(Scripted(reply=GOOD)).ainvoke({"input": QUESTION, "chat_history": [("user", "Hi")]}, config)
    )
    create_agent(Scripted(reply=GOOD), [search]).invoke(CHAT, config)
    assert [(v.status, v.answer) for v in seen] == [("ungrounded", BAD)] * 2 + [("grounded", GOOD)] * 2
    assert all(QUESTION in verdict.question for verdict in seen) and not handler._trees


def test_the_handler_keeps_apart_a_batch_under_one_parent(refusing):
    handler, chain = AttributionCallbackHandler(refusing), lcel(Scripted(reply=first_line), Lockers())
    chain.map().invoke([numbered(n)[1] for n in range(6)], {"callbacks": [handler]})
    assert sorted((v.answer, *(s.text for s in v.sources)) for v in handler.verdicts) == [
        (numbered(n)[0],) * 2 for n in range(6)
    ]
