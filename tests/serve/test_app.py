"""The HTTP side, as an app in another language sees it."""

import asyncio
import json
import logging
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import jsonschema
import pytest

from rag_attrib import Guard, LlmJudge, SetupError
from rag_attrib.core.limits import MAX_ANSWER_CHARACTERS, MAX_SOURCES
from rag_attrib.serve import admission, create_app
from tests.facts import BAD, BRIDGE, GOOD, MARKET, QUESTION, SECRET, SOURCES
from tests.guard.doubts import PASSES, doubting, served_judge
from tests.models.api.replay import client
from tests.scripted import OverlapGuard, OverlapScorer
from tests.serve.servers import PATIENCE, HeldGuard, get, in_thread, metric, post, running, wait_until

ROW = {"question": QUESTION, "answer": f"{GOOD} {BAD}", "sources": SOURCES}
JSON = {"content-type": "application/json"}


def check(url, headers=(), **fields):
    return post(f"{url}/v1/check", content=json.dumps({**ROW, **fields}), headers={**JSON, **dict(headers)})


def begin(url, *headers):
    """A connection on which the head of a request has been sent."""
    connection = socket.create_connection(("127.0.0.1", httpx.URL(url).port), PATIENCE)
    lines = ["POST /v1/check HTTP/1.1", "Host: 127.0.0.1", "Content-Type: application/json", *headers, "", ""]
    connection.sendall("\r\n".join(lines).encode())
    return connection


@pytest.mark.parametrize("policy", ["refuse", "trim", "mark", "flag"])
def test_the_reply_is_the_guards_verdict_and_fits_the_schema(guard_server, policy):
    sources = [MARKET + "\ud800", {"text": BRIDGE, "title": "Bridge", "url": "https://a.example/b", "page": 3, "id": 7}]
    reply = check(guard_server, sources=sources, on_ungrounded=policy).json()
    assert reply == OverlapGuard(policy).check(**{**ROW, "sources": sources}).to_dict()
    api = get(f"{guard_server}/openapi.json").json()
    route = api["paths"]["/v1/check"]["post"]
    for value, part in ((reply, route["responses"]["200"]), ({**ROW, "sources": sources}, route["requestBody"])):
        schema = {**part["content"]["application/json"]["schema"], "components": api["components"]}
        jsonschema.validate(value, schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({**value, "answer": 1}, schema)


def test_a_langchain_js_document_is_a_source(guard_server):
    metadata = {"title": "Bridge", "loc": {"pageNumber": 3}}
    reply = check(guard_server, answer=GOOD, sources=[{"pageContent": BRIDGE, "metadata": metadata}]).json()
    assert (reply["text"], *map(reply["references"][0].get, ("title", "page"))) == (f"{GOOD} [1]", "Bridge", "3")


def test_a_url_with_a_path_too_many_says_so(guard_server):
    with pytest.raises(SetupError, match="without /v1"):
        Guard(server=f"{guard_server}/v1").check(answer=GOOD, sources=[BRIDGE])


def test_a_wrong_setup_of_the_servers_is_logged(caplog):
    class Broken(OverlapGuard):
        def assess(self, request):
            if request.draft == GOOD:
                raise SetupError("The key was revoked.")
            return super().assess(request)

    with in_thread(Broken()) as url:
        assert check(url, answer=GOOD).status_code == 500 and "The key was revoked." in caplog.text


def test_the_servers_own_policy_facts_and_judge_hold():
    with served_judge() as (judge, _):
        guard = doubting(LlmJudge("judge", client=client(judge)), "flag", facts=[BRIDGE])
        with in_thread(guard) as url:
            reply = check(url, answer=PASSES, sources=[]).json()
            assert (reply["text"], reply["status"], reply["judge_status"]) == (PASSES, "ungrounded", "ruled")
            assert (metric(url, 'verdicts_total{status="ungrounded"}'), metric(url, "judge_tokens_total")) == (1, 18)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"answer": [SECRET]}, "answer"),
        ({"sources": SECRET}, "sources"),
        ({"sources": [BRIDGE, {"title": SECRET}]}, "sources.1.object.text"),
        ({"on_ungrounded": SECRET}, "on_ungrounded"),
        *(({name: f"/{SECRET}"}, name) for name in ("model", "calibration", "verifier", "server", "judge")),
    ],
)
def test_a_malformed_body_gets_422_with_the_field_and_without_its_text(guard_server, fields, named):
    reply = check(guard_server, **fields)
    assert reply.status_code == 422 and reply.json()["detail"].startswith(f"{named}:") and SECRET not in reply.text


@pytest.mark.parametrize("body", [b"", SECRET.encode(), b'"\xff"', b"[]", b"[" * 100_000], ids=range(5))
def test_a_body_that_is_no_json_object_gets_422(guard_server, body):
    reply = post(f"{guard_server}/v1/check", content=body, headers=JSON)
    assert reply.status_code == 422 and reply.json()["detail"].startswith("body:") and SECRET not in reply.text


