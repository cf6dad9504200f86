"""Replies recorded from a real vLLM and a real Ollama, as they came and with faults put in."""

import asyncio
import itertools
import logging
import subprocess
import sys
import threading
import time
import traceback

import pytest
from openai import AsyncAzureOpenAI, AsyncOpenAI, AzureOpenAI, DefaultAsyncHttpxClient

from rag_attrib import Camab, Guard, SetupError
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.models.logprobs import BadReplyError, align
from tests.guard.doubts import Doubting
from tests.models.api import scenarios
from tests.models.api.replay import KEY, client, loopback, played
from tests.models.api.scenarios import REQUEST, camab
from tests.models.api.servers import NAME


def guard_on(scorer):
    return Guard(scorer, verifier=Doubting())


@pytest.mark.parametrize("server", ["vllm", "ollama"])
def test_recorded_runs(server, reference):
    with loopback(played(server)) as url:
        getattr(scenarios, server)(url, reference)


def altered(change, after=0):
    """vLLM, with `change(status, reply)` applied from request number `after` on. The probe is request 0."""
    play, count = played("vllm"), itertools.count()
    return loopback(lambda path, body: change(*play(path, body)) if next(count) >= after else play(path, body))


def editing(edit):
    def change(status, reply):
        edit(reply["choices"][0]["logprobs"])
        return status, reply

    return change


FAULTS = {
    "null": editing(lambda logprobs: logprobs["token_logprobs"].__setitem__(-3, None)),
    "sentinel": editing(lambda logprobs: logprobs["token_logprobs"].__setitem__(-3, -9999)),
    "other tokens": editing(lambda logprobs: logprobs["tokens"].__setitem__(-3, "x")),
    "no log-probs": lambda status, reply: (status, {"choices": [{"text": "hello"}]}),
    "429": lambda *_: (429, {"error": {"message": f"slow down, {KEY}"}}),
    "500": lambda *_: (500, {"error": {"message": f"it broke on {REQUEST['answer']}"}}),
    "dies": lambda *_: None,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_midway_fails_closed_and_logs_no_secret(fault, caplog):
    with altered(FAULTS[fault], after=4) as url, caplog.at_level(logging.DEBUG, "rag_attrib"):
        verdict = guard_on(camab(url, "echo")).check(**REQUEST)
    assert (verdict.status, verdict.passed, verdict.text) == ("error", False, DEFAULT_REFUSAL)
    assert verdict.reason in caplog.text
    assert KEY not in caplog.text and "Karvel" not in caplog.text


def test_the_clients_own_retries_apply():
    turns = itertools.cycle([True, False])
    with altered(lambda *answer: (429, {}) if next(turns) else answer) as url:
        assert guard_on(Camab(NAME, client=client(url, max_retries=1), budget=8, concurrency=1)).check(**REQUEST).passed


def test_a_route_of_many_calls_finishes_one_subset_before_the_next():
    play, prompts = played("ollama"), []

    def watched(path, body):
        prompts.append(body.get("messages", [{}])[0].get("content"))
        return play(path, body)

    with loopback(watched) as url:
        scorer = camab(url, concurrency=None)
        scorer.route()
        prompts.clear()
        attribution = scorer.attribute(**REQUEST)
    assert attribution.calls > len(set(prompts)) == len(list(itertools.groupby(prompts)))


def test_a_route_of_one_call_sends_several_subsets_at_a_time():
    play, count, together = played("vllm"), itertools.count(), threading.Barrier(4, timeout=30)

    def held(path, body):
        if 3 <= next(count) < 7:  # after the probe, and the queries with no sources and with all
            together.wait()
        return play(path, body)

    with loopback(held) as url:
        assert guard_on(camab(url, concurrency=None)).check(**REQUEST).passed


def test_a_time_out_fails_closed():
    with loopback(lambda *_: time.sleep(0.3)) as url:
        assert "timed out" in guard_on(Camab(NAME, client=client(url, timeout=0.05))).check(**REQUEST).reason


@pytest.mark.parametrize("by", [1, -1])
def test_the_probe_catches_shifted_values(by):
    def shift(logprobs):
        values = logprobs["token_logprobs"]
        logprobs["token_logprobs"] = values[by:] + values[:by]

    with altered(editing(shift)) as url, pytest.raises(SetupError, match="shifted"):
        guard_on(camab(url, "echo")).check(**REQUEST)


def test_a_server_without_log_probs_points_to_the_local_scorer():
    ignoring = {"choices": [{"text": "Hi", "message": {"role": "assistant", "content": "Hi"}}]}
    with (
        loopback(lambda *_: (200, ignoring)) as url,
        pytest.raises(SetupError, match=r"no usable log-probs(.|\n)*Guard\(\)"),
    ):
        guard_on(camab(url)).check(**REQUEST)


@pytest.mark.parametrize("route", [None, "prefill", "chat"])
def test_a_server_that_lists_no_alternatives_points_to_the_local_scorer(route):
    bare = {"choices": [{"message": {"content": "Hi"}, "logprobs": {"content": [{"token": "Hi", "logprob": -1.0}]}}]}
    with loopback(lambda *_: (200, bare)) as url, pytest.raises(SetupError, match="no usable log-probs"):
        guard_on(camab(url, route)).check(**REQUEST)


def test_a_wrong_key_is_a_set_up_error_that_does_not_print_it():
    with (
        loopback(lambda *_: (401, {"error": {"message": f"Incorrect key {KEY}"}})) as url,
        pytest.raises(SetupError) as caught,
    ):
        guard_on(camab(url)).check(**REQUEST)
    assert "401" in str(caught.value) and KEY not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("kind", [AzureOpenAI, AsyncAzureOpenAI])
def test_an_azure_client_reaches_its_deployment(kind):
    play, paths = played("vllm"), set()

    def azure(path, body):
        paths.add(path)
        return play("/v1/chat/completions", body)

    with loopback(azure) as url:
        own = kind(base_url=url.replace("/v1", "/openai"), api_key=KEY, api_version="2024-10-21")
        assert guard_on(Camab(NAME, client=own, budget=8)).check(**REQUEST).passed
    assert paths == {f"/openai/deployments/{NAME}/chat/completions?api-version=2024-10-21"}


def test_an_async_client_serves_checks_from_any_loop_or_thread():
    with loopback(played("vllm")) as url:
        guard = guard_on(Camab(NAME, client=AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0), budget=8))

        async def app():
            awaited, on_a_thread = await guard.acheck(**REQUEST), await asyncio.to_thread(guard.check, **REQUEST)
            return [awaited, on_a_thread, guard.check(**REQUEST), await guard.acheck(**REQUEST)]

        verdicts = [guard.check(**REQUEST), *asyncio.run(app()), *asyncio.run(app())]
    assert [verdict.status for verdict in verdicts] == ["grounded"] * 9


