import asyncio
import json
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from anthropic import Anthropic
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langchain_openai import ChatOpenAI
from llama_index.core.callbacks import CallbackManager, LlamaDebugHandler
from llama_index.llms.openai import OpenAI as IndexOpenAI
from openai import AsyncOpenAI

from rag_attrib import LlmJudge, SetupError
from rag_attrib.langchain import AttributionCallbackHandler, guard_chain
from rag_attrib.models.api import client_chat, server
from rag_attrib.models.api.rulings import schema
from tests.facts import QUESTION, SOURCES
from tests.guard.doubts import FAILS, PASSES, SURE, check, completion, doubting, rightly, served_judge
from tests.langchain.parts import Scripted, Socket, lcel
from tests.models.api.replay import KEY, client, loopback
from tests.models.api.servers import NAME, free_port
from tests.providers.server import DIALECTS, PROVIDERS, ProviderServer

REFUSING = '{"1": {"evidence": [5], "fault": "iron", "label": "contradicted"}}'
PASSING = '{"1": {"label": "supported"}}'


def chat_model(url, **options):
    return ChatOpenAI(model="judge", base_url=url, api_key=KEY, max_retries=0, **options)


def index_llm(url, **options):
    return IndexOpenAI(model="gpt-4o-mini", api_base=url, api_key=KEY, max_retries=0, **options)


JUDGES = {
    "openai": lambda url: LlmJudge("judge", client=client(url)),
    "async openai": lambda url: LlmJudge("judge", client=AsyncOpenAI(base_url=url, api_key=KEY, max_retries=0)),
    "langchain": chat_model,
    "llamaindex": index_llm,
}


def verdict_after(reply, judge=JUDGES["openai"], claim=PASSES):
    with loopback(lambda *_: reply) as url:
        return check(doubting(judge(url)), claim)


@pytest.mark.parametrize("judge", JUDGES.values(), ids=JUDGES)
def test_every_kind_of_judge_serves_sync_and_async_checks(judge):
    with served_judge() as (url, prompts):
        guard = doubting(judge(url))
        verdicts = [asyncio.run(guard.acheck(answer=claim, sources=SOURCES)) for claim in (PASSES, FAILS)]
        verdicts.append(check(guard, PASSES))
    assert [(verdict.passed, verdict.notes) for verdict in verdicts] == [(False, ()), (True, ()), (False, ())]
    assert len(prompts) == 3 and {(verdict.judge_status, verdict.judge_tokens) for verdict in verdicts} == {
        ("ruled", 18)
    }


READABLE = {
    "a fence and prose": completion(f"Here it is:\n```json\n{REFUSING}\n```\nI hope that helps."),
    "a bare label": completion('{"1": "Not stated"}'),
    "a reasoning block": completion(f"<think>Maybe {PASSING}? No.</think>\n{REFUSING}"),
    "a block that the template opened": completion(f"Maybe {PASSING}</think>{REFUSING}"),
    "reasoning in its own field": completion(REFUSING, reasoning_content=PASSING),
    "reasoning in its own part": completion(
        [{"type": "thinking", "thinking": [{"type": "text", "text": PASSING}]}, {"type": "text", "text": REFUSING}]
    ),
}


@pytest.mark.parametrize("reply", READABLE.values(), ids=READABLE)
def test_a_ruling_is_found_in_the_reply(reply):
    verdict = verdict_after(reply)
    assert (verdict.passed, verdict.claims[0].decided_by, verdict.notes) == (False, "judge", ())


FAULTS = {
    **{f"HTTP {status}": (status, {"error": {"message": f"{KEY} {FAILS}"}}) for status in (400, 401, 429, 500)},
    "a dropped connection": None,
    "no object": (200, []),
    "no choices": (200, {"choices": []}),
    "a reply that was cut off": completion(f"I think {PASSING} but", "length"),
    "no content": completion(None, reasoning_content=PASSING),
    "prose": completion(f"Yes, supported: {FAILS}"),
    "another claim": completion('{"2": "supported"}'),
    "a claim too many": completion('{"1": "supported", "2": "contradicted"}'),
    "a claim twice": completion('{"1": "contradicted", "1": "supported"}'),
    "another label": completion('{"1": {"label": "unsupported"}}'),
    "another shape": completion('{"1": true}'),
    "two rulings": completion(f"{PASSING} or {REFUSING}"),
    "reasoning that never ends": completion(f"<think>Maybe {PASSING}"),
}