def test_a_large_body_gets_413_before_it_is_read(guard_server, monkeypatch):
    with begin(guard_server, f"Content-Length: {admission.MAX_BODY_BYTES + 1}") as connection:
        assert b" 413 " in connection.recv(100)
    reply = check(guard_server, answer="a" * (MAX_ANSWER_CHARACTERS + 1))
    assert reply.status_code == 413 and "characters of answer" in reply.text
    monkeypatch.setattr(admission, "MAX_BODY_BYTES", 10)
    with begin(guard_server, "Transfer-Encoding: chunked") as connection:
        connection.sendall(b"10\r\n" + b" " * 16 + b"\r\n")
        assert b" 413 " in connection.recv(100)


def test_too_many_sources_get_413_before_the_rest_are_read(guard_server):
    reply = post(f"{guard_server}/v1/check", json={"answer": GOOD, "sources": ["A."] * (MAX_SOURCES + 1) + [None]})
    assert reply.status_code == 413 and "too many sources" in reply.json()["detail"]


def test_a_body_that_never_comes_loses_its_place(guard_server, monkeypatch):
    monkeypatch.setattr(admission, "_BODY_SECONDS", 0.05)
    with begin(guard_server, "Content-Length: 9") as connection:
        assert b" 408 " in connection.recv(100)


def test_a_full_queue_gets_503_and_a_caller_that_hangs_up_frees_its_place():
    body = json.dumps(ROW).encode()
    with in_thread(guard := HeldGuard(), queue_size=2) as url, ThreadPoolExecutor() as pool:
        patient = pool.submit(check, url)
        with begin(url, f"Content-Length: {len(body)}") as connection:
            connection.sendall(body)
            assert guard.begun.acquire(timeout=PATIENCE) and guard.begun.acquire(timeout=PATIENCE)
            refused = check(url)
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            assert "queue is full" in Guard(server=url).check(**ROW).reason and get(f"{url}/healthz").is_success
        assert guard.cancelled.wait(PATIENCE) and check(url, question="").is_success
        guard.released.set()
        assert patient.result().json()["status"] == "ungrounded"
        assert metric(url, 'requests_total{code="499"') == 1 and metric(url, "requests_accepted") == 0


def test_a_key_is_needed_for_all_but_the_probes(monkeypatch):
    monkeypatch.setenv("RAG_ATTRIB_API_KEY", "open sesame")
    with in_thread(OverlapGuard()) as url:
        for given in ({}, {"authorization": "Bearer open"}, {"authorization": b"Bearer \xe9"}):
            assert check(url, given).status_code == 401
        assert [get(url + path).status_code for path in ("/metrics", "/openapi.json", "/healthz")] == [401, 401, 200]
        assert check(url, {"authorization": "Bearer open sesame"}).is_success
        assert Guard(server=url).check(**ROW).status == "ungrounded"
        monkeypatch.setenv("RAG_ATTRIB_API_KEY", "barley")
        with pytest.raises(SetupError, match="RAG_ATTRIB_API_KEY"):
            Guard(server=url).check(**ROW)


def test_without_a_key_only_loopback_is_served():
    async def status(peer):
        """No socket is opened: the transport calls the app, and only names the peer."""
        transport = httpx.ASGITransport(create_app(OverlapGuard()), client=(peer, 1))
        async with httpx.AsyncClient(transport=transport) as caller:
            return (await caller.post("http://127.0.0.1/v1/check", json=ROW)).status_code

    assert [asyncio.run(status(peer)) for peer in ("192.0.2.1", "::ffff:127.0.0.1")] == [403, 200]


def test_no_browser_page_is_served_or_let_in(guard_server):
    assert [get(guard_server + path).status_code for path in ("/docs", "/redoc", "/")] == [404] * 3
    assert "access-control-allow-origin" not in check(guard_server, {"origin": "https://a.example"}).headers
    assert check(guard_server, {"content-type": "text/plain"}).status_code == 415


def test_it_is_ready_once_the_models_are_warm_and_unhealthy_if_they_fail():
    guard, failures = HeldGuard(), []
    guard.warm_up = lambda: guard.released.wait(PATIENCE)
    with running(create_app(guard)) as url:
        assert [get(url + path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        guard.released.set()
        wait_until(lambda: get(f"{url}/readyz").is_success)
    guard.warm_up = lambda: 1 / 0
    with running(create_app(guard, on_failure=failures.append)) as url:
        assert wait_until(lambda: failures) and not get(f"{url}/healthz").is_success


class Quoting(OverlapScorer):
    def score(self, request):
        if request.question:
            raise RuntimeError(f"can't read {request.draft}")
        return super().score(request)


def test_no_text_reaches_a_log_a_metric_or_an_error(caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    guard = OverlapGuard()
    guard.scorer = Quoting()
    with in_thread(guard) as url:
        reasons = [check(url).json()["reason"], Guard(server=url).check(**ROW).reason]
        assert all("RuntimeError" in reason for reason in reasons)
        monkeypatch.setattr(OverlapGuard, "review", lambda _, case, stop: int(case.answer))
        crashed = check(url)
        assert crashed.status_code == 500 and "ValueError" in crashed.text
        seen = [*reasons, crashed.text, check(url, question=[SECRET]).text, get(f"{url}/metrics").text, caplog.text]
    assert not any(word in text for word in (SECRET, "Karvel") for text in seen)
