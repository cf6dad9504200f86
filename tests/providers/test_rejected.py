"""Each rule turns away a request that differs from an accepted one only in breaking it."""

import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.providers.server import DIALECTS, Call, Found, ProviderServer, Reply

PAGE = Found("Bridge", "https://example.org/bridge", "It opened in 1932.")
ANSWER = Reply("In 1932.", thinking="It says so.", search=[PAGE])
CALL = Reply(calls=[Call("search", {"query": "bridge"})], thinking="I should look.")
USER = {"role": "user", "content": "When?"}
GONE = object()


def post(server, provider, body):
    with closing(HTTPConnection("127.0.0.1", server.server_port)) as connection:
        connection.request("POST", DIALECTS[provider][0], json.dumps(body))
        response = connection.getresponse()
        return response.status, json.load(response)


def anthropic(ask):
    def said():
        response = ask({"model": "m", "max_tokens": 9, "messages": [USER]})
        return {"role": "assistant", "content": response["content"]}

    answer, call = said(), said()
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_2_0", "content": "1932"}]}
    return {"model": "m", "max_tokens": 9, "messages": [USER, answer, USER, call, result]}


def openai(ask):
    answer, call = (ask({"model": "m", "messages": [USER]})["choices"][0]["message"] for _ in range(2))
    del answer["annotations"]
    result = {"role": "tool", "tool_call_id": "call_2_0", "content": "1932"}
    return {"model": "m", "messages": [USER, answer, USER, call, result]}


def responses(ask):
    answer, call = (ask({"model": "m", "input": [USER]})["output"] for _ in range(2))
    result = {"type": "function_call_output", "call_id": "call_2_0", "output": "1932"}
    return {"model": "m", "input": [USER, *answer, USER, *call, result]}


def ollama(ask):
    answer, call = (ask({"model": "m", "stream": False, "messages": [USER]})["message"] for _ in range(2))
    return {"model": "m", "stream": False, "messages": [USER, answer, USER, call, {"role": "tool", "content": "1932"}]}


def gemini(ask):
    user = {"role": "user", "parts": [{"text": "When?"}]}
    answer, call = (ask({"contents": [user]})["candidates"][0]["content"] for _ in range(2))
    result = {"role": "user", "parts": [{"functionResponse": {"name": "search", "response": {"result": "1932"}}}]}
    return {"contents": [user, answer, user, call, result]}


def changed(body, path, value):
    """A copy with `value` at the dotted path. A function is given what stood there."""
    body = holder = json.loads(json.dumps(body))
    *steps, last = [int(step) if step.isdigit() else step for step in path.split(".")]
    for step in steps:
        holder = holder[step]
    if value is GONE:
        del holder[last]
    else:
        holder[last] = value(holder[last]) if callable(value) else value
    return body


UNKNOWN_DOCUMENT = {"type": "char_location", "cited_text": "x", "document_index": 0, "document_title": None}
BREAKS = {
    anthropic: [
        ("max_tokens", GONE, "max_tokens: field required"),
        ("max_tokens", "9", "expected int"),
        ("messages.1.content", [], "non-empty content"),
        ("messages.1.content.3.text", " ", "non-whitespace"),
        ("messages.1.content.3.annotations", [], "content.3.annotations: extra inputs"),
        ("messages.1.content.3.citations.0.encrypted_index", GONE, "encrypted_index: field required"),
        ("messages.1.content.3.citations.0.url", "https://example.org/other", "invalid `encrypted_index`"),
        (
            "messages.1.content.3.citations.0",
            {**UNKNOWN_DOCUMENT, "start_char_index": 0, "end_char_index": 1},
            "invalid `document_index`",
        ),
        ("messages.1.content.2", GONE, "must have its result"),
        ("messages.1.content.2.content.0.encrypted_content", "", "invalid `encrypted_content`"),
        ("messages.1.content", lambda blocks: blocks[::-1], "first block must be `thinking`"),
        ("messages.1.content", lambda blocks: blocks[:1], "final block"),
        ("messages.1.content.0.thinking", "Edited.", "invalid `signature`"),
        ("messages.1.content.0.signature", GONE, "signature: field required"),
        ("messages.3.content.0", GONE, "must start with a thinking block"),
        ("messages.4", USER, "without `tool_result`"),
        ("messages.4", GONE, "without `tool_result`"),
        ("messages.3", GONE, "unexpected `tool_use_id`"),
    ],
    openai: [
        ("messages.1.content", "", "empty content"),
        ("messages.1.content", [{"type": "text", "text": "x", "annotations": []}], "annotations: extra inputs"),
        ("messages.1.tool_calls", [], "empty array"),
        ("messages.4", USER, "must be followed by tool messages"),
        ("messages.4", GONE, "must be followed by tool messages"),
        ("messages.4.tool_call_id", "other", "must respond to"),
    ],
    responses: [
        ("input.3.content", [], "is empty"),
        ("input.3.content.0.text", "", "empty text"),
        ("input.3.content.0.text", "No.", "outside its text"),
        ("input.3.content.0.annotations.0.type", "citation", "annotations.0"),
        ("input.3.content.0.annotations.0.url", GONE, "url: field required"),
        ("input.3", {"role": "assistant", "content": [{"type": "input_text", "text": "x"}]}, "must be 'output_text'"),
        ("input.3.id", "lc_1", "not found"),
        ("input.3.id", "rs_1", "duplicate"),
        ("input.1.encrypted_content", "edited", "could not be verified"),
        ("input.2", GONE, "without its required following item"),
        ("input.6.id", GONE, "without its required following item"),
        ("input.5", GONE, "without its required 'reasoning' item"),
        ("input.7", GONE, "no tool output"),
        ("input", lambda items: items[-1:], "no tool call"),
    ],
    ollama: [
        ("messages.1.content", "", "empty assistant turn"),
        ("messages.1.content", [{"type": "text", "text": "x"}], "valid string"),
        ("messages.1.annotations", [], "Extra inputs"),
        ("messages.1.role", "ai", "invalid role"),
        ("messages.4", USER, "not answered"),
        ("messages.4", GONE, "not answered"),
        ("messages.3", GONE, "answers no call"),
    ],
    gemini: [
        ("contents.1.parts", [], "must not be empty"),
        ("contents.1.parts", [{"text": ""}], "must not be empty"),
        ("contents.1.parts.1.text", GONE, "one initialized field"),
        ("contents.1.parts.1.annotations", [], "Extra inputs"),
        ("contents.1.role", "assistant", "valid role"),
        ("contents.3.parts.1.thoughtSignature", GONE, "missing a thought_signature"),
        ("contents.3.parts.1.thoughtSignature", "AAAA", "corrupted"),
        ("contents.4", GONE, "its function response"),
        ("contents.4.parts.0.functionResponse.name", "other", "its function response"),
    ],
}


@pytest.mark.parametrize(
    ("history", "path", "value", "rule"), [(history, *case) for history, cases in BREAKS.items() for case in cases]
)
def test_a_request_that_breaks_a_rule_gets_400(history, path, value, rule):
    provider = history.__name__
    with ProviderServer(ANSWER, CALL, "Fine.", "Never sent.") as server:
        body = history(lambda body: post(server, provider, body)[1])
        assert post(server, provider, body)[0] == 200, server.rejected
        status, error = post(server, provider, changed(body, path, value))
        assert status == 400 and "error" in error and rule in server.rejected.pop()


def test_a_rejection_that_the_client_swallows_still_fails_the_test():
    with pytest.raises(AssertionError, match="no reply left"), ProviderServer() as server:
        post(server, "openai", {"model": "m", "messages": [USER]})