@pytest.mark.parametrize("judge", JUDGES.values(), ids=JUDGES)
@pytest.mark.parametrize("reply", FAULTS.values(), ids=FAULTS)
def test_after_a_fault_the_local_verdict_stands_and_says_so(reply, judge, caplog):
    with caplog.at_level(logging.WARNING, "rag_attrib"):
        verdict = verdict_after(reply, judge, FAILS)
    assert verdict.claims == check(doubting(None), FAILS).claims
    (note,) = verdict.notes
    assert verdict.judge_status == "failed"
    assert "local verdict stands" in note and note in caplog.text and KEY not in note and "council" not in note


def test_a_cut_reply_a_long_prompt_and_a_missing_server_are_named():
    assert "cut off" in verdict_after(completion(f"I think {REFUSING} but", "length")).notes[0]
    assert "window" in verdict_after((400, {"error": {"message": "exceeds the context size"}})).notes[0]
    absent = check(doubting(JUDGES["openai"](f"http://127.0.0.1:{free_port()}/v1")), PASSES)
    assert absent.passed and "base_url" in absent.notes[0]


def test_a_ruling_on_only_some_claims_counts_for_none():
    verdict = verdict_after(completion(PASSING), claim=f"{FAILS} {PASSES}")
    assert not verdict.passed and {claim.decided_by for claim in verdict.claims} == {"gate"}


def fields_sent(error, refuses, checks=2, **options):
    """The optional fields of each request to a server that answers `error` if `refuses(body, earlier requests)`."""
    bodies = []

    def respond(_, body):
        refused = refuses(body, len(bodies))
        bodies.append(sorted(body.keys() - {"model", "messages"}))
        return (400, {"error": {"message": error}}) if refused else completion(REFUSING)

    with loopback(respond) as url:
        guard = doubting(LlmJudge("judge", client=client(url), **options))
        assert [check(guard, PASSES).judge_status for _ in range(checks)][-1] == "ruled"
    return bodies


BOTH = ["response_format", "temperature"]


@pytest.mark.parametrize(("field", "other"), [BOTH, BOTH[::-1]])
def test_a_field_that_the_server_refuses_by_name_is_left_out_for_a_while(field, other, monkeypatch):
    refusal = f"Unsupported value: '{field}'", lambda body, _: field in body
    assert fields_sent(*refusal) == [BOTH, [other], [other]]
    monkeypatch.setattr(client_chat, "_LEFT_OUT_SECONDS", 0)
    assert fields_sent(*refusal) == [BOTH, [other], BOTH, [other]]


def test_any_other_400_changes_no_later_request():
    assert fields_sent("Bad request", lambda _, earlier: not earlier) == [BOTH, [], BOTH]
    assert fields_sent("The prompt is too long", lambda _, earlier: not earlier) == [BOTH, BOTH]
    sent = fields_sent("Bad request", lambda _, earlier: not earlier, 1, options={"seed": 1})
    assert sent == [["response_format", "seed", "temperature"], ["seed"]]


def test_the_schema_keeps_to_what_azure_takes():
    def nodes(value):
        return [value, *(node for inner in value.values() for node in nodes(inner))] if isinstance(value, dict) else []

    found = nodes(schema(90))
    allowed = {"type", "properties", "required", "additionalProperties", "items", "enum", "$defs"}
    assert all(node.keys() <= allowed for node in found if "type" in node)
    assert sum(len(node.get("properties", ())) for node in found) <= 100


