"""The providers' own packages, against a server that checks each request as the provider would."""

import json
import re

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, ToolMessage, message_chunk_to_message
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from rag_attrib import Source
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.langchain import GroundingMiddleware, guard_chain, guard_model, with_citations
from tests.facts import BAD, BRIDGE, QUESTION, SECRET, dump
from tests.langchain import parts
from tests.langchain.parts import FEEDBACK, QUOTE, lcel, texts
from tests.providers.server import PROVIDERS, Call, Found, ProviderServer, Reply

CITED = f"{QUOTE} [1]"
THREAD = {"configurable": {"thread_id": "t"}}
SEARCH = [Call("search", {"query": "bridge"})]
THINKING = {"anthropic": {"thinking": {"type": "enabled", "budget_tokens": 1024}}}
VERSIONS = [(provider, version) for provider in PROVIDERS for version in (None, "v1")] + [("responses", "v0")]


@tool(response_format="content_and_artifact")
def search(query: str) -> tuple:
    """Search the documents."""
    return BRIDGE, parts.DOCUMENTS[1:]


def model_of(server, provider, version=None, **options):
    return server.langchain(
        provider, **THINKING.get(provider, {}), **options, **({"output_version": version} if version else {})
    )


def ask(agent, streamed, text=QUESTION):
    """All that the turn showed, and the history after it."""
    given = {"messages": [("user", text)]}
    shown = (
        list(agent.stream(given, THREAD, stream_mode=["messages", "updates"]))
        if streamed
        else agent.invoke(given, THREAD)
    )
    return shown, agent.get_state(THREAD).values["messages"]


def guarded_agent(model, guard, **options):
    return create_agent(
        model, [search], middleware=[GroundingMiddleware(guard)], checkpointer=InMemorySaver(), **options
    )


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("provider", "version"), VERSIONS)
def test_a_chat_of_three_turns_is_accepted_with_the_guard_and_without(provider, version, streamed, seeing):
    with ProviderServer(
        Reply(calls=SEARCH, thinking="I should look."),
        Reply(QUOTE, thinking="The page says so."),
        Reply(BAD, calls=SEARCH, thinking=f"I recall: {BAD}"),
        Reply(BAD, thinking=f"I will say: {BAD}"),
        Reply(QUOTE, thinking="Once more."),
        "Goodbye!",
    ) as server:
        model = model_of(server, provider, version)
        agent = guarded_agent(model, seeing())
        turns = [ask(agent, streamed, text) for text in (QUESTION, "What crashed?", "Who built it?")]
        assert [history[-1].text for _, history in turns] == [CITED, DEFAULT_REFUSAL, CITED]
        assert SECRET not in dump([turns, [saved.checkpoint for saved in agent.checkpointer.list(None)]])
        history = turns[-1][1]
        notes = [note for block in with_citations(history[-1]).content_blocks for note in block.get("annotations", [])]
        assert [(note["title"], note["cited_text"]) for note in notes] == [("Bridge", QUOTE)]
        guarded = json.dumps(server.requests[-1])
        model.bind_tools([search]).invoke([*history, HumanMessage("Thanks.")])
    assert f"{QUOTE}" in guarded and "[1]" not in guarded and DEFAULT_REFUSAL in guarded
    assert CITED in json.dumps(server.requests[-1])


@pytest.mark.parametrize("policy", ["refuse", "trim"])
@pytest.mark.parametrize(("provider", "version"), VERSIONS)
def test_streamed_chunks_add_up_to_turns_that_are_accepted(provider, version, policy, seeing):
    long = " ".join([QUOTE] * 3)
    replies = [
        Reply(long, calls=SEARCH, thinking="Look."),
        Reply(long, thinking="So."),
        Reply(BAD, thinking=BAD),
        "Bye!",
    ]
    with ProviderServer(*replies) as server:
        plain, history = model_of(server, provider, version).bind_tools([search]), [HumanMessage(QUESTION)]
        model = guard_model(plain, seeing(policy, reasoning=False), sources=[Source(BRIDGE)])
        for _ in range(3):
            first, *rest = model.stream(history)
            history.append(reply := message_chunk_to_message(first + rest))
            history += [ToolMessage(BRIDGE, tool_call_id=c["id"]) for c in reply.tool_calls] or [HumanMessage("And?")]
        plain.invoke(history)
    assert [message.text for message in history[1::2]] == [" ".join([CITED] * 3)] * 2 + [DEFAULT_REFUSAL]
    assert SECRET not in dump(history)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_cited_turn_can_go_to_any_other_provider(provider, seeing):
    with ProviderServer(QUOTE, *["Goodbye!"] * len(PROVIDERS)) as server:
        reply = guard_model(server.langchain(provider), seeing(), sources=parts.DOCUMENTS).invoke(QUESTION)
        reply.content = reply.text if provider == "responses" else reply.content  # its blocks have its own fields
        for other in PROVIDERS:
            server.langchain(other).invoke([HumanMessage(QUESTION), reply, HumanMessage("Thanks.")])
    assert all(CITED in json.dumps(request) for request in server.requests[1:])


