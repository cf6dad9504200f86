import asyncio
import json
import logging

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langchain_openai import ChatOpenAI
from llama_index.core.callbacks import CallbackManager, LlamaDebugHandler
from llama_index.llms.openai import OpenAI as IndexOpenAI
from openai import AsyncOpenAI

from rag_attrib import LlmJudge, SetupError
from rag_attrib.langchain import AttributionCallbackHandler, guard_chain
from tests.facts import QUESTION, SOURCES
from tests.guard.doubts import FAILS, PASSES, SURE, check, completion, doubting, rightly, served_judge
from tests.langchain.parts import Scripted, Socket, lcel
from tests.models.api.replay import KEY, client, loopback
from tests.models.api.servers import NAME, free_port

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
    assert len(prompts) == 3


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
    "no content": completion(None, reasoning_content=PASSING),
    "prose": completion(f"Yes, supported: {FAILS}"),
    "another claim": completion('{"2": "supported"}'),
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
    assert "local verdict stands" in note and note in caplog.text and KEY not in note and "council" not in note


def test_a_cut_reply_a_long_prompt_and_a_missing_server_are_named():
    assert "cut off" in verdict_after(completion(f"I think {REFUSING} but", "length")).notes[0]
    assert "window" in verdict_after((400, {"error": {"message": "exceeds the context size"}})).notes[0]
    absent = check(doubting(JUDGES["openai"](f"http://127.0.0.1:{free_port()}/v1")), PASSES)
    assert absent.passed and "base_url" in absent.notes[0]


def test_a_ruling_on_only_some_claims_counts_for_none():
    verdict = verdict_after(completion(PASSING), claim=f"{FAILS} {PASSES}")
    assert not verdict.passed and {claim.decided_by for claim in verdict.claims} == {"gate"}


def test_a_server_that_refuses_a_temperature_is_asked_plainly_from_then_on():
    bodies = []

    def respond(_, body):
        bodies.append(body)
        return (400, {"error": {"message": "Unsupported value"}}) if "temperature" in body else completion(REFUSING)

    with loopback(respond) as url:
        guard = doubting(LlmJudge("judge", client=client(url), options={"reasoning_effort": "low"}))
        assert not check(guard, PASSES).passed and not check(guard, PASSES).passed
    assert [sorted(body.keys() - {"model", "messages"}) for body in bodies] == [
        ["reasoning_effort", "response_format", "temperature"],
        ["reasoning_effort"],
        ["reasoning_effort"],
    ]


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
    guard = doubting(LlmJudge(NAME, client=client(llama_url), timeout=120))
    verdict = check(guard, FAILS, sources=["The council spent six years on the bridge."])
    assert not any("failed" in note for note in verdict.notes), verdict.notes
    assert verdict.status == "no_claims" or verdict.claims[0].decided_by == "judge"
    assert all(claim.supported == (claim.label == "supported") == bool(claim.citations) for claim in verdict.claims)


def test_llama_server_refuses_a_prompt_past_its_window_and_the_local_verdict_stands(llama_url):
    guard = doubting(LlmJudge(NAME, client=client(llama_url)))
    verdict = check(guard, SURE, PASSES, sources=SOURCES * 20)
    assert verdict.passed and "window" in verdict.notes[0]