def cut_short(provider, response):
    if provider == "responses":
        return response | {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    place, name, value = {
        "anthropic": (None, "stop_reason", "max_tokens"),
        "openai": ("choices", "finish_reason", "length"),
        "ollama": (None, "done_reason", "length"),
        "gemini": ("candidates", "finishReason", "MAX_TOKENS"),
    }[provider]
    (response[place][0] if place else response)[name] = value
    return response


@pytest.mark.parametrize("framework", ["langchain", "llamaindex"])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_each_providers_tokens_are_counted_and_its_cut_reply_is_no_ruling(provider, framework, monkeypatch):
    with ProviderServer(PASSING, PASSING) as served:
        guard, dialect = doubting(getattr(served, framework)(provider)), served.dialects[DIALECTS[provider][0]]
        whole, respond = check(guard, FAILS), dialect.response
        monkeypatch.setattr(dialect, "response", lambda *given: cut_short(provider, respond(*given)))
        cut = check(guard, FAILS)
    assert (whole.passed, whole.judge_tokens, whole.notes) == (True, 18, ())
    assert (cut.passed, cut.judge_status) == (False, "failed")
    # LlamaIndex's Gemini model raises an error of its own.
    assert "cut off" in cut.notes[0] or (framework, provider) == ("llamaindex", "gemini")


def test_a_reply_that_is_a_bare_string_must_end_with_its_ruling():
    assert check(doubting(RunnableLambda(lambda _: f"```json\n{PASSING}\n```")), FAILS).passed
    assert "cut off" in check(doubting(RunnableLambda(lambda _: f"{PASSING} But wait, the")), FAILS).notes[0]


@pytest.mark.parametrize("judge", JUDGES.values(), ids=JUDGES)
@pytest.mark.parametrize(
    ("status", "said", "cause"),
    [(401, KEY, "key"), (400, "API key not valid", "key"), (404, "", "name"), (400, "Invalid model", "name")],
)
def test_a_wrong_key_or_name_is_in_the_note_and_raises_at_warm_up(judge, status, said, cause):
    with loopback(lambda *_: (status, {"error": {"message": said}})) as url:
        guard = doubting(judge(url))
        assert cause in check(guard, PASSES).notes[0]
        with pytest.raises(SetupError, match=f"judge.*{cause}") as raised:
            guard.warm_up()
    assert KEY not in str(raised.value)


def test_a_name_that_llamaindex_does_not_know_raises_at_warm_up():
    with loopback(lambda *_: None) as url, pytest.raises(SetupError, match=r"judge.*name"):
        doubting(IndexOpenAI(model="gpt-4o-minni", api_base=url, api_key=KEY)).warm_up()


@pytest.mark.parametrize("reply", [None, (503, {}), completion("Hm.")], ids=["dropped", "busy", "rubbish"])
def test_an_app_starts_while_its_judge_is_down(reply, caplog):
    with loopback(lambda *_: reply) as url:
        doubting(JUDGES["openai"](url)).warm_up()
    assert "The judge gave no ruling" in caplog.text


def test_a_busy_server_is_asked_again_as_often_as_the_client_allows():
    for retries, status in ((1, "failed"), (2, "ruled")):
        replies = iter([(429, {}), (500, {}), completion(REFUSING)])
        with loopback(lambda *_, replies=replies: next(replies)) as url:
            judge = LlmJudge("judge", client=client(url, max_retries=retries))
            assert check(doubting(judge), PASSES).judge_status == status


@pytest.mark.parametrize("kind", [client, lambda url, **options: AsyncOpenAI(base_url=url, api_key=KEY, **options)])
def test_a_slow_server_is_sent_nothing_stale_and_no_thread_is_left(kind, monkeypatch):
    monkeypatch.setattr(server, "MAX_IN_FLIGHT", 2)
    released, requests = threading.Event(), []

    def ours():
        return {thread for thread in threading.enumerate() if thread.name == "rag-attrib"}

    with loopback(lambda *request: requests.append(request) or (released.wait(60) and None)) as url:
        guard, before = doubting(LlmJudge("judge", client=kind(url, max_retries=5), timeout=0.5)), ours()
        with ThreadPoolExecutor(12) as pool:
            verdicts = list(pool.map(lambda _: check(guard, PASSES), range(12)))
        ends = time.monotonic() + 30
        while ours() - before and time.monotonic() < ends:  # one that is only just starting can't be joined
            time.sleep(0.02)
        left, sent = ours() - before, len(requests)
        released.set()  # each connection drops, which would set off the client's retries
        time.sleep(1)
    assert all(verdict.passed and verdict.judge_status == "failed" for verdict in verdicts)
    assert not left and not guard.judge.in_flight and len(requests) == sent <= 12


class Listener(BaseCallbackHandler):
    def __init__(self):
        self.heard = []

    def on_llm_new_token(self, token, **_):
        self.heard.append(token)

    def on_llm_end(self, response, **_):
        self.heard.append(response)


WRAPPINGS = {
    "its own": lambda model, ear: model.model_copy(update={"callbacks": [ear]}),
    "configured": lambda model, ear: model.with_config(callbacks=[ear]),
    "listening": lambda model, ear: model.with_listeners(on_end=lambda run: ear.heard.append(run)),
    "bound and retried": lambda model, ear: model.model_copy(update={"callbacks": [ear]}).bind(stop=["x"]).with_retry(),
    "a fallback": lambda model, ear: RunnableLambda(lambda _: 1 / 0).with_fallbacks(
        [model.with_config(callbacks=[ear])]
    ),
    "configurable": lambda model, ear: model.model_copy(update={"callbacks": [ear]}).configurable_fields(
        aside=ConfigurableField("aside")
    ),
    "piped": lambda model, ear: model.with_config(callbacks=[ear]) | (lambda message: message.text),
}


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_a_langchain_models_handlers_hear_the_app_and_not_the_judge(wrap):
    model = wrap(Scripted(reply=REFUSING), ear := Listener())
    assert check(doubting(model), PASSES).claims[0].decided_by == "judge" and not ear.heard
    model.invoke("Hello")
    assert ear.heard


def test_a_llamaindex_models_handlers_hear_the_app_and_not_the_judge():
    with served_judge() as (url, _):
        guard = doubting(llm := index_llm(url))
        llm.callback_manager = CallbackManager([ear := LlamaDebugHandler(print_trace_on_end=False)])
        assert not check(guard, PASSES).passed and not ear.get_llm_inputs_outputs()
        llm.complete("Hello")
    assert ear.get_llm_inputs_outputs()


def both_parts():
    """One model that writes the draft and judges it."""
    return Scripted(reply=lambda messages: rightly(text) if "Claim 1" in (text := messages[-1].text) else FAILS)


def test_the_judge_is_in_none_of_the_events_of_a_run_that_checks():
    guard, socket = doubting(model := both_parts()), Socket()

    async def events():
        chain = guard_chain(lcel(model), guard) | (lambda text: check(guard, FAILS).text + text)
        return [event async for event in chain.astream_events(QUESTION, {"callbacks": [socket]})]

    seen = asyncio.run(events())
    assert seen[-1]["data"]["output"] == f"{FAILS} [1]" * 2
    assert "evidence" not in json.dumps([seen, socket.tokens], default=repr)


def test_an_observer_never_takes_the_judges_reply_for_an_answer():
    model = both_parts()
    observer = AttributionCallbackHandler(doubting(model))
    assert lcel(model).invoke(QUESTION, {"callbacks": [observer]}) == FAILS
    assert [(verdict.answer, verdict.claims[0].decided_by) for verdict in observer.verdicts] == [(FAILS, "judge")]


WRONG_SETUPS = [
    {"model": "judge"},
    {"model": "judge", "client": object()},
    {"model": "judge", "client": Anthropic(base_url="http://127.0.0.1:1", api_key=KEY)},
    {"model": print},
    {"claims": "some"},
    {"band": 0.3},
    {"band": (0.9, 0.1)},
    {"timeout": None},
    {"source_bytes": 0},
    {"options": {"max_tokens": 9}},
]


@pytest.mark.parametrize("options", WRONG_SETUPS, ids=lambda options: "-".join(options))
def test_a_wrong_setup_raises_at_once(options):
    with pytest.raises(SetupError):
        LlmJudge(**{"model": Scripted(reply=""), **options})


def test_llama_server_gives_a_ruling_that_can_be_read(llama_url):
    """The model is too small to be right. The schema makes its reply a ruling all the same."""
    # The schema can't bound a list or a string, so the server keeps the model from repeating itself.
    options = {"frequency_penalty": 2.0}
    guard = doubting(LlmJudge(NAME, client=client(llama_url), timeout=120, options=options))
    verdict = check(guard, FAILS, sources=["The council spent six years on the bridge."])
    assert verdict.judge_status == "ruled" and verdict.judge_tokens, verdict.notes
    assert verdict.status == "no_claims" or verdict.claims[0].decided_by == "judge"
    assert all(claim.supported == (claim.label == "supported") == bool(claim.citations) for claim in verdict.claims)


def test_llama_server_refuses_a_prompt_past_its_window_and_the_local_verdict_stands(llama_url):
    guard = doubting(LlmJudge(NAME, client=client(llama_url)))
    verdict = check(guard, SURE, PASSES, sources=SOURCES * 20)
    assert verdict.passed and "window" in verdict.notes[0]