@pytest.mark.parametrize("provider", ["anthropic", "responses", "gemini"])
def test_a_passing_answer_keeps_its_blocks_with_their_ids_and_signatures(provider, seeing):
    def blocks(wrap):
        with ProviderServer(Reply([f"{QUOTE} ", QUOTE], thinking="It says so.")) as server:
            return wrap(model_of(server, provider)).invoke(QUESTION).content

    theirs, ours = blocks(lambda model: model), blocks(lambda model: guard_model(model, seeing(), sources=[BRIDGE]))
    texts = [[block for block in content if block["type"] == "text"] for content in (theirs, ours)]
    assert texts[1] == [{**block, "text": block["text"].replace(QUOTE, CITED)} for block in texts[0]]
    sealed = [
        [(b.get("id"), b.get("signature")) for b in c if b.get("id") or b.get("signature")] for c in (theirs, ours)
    ]
    assert sealed[0] == sealed[1]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_repair_offers_no_tools_and_leaves_no_trace_in_the_next_turn(provider, streamed, seeing):
    replies = [
        Reply(calls=SEARCH, thinking="Look."),
        Reply(BAD, thinking=BAD),
        Reply(QUOTE, thinking=f"Not: {BAD}"),
        QUOTE,
    ]
    with ProviderServer(*replies) as server:
        agent = guarded_agent(model_of(server, provider), seeing("repair"))
        shown, history = ask(agent, streamed)
        ask(agent, streamed, "Again?")
    assert history[-1].text == CITED and SECRET not in dump([shown, history]) + json.dumps(server.requests[3])
    assert FEEDBACK in json.dumps(server.requests[2]) and not server.requests[2].get("tools")
    assert history[-1].usage_metadata["input_tokens"] == 22


@pytest.mark.parametrize("provider", PROVIDERS)
def test_structured_answers_are_repaired_in_their_own_type(provider, seeing):
    drafts = [Reply(data={"answer": BAD, "why": ""}), Reply(data={"answer": QUOTE, "why": ""})]
    with ProviderServer(*drafts, Reply(calls=SEARCH), *drafts, *drafts[:1] * 2, drafts[1]) as server:
        model, guard = server.langchain(provider), seeing("repair")
        chain = guard_chain(lcel(model.with_structured_output(parts.Reply), parse=False), guard, answer_key="answer")
        assert chain.invoke(QUESTION) == parts.Reply(answer=CITED)
        agent = guarded_agent(model, guard, response_format=parts.Reply)
        states = [ask(agent, streamed=False)[0] for _ in range(3)]
    assert [state["structured_response"].answer for state in states] == [CITED, DEFAULT_REFUSAL, CITED]
    assert SECRET not in dump(states)


@pytest.mark.parametrize("version", [None, "v1"])
def test_what_the_provider_found_itself_is_evidence_then_and_later(version, seeing):
    found = [Found("Bridge", "https://example.org/bridge", QUOTE)]
    with ProviderServer(Reply(QUOTE, search=found), QUOTE, Reply(BAD, search=found)) as server:
        web = {"type": "web_search_20250305", "name": "web_search"}
        model = guard_model(server.langchain("anthropic", output_version=version).bind_tools([web]), guard := seeing())
        history = [HumanMessage(QUESTION)]
        for _ in range(3):
            history += [model.invoke(history), HumanMessage("And?")]
    assert [message.text for message in history[1::2]] == [CITED, CITED, DEFAULT_REFUSAL]
    assert guard.seen[1].references[0].url.startswith("https://example.org/bridge#")


@pytest.mark.parametrize("provider", ["responses", "gemini"])
def test_a_providers_citation_of_its_own_answer_is_no_evidence(provider, seeing):
    with ProviderServer(Reply(BAD, search=[Found("Bridge", "https://example.org/bridge", QUOTE)])) as server:
        model = guard_model(server.langchain(provider), guard := seeing(), sources=[])
        assert model.invoke(QUESTION).text == DEFAULT_REFUSAL and SECRET not in " ".join(texts(guard))


@pytest.mark.parametrize("provider", PROVIDERS)
def test_flag_changes_neither_the_chunks_nor_the_requests(provider, seeing):
    def chat(middleware):
        with ProviderServer(Reply(BAD, calls=SEARCH, thinking="Look."), Reply(BAD, thinking="So."), QUOTE) as server:
            agent = create_agent(
                model_of(server, provider), [search], middleware=middleware, checkpointer=InMemorySaver()
            )
            chunks = [data[0] for mode, data in ask(agent, streamed=True)[0] if mode == "messages"]
            ask(agent, streamed=True)
        return chunks, re.sub(r"[0-9a-f-]{36}", "", json.dumps(server.requests))

    (theirs, asked), (ours, also_asked) = chat([]), chat([GroundingMiddleware(seeing("flag"))])
    assert [chunk.text for chunk in ours] == [chunk.text for chunk in theirs] and asked == also_asked
    verdicts = [chunk.response_metadata["rag_attrib"] for chunk in ours if "rag_attrib" in chunk.response_metadata]
    assert [verdict["status"] for verdict in verdicts] == ["ungrounded"]


def test_the_provider_never_goes_on_from_a_refused_response(seeing):
    with ProviderServer(QUOTE, BAD, QUOTE) as server:
        model = guard_model(server.langchain("responses", use_previous_response_id=True), seeing(), sources=[BRIDGE])
        history = [HumanMessage(QUESTION)]
        for _ in range(3):
            history += [model.invoke(history), HumanMessage("And?")]
    assert server.requests[2]["previous_response_id"] == history[1].response_metadata["id"]
