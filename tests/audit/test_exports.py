"""Logs as other libraries write them. exports/make.py wrote the files, and the rest is exported here."""

import json
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_openai_messages,
    messages_to_dict,
)
from llama_index.core.base.llms.types import ChatMessage, ThinkingBlock, ToolCallBlock
from llama_index.core.base.response.schema import Response
from llama_index.core.schema import NodeWithScore, TextNode

from rag_attrib import read_request
from rag_attrib.adapters.conversation import question_with_history
from rag_attrib.audit.reading import read_rows
from rag_attrib.audit.rows import Layout
from rag_attrib.errors import InputError
from tests.audit.exports.make import FOLLOW_UP, HERE
from tests.facts import ALSO_GOOD, BRIDGE, GOOD, MARKET, QUESTION, SOURCES

FIRST = QUESTION, GOOD, [BRIDGE]
SECOND = question_with_history([QUESTION, FOLLOW_UP]), ALSO_GOOD, [f"earlier: {BRIDGE}", MARKET]
NOTHING = QUESTION, GOOD, []
DEEPEVAL = [(QUESTION, GOOD, SOURCES), NOTHING, NOTHING, FIRST, FIRST]
EXPORTS = {
    **{f"deepeval{end}": DEEPEVAL for end in (".json", ".csv", ".jsonl", "-run.json")},
    **{f"deepeval-turns{end}": [SECOND] for end in (".json", ".csv", ".jsonl", "-run.json")},
    **{f"langsmith-chain{end}": [(QUESTION, GOOD, SOURCES)] for end in (".csv", ".jsonl")},
    "langsmith-agent.csv": [SECOND],
    "langsmith-agent.jsonl": [SECOND] * 2,  # the graph's run, and its model's last
    **{f"otel-{end}": [FIRST, SECOND] for end in ("console.json", "spans.jsonl", "events.jsonl")},
}


def values(request):
    kinds = [("earlier: " * s.earlier) + ("standing: " * s.standing) + s.text for s in request.sources]
    return request.question, request.answer, kinds


def rows_of(path, **layout):
    return [row.error or values(row.request) for row in read_rows(str(path), Layout(**layout))]


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_reads_as_what_the_app_did(name):
    assert rows_of(HERE / name) == EXPORTS[name]


def test_a_deepeval_run_with_single_turns_and_conversations_loses_neither(tmp_path):
    single, turns = (json.loads((HERE / f"deepeval{kind}-run.json").read_bytes()) for kind in ("", "-turns"))
    both = single | {"conversationalTestCases": turns["conversationalTestCases"]}
    (tmp_path / "run.json").write_text(json.dumps(both))
    assert rows_of(tmp_path / "run.json") == [*DEEPEVAL, SECOND]


def test_deepevals_ground_truth_is_read_only_when_asked_for():
    assert rows_of(HERE / "deepeval-run.json", fields={"sources": "context"}) == [(QUESTION, GOOD, [GOOD])] * 5


@pytest.mark.parametrize(
    "row",
    [
        {"answer": GOOD, "retrieved_contexts": None, "context": [GOOD]},
        {"inputs": {"context": [GOOD]}, "outputs": {"answer": GOOD, "documents": None}},
    ],
)
def test_a_failed_retrieval_is_not_made_up_for_by_a_reference(row):
    assert not read_request(row).sources


def call(key, name="search", query="Karvel"):
    return AIMessage("", tool_calls=[{"name": name, "args": {"query": query}, "id": key}])


CHAT = [
    SystemMessage("Be brief."),
    HumanMessage(QUESTION),
    call("1"),
    ToolMessage(BRIDGE, tool_call_id="1"),
    AIMessage(GOOD),
    HumanMessage(
        [{"type": "text", "text": FOLLOW_UP}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]
    ),
    call("2", "think", "The arch was surely designed by a zeppelin."),
    ToolMessage("The arch was surely designed by a zeppelin.", tool_call_id="2"),
    call("3"),
    ToolMessage(MARKET, tool_call_id="3"),
    AIMessage([{"type": "text", "text": ALSO_GOOD}]),
]


def anthropics(chat):
    from langchain_anthropic import ChatAnthropic

    model = ChatAnthropic(model="claude-sonnet-4-5", api_key="none", base_url="http://127.0.0.1:1")
    request = model._get_request_payload([*chat, HumanMessage("Thanks.")])
    return [("system", request["system"]), *request["messages"][:-1]]


def responses(chat):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(api_key="none", base_url="http://127.0.0.1:1", use_responses_api=True)
    return model._get_request_payload(chat)["input"]


def llamaindexs(chat):
    for said in convert_to_openai_messages(chat, text_format="block"):
        texts = [block["text"] for block in said["content"] if block["type"] == "text"]
        extra = {key: said[key] for key in said.keys() & {"tool_call_id"}}
        message = ChatMessage(role=said["role"], content="".join(texts), additional_kwargs=extra)
        for one in said.get("tool_calls", ()):
            name, arguments = one["function"]["name"], one["function"]["arguments"]
            message.blocks += [ToolCallBlock(tool_call_id=one["id"], tool_name=name, tool_kwargs=arguments)]
        message.blocks += [ThinkingBlock(content="Hm.")]
        yield message