def test_a_sync_check_leaves_the_apps_own_http_client_fit_for_its_loop():
    sent = []

    async def note(request):
        sent.append(request)

    with loopback(played("vllm")) as url:
        http = DefaultAsyncHttpxClient(event_hooks={"request": [note]})
        own = AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0, http_client=http)
        guard = guard_on(Camab(NAME, client=own, budget=8))
        verdicts = guard.check(**REQUEST), asyncio.run(guard.acheck(**REQUEST))
    assert [verdict.status for verdict in verdicts] == ["grounded"] * 2
    assert len(sent) == 1 + 8 + 8


def test_the_jsd_gate_loads_no_local_model():
    with loopback(played("vllm")) as url:
        program = (
            "import sys, openai, rag_attrib as r;"
            f"client = openai.OpenAI(base_url={url!r}, api_key='none');"
            f"assert r.Guard(r.Camab({NAME!r}, client=client, budget=8), gate='jsd').check(**{REQUEST!r}).passed;"
            "assert 'torch' not in sys.modules"
        )
        assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_tokens_that_hold_part_of_a_character_are_aligned():
    assert align(["\n", "\ufffd", "\ufffd", " ok"], "图 ok") == [(0, 1), (0, 1), (1, 4)]
    assert align(["\n", "a", "", "", "图"], "a图") == [(0, 1), (1, 2), (1, 2), (1, 2)]
    assert align([":", " Paris"], "Paris") == [(0, 5)]
    with pytest.raises(BadReplyError):
        align(["\n", "Par"], "Paris")
