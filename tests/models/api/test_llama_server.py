import asyncio
import json

import pytest
from openai import AsyncOpenAI

from rag_attrib import Camab, Guard, SetupError
from rag_attrib.cli import main
from rag_attrib.models.api.chat import ABSENT
from rag_attrib.models.api.route import Dialect
from tests.facts import BRIDGE, GOOD, QUESTION
from tests.models.api import scenarios
from tests.models.api.replay import loopback, passed_on
from tests.models.api.servers import NAME


def test_forced_tokens_match_transformers(llama_url, reference):
    scenarios.matches_transformers(llama_url, "forced", reference)


def test_the_probe_picks_forced_tokens_and_the_guard_works_on_them(llama_url):
    scenarios.gates_and_cites(llama_url, None, "forced")


def test_prefill_works_too(llama_url):
    scenarios.gates_and_cites(llama_url, "prefill", "prefill")


def test_the_chat_only_route_works_too(llama_url):
    scenarios.gates_and_cites(llama_url, "chat", "chat")


def test_long_sources_are_scored_in_windows(llama_url):
    scenarios.never_scores_a_cut_prompt(llama_url, "forced")


def test_an_async_client_serves_sync_and_async_checks(llama_url):
    def guard():
        return Guard(Camab(NAME, client=AsyncOpenAI(base_url=llama_url, api_key="none"), budget=3))

    assert (
        guard().check(**scenarios.REQUEST).text
        == asyncio.run(guard().acheck(**scenarios.REQUEST)).text
        == f"{GOOD} [1]"
    )


def test_the_cap_on_calls_holds(llama_url):
    early = Guard(scenarios.camab(llama_url, max_calls=50)).check(**scenarios.REQUEST)
    assert early.passed and early.attribution.calls == 50 and "max_calls" in early.attribution.notes[0]
    refused = Guard(scenarios.camab(llama_url, max_calls=5)).check(**scenarios.REQUEST)
    assert refused.status == "error" and "max_calls=5" in refused.reason


def test_the_command_takes_a_server(llama_url, capsys):
    flags = ["--question", QUESTION, "--answer", GOOD, "--source", BRIDGE, "--budget", "4", "--json"]
    assert main(["check", "--base-url", llama_url, "--model", NAME, *flags]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["status"], record["attribution"]["method"]) == ("grounded", "camab")


CHAT_ONLY = {
    "top five": (lambda body: body.get("top_logprobs", 0) <= 5, Dialect(top_k=5)),
    "reasoning": (
        lambda body: body.get("max_completion_tokens", 0) >= 16 and body.get("reasoning_effort") == "none",
        Dialect("max_completion_tokens", 16, "none"),
    ),
}


@pytest.mark.parametrize(("accepts", "dialect"), CHAT_ONLY.values(), ids=CHAT_ONLY)
def test_the_probe_finds_how_to_ask_a_chat_only_gateway(llama_url, accepts, dialect):
    def gateway(path, body):
        if path != "/v1/chat/completions":
            return 403, {"message": "Missing Authentication Token"}
        if not accepts(body) or body["messages"][-1]["role"] != "user":
            return 400, {"error": {"message": "Unsupported parameter"}}
        status, reply = passed_on(llama_url, path, body)
        for step in (reply["choices"][0].get("logprobs") or {"content": []})["content"][::2]:
            del step["top_logprobs"][1:]
        return status, reply

    with loopback(gateway) as url:
        scorer = scenarios.camab(url, budget=2)
        verdict = Guard(scorer).check(**scenarios.REQUEST)
    assert (verdict.status, verdict.attribution.path, scorer.route().dialect) == ("grounded", "chat", dialect)


def test_the_probe_rejects_a_chat_api_that_gives_only_zeros_and_placeholders(llama_url):
    def flattened(path, body):
        status, reply = passed_on(llama_url, path, body | {"max_tokens": 3})
        for step in reply["choices"][0]["logprobs"]["content"]:
            for rank, entry in enumerate(step["top_logprobs"]):
                entry["logprob"] = -9999 if rank else 0
        return status, reply

    with loopback(flattened) as url, pytest.raises(SetupError, match="placeholders"):
        scenarios.camab(url, "chat").route()


def test_an_empty_reply_to_some_subset_costs_no_verdict_on_the_chat_route(llama_url):
    def silent_without_sources(path, body):
        if "Context:\nAnswer" in body["messages"][0]["content"]:
            return 200, {"choices": [{"message": {"content": ""}, "logprobs": None}]}
        return passed_on(llama_url, path, body)

    with loopback(silent_without_sources) as url:
        verdict = Guard(scenarios.camab(url, "chat", budget=2)).check(**scenarios.REQUEST)
    assert verdict.passed and {token.prior_logprob for token in verdict.attribution.claims[0].tokens} == {ABSENT}