FORMS = {
    "dumpd": dumpd,
    "messages_to_dict": messages_to_dict,
    "model_dump": lambda chat: [message.model_dump() for message in chat],
    "repr": repr,
    "openai": convert_to_openai_messages,
    "openai responses": responses,
    "anthropic": anthropics,
    "llamaindex": lambda chat: [message.model_dump(mode="json") for message in llamaindexs(chat)],
    "llamaindex repr": lambda chat: repr(list(llamaindexs(chat))),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_agents_run_is_read_as_the_adapters_read_it(form, tmp_path):
    row, expected = {"id": 1, "messages": FORMS[form](CHAT)}, (*SECOND[:2], [*SECOND[2], "standing: Be brief."])
    (tmp_path / "log.jsonl").write_text(json.dumps(row))
    pd.DataFrame([row]).to_csv(tmp_path / "log.csv")
    assert rows_of(tmp_path / "log.jsonl") == rows_of(tmp_path / "log.csv") == [expected]


def test_a_short_result_stands_under_its_call_and_a_failure_is_no_source():
    results = [ToolMessage("391", tool_call_id="1"), ToolMessage("It broke.", tool_call_id="2", status="error")]
    chat = [HumanMessage(QUESTION), call("1", "multiply", "17 23"), *results, AIMessage(GOOD)]
    (source,) = read_request({"outputs": {"messages": dumpd(chat)}}).sources
    assert (source.text, source.header) == ("391", "multiply(query=17 23) returned")


AWKWARD = "It's \"open\" from 8.\nSet name='x' id=(1 <a b>."
REPLY = AIMessage(AWKWARD, response_metadata={"finish_reason": Path("stop"), "a b=": [1]})


@pytest.mark.parametrize(
    "answer",
    [
        str(REPLY),
        repr(REPLY),
        dumpd(REPLY),
        json.dumps(dumpd(REPLY)),
        str(AIMessage([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": AWKWARD}])),
        [{"type": "text", "text": AWKWARD[:9]}, {"type": "text", "text": AWKWARD[9:]}],
        str([{"type": "text", "text": AWKWARD}]),
        [("human", QUESTION), ("ai", AWKWARD)],
        {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": AWKWARD}]},
        repr(ChatMessage(role="assistant", content=AWKWARD)),
        repr(Response(AWKWARD, [NodeWithScore(node=TextNode(text=BRIDGE))])),
    ],
    ids=lambda answer: str(answer)[:30],
)
@pytest.mark.parametrize("column", ["answer", "output", "outputs.output"])
def test_an_answer_that_was_saved_as_a_message_is_its_text(answer, column):
    request = read_request({"input": str(HumanMessage(QUESTION)), column: answer, "sources": [BRIDGE]})
    assert values(request) == (QUESTION, AWKWARD, [BRIDGE])


@pytest.mark.parametrize(
    "answer",
    [
        '{"content": "A.", "page": 2}',
        '{"role": "user", "name": "Ilse"}',
        '[{"text": "A.", "page": 2}]',
        'content="width=device-width"',
        "Guard(a=1)",
    ],
)
def test_an_answer_that_only_looks_like_a_message_stays_whole(answer):
    assert read_request({"answer": answer, "sources": []}).answer == answer


@pytest.mark.parametrize("printed", [str(REPLY), repr(REPLY), repr([REPLY])])
def test_a_printed_message_that_was_cut_off_is_a_bad_row(printed):
    with pytest.raises(InputError, match="starts like a printed message"):
        read_request({"answer": printed[:70], "sources": []})


@pytest.mark.parametrize("end", [2, 3, 4, 6])
def test_a_run_that_stopped_before_its_answer_is_an_empty_one(end):
    assert read_request({"messages": dumpd(CHAT[:end])}).answer == ""


def test_spans_without_their_messages_say_what_to_do(tmp_path):
    (tmp_path / "log").write_text((HERE / "otel-spans.jsonl").read_text().replace(".messages", ".other"))
    with pytest.raises(InputError, match="capture the messages' content"):
        rows_of(tmp_path / "log")
    fields = {"answer": "gen_ai.tool.name", "sources": "gen_ai.operation.name"}
    assert rows_of(tmp_path / "log", fields=fields) == [("", "lookup", ["execute_tool"])]


KEYS = (
    "role type content parts text id kwargs data message tool_calls function args artifact page_content metadata name"
)
WORDS = "user ai tool system text tool_call tool_result document content='a' [{}]"
junk = st.recursive(
    st.sampled_from([None, 1, *WORDS.split()]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=200)
@given(st.integers(0, len(CHAT) - 1), st.sampled_from(KEYS.split()), junk, st.booleans())
def test_a_damaged_chat_is_read_or_is_a_bad_row(at, key, value, printed):
    chat = FORMS["model_dump"](CHAT)
    chat[at][key] = value
    with suppress(InputError):
        request = read_request({"input": value, "output": {"messages": str(chat) if printed else chat}})
        assert all(isinstance(text, str) for text in (*request[:2], *(source.text for source in request.sources)))
