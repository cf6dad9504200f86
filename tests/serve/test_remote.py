"""`Guard(server=...)`."""

import asyncio
import gc
import json
import pickle
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fastapi import FastAPI, Request, Response
from hypothesis import given, settings
from hypothesis import strategies as st

from rag_attrib import AnswerStream, ArcJsd, Calibration, Guard, LlmJudge, SetupError, Source
from rag_attrib.core.request import Request as Parsed
from rag_attrib.core.sources import Sources
from rag_attrib.guard import wire
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.serve import kept
from tests.facts import ALSO_GOOD, BAD, BRIDGE, GOOD, MARKET, QUESTION, SECRET, SOURCES, numbered
from tests.guard.doubts import FAILS, LINK, PASSES, SURE, doubting, served_judge
from tests.models.api.replay import client
from tests.models.api.servers import free_port
from tests.scripted import OverlapGuard, OverlapScorer
from tests.serve.servers import PATIENCE, HeldGuard, in_thread, metric, post, running, wait_until
from tests.strategies import texts

DATA = Path(__file__).parents[1] / "data"
ROW = {"question": QUESTION, "answer": f"{GOOD} {BAD}", "sources": SOURCES}
CASES = [
    json.loads(line) for path in sorted(DATA.glob("*cases.jsonl")) for line in path.read_text("utf-8").splitlines()
]


def words(text):
    return re.findall(r"\s*\S+", text)


@pytest.mark.parametrize("policy", ["refuse", "trim", "mark", "flag"])
def test_the_verdicts_are_those_of_a_local_guard(guard_server, policy):
    options = {"on_ungrounded": policy, "references": True, "facts": [Source(MARKET, title="Market")]}
    local, remote = OverlapGuard(**options), Guard(server=guard_server, **options)
    statuses = set()
    for case in CASES[:: 1 if policy == "trim" else 8]:
        row = {name: case[name] for name in ROW}
        verdict = remote.check(**row)
        assert verdict == local.check(**row)
        statuses.add(verdict.status)
    assert len(CASES) >= 60 and {"grounded", "ungrounded"} <= statuses


@settings(max_examples=30)
@given(texts, texts, st.lists(texts, max_size=2))
def test_any_text_keeps_its_offsets(guard_server, question, answer, sources):
    row = {"question": question, "answer": f"\ud83d\ude00 {answer} [1] {GOOD}", "sources": [*sources, BRIDGE]}
    assert Guard(server=guard_server, on_ungrounded="mark").check(**row) == OverlapGuard("mark").check(**row)


def test_a_long_check_sends_only_the_scores_that_its_verdict_keeps(guard_server, monkeypatch):
    monkeypatch.setattr("rag_attrib.core.attribution._MOST_SCORES", 1)
    monkeypatch.setattr("rag_attrib.core.attribution._FEWEST_FOR_A_CLAIM", 2)
    verdict = Guard(server=guard_server).check(**ROW)
    assert verdict.to_dict() == OverlapGuard().check(**ROW).to_dict() and len(verdict.attribution.notes) == 1


def test_repair_the_judge_and_on_verdict_work_in_the_apps_process():
    seen = []
    with in_thread(doubting(None)) as url, served_judge() as (judge, prompts):
        options = {"judge": LlmJudge("judge", client=client(judge)), "on_verdict": seen.append}
        guard = Guard(server=url, on_ungrounded="repair", **options)
        verdict = guard.check(answer=PASSES, sources=SOURCES, repair_with=lambda _: FAILS, metadata={"user": 1})
    assert (verdict.text, verdict.metadata, len(prompts)) == (f"{FAILS} [1]", {"user": 1}, 2)
    assert [(v.status, v.claims[0].decided_by) for v in seen] == [("ungrounded", "judge"), ("grounded", "judge")]


@pytest.mark.parametrize("policy", ["mark", "trim"])
def test_a_stream_with_a_judge_and_the_apps_own_texts_is_as_a_local_one(policy):
    options = {"on_ungrounded": policy, "mark": " (?)", "trim_notice": "Cut.", "reasoning": False}
    with in_thread(doubting(None)) as url, served_judge() as (judge, _):
        judge = LlmJudge("judge", client=client(judge))
        local, remote = (
            list(AnswerStream(guard, sources=SOURCES).gate(words(f"{SURE} {FAILS} {LINK} {PASSES}")))
            for guard in (doubting(judge, **options), Guard(server=url, judge=judge, **options))
        )
    marked = f" {LINK.replace('://karvel.', '[:]//karvel[.]')} (?) {PASSES} (?)"
    assert remote == local == [f"{SURE} [1]", f" {FAILS} [1]" + (marked if policy == "mark" else "\n\nCut.")]


def test_the_threshold_is_the_servers_unless_the_app_has_its_own():
    with in_thread(doubting(None, threshold=0.99)) as url:
        verdicts = [
            Guard(server=url, **own).check(answer=PASSES, sources=SOURCES) for own in ({}, {"threshold": 0}, {})
        ]
        assert [(v.passed, v.threshold) for v in verdicts] == [(False, 0.99), (True, 0), (False, 0.99)]
        with pytest.raises(SetupError, match="gate"):
            Guard(server=url, gate="jsd").check(**ROW)
        calibration = Calibration.load(DATA / "calibration-v2.json")
        with pytest.raises(SetupError, match="calibration"):
            Guard(server=url, calibration=calibration).check(**ROW)
        fitting = replace(calibration, model="none")
        assert Guard(server=url, calibration=fitting).check(answer=SURE, sources=SOURCES).threshold == fitting.threshold


@pytest.mark.parametrize(
    "options",
    [
        *({"server": url} for url in ("", "127.0.0.1:8000", "ftp://a", "http://me:pw@a", "http://a:x", 8000)),
        {"server": "http://127.0.0.1:1", "scorer": ArcJsd()},
        {"server": "http://127.0.0.1:1", "verifier": "folder"},
    ],
)
def test_a_wrong_setup_raises_at_once(options):
    with pytest.raises(SetupError, match="server"):
        Guard(**options)


class Watched(OverlapScorer):
    def __init__(self):
        self.prepared, self.scored = [], []

    def prepare(self, sources):
        self.prepared.append(weakref.ref(sources))

    def score(self, request):
        self.scored.append((id(request.sources), len(request.answer.segments), dict(request.sources[0].metadata)))
        scores = super().score(request)
        return replace(scores, claims=tuple(replace(c, attention=np.array(c.scores) / 3) for c in scores.claims))


@pytest.fixture
def watched():
    guard = OverlapGuard()
    guard.scorer = Watched()
    with in_thread(guard) as url:
        guard.scorer.scored.clear()
        yield url, guard.scorer


def test_a_stream_is_read_early_and_as_it_grows_on_one_reading_that_then_expires(watched, monkeypatch):
    (url, scorer), pieces = watched, words(f"{GOOD} {BAD} {MARKET} {ALSO_GOOD}")
    sources = [Source(MARKET, metadata={"owner": SECRET}), BRIDGE]
    stream = AnswerStream(Guard(server=url, on_ungrounded="trim"), sources=sources, reasoning=False)
    (prepared,) = wait_until(lambda: scorer.prepared)
    reading = id(prepared())
    monkeypatch.setattr(kept, "FINISHED_SECONDS", 0.2)
    shown = list(stream.gate(pieces))
    assert shown == list(AnswerStream(OverlapGuard("trim"), sources=sources, reasoning=False).gate(pieces))
    assert len(shown) > 2 and scorer.scored == [(reading, count, {}) for count in range(1, 6)]
    wait_until(lambda: not metric(url, "kept_characters"))
    gc.collect()
    assert prepared() is None


def test_a_scorer_that_reads_whole_answers_is_asked_once(watched):
    url, scorer = watched
    scorer.incremental = False
    stream = AnswerStream(Guard(server=url, on_ungrounded="trim"), sources=SOURCES, reasoning=False)
    assert "".join(stream.gate(words(f"{GOOD} {GOOD} {GOOD}"))).count("[1]") == 3 and len(scorer.scored) == 1


def test_the_attention_that_ranks_a_judges_evidence_arrives(watched):
    (scores,) = Guard(server=watched[0]).assess(Parsed.parse("", GOOD, SOURCES))[0].claims
    assert scores.attention.tolist() == [score / 3 for score in scores.scores] and scores.attention.any()


def test_kept_work_is_bounded_and_an_abandoned_stream_expires(monkeypatch):
    store, streams = kept.KeptSources(3000), [Sources([f"Stream {n}."]) for n in range(2)]
    for sources in streams:
        store.shared(sources, finished=False)
    for number in range(50):
        store.shared(Sources([f"Finished {number}."]), finished=True)
    assert store.size == 3000 and all(store.shared(Sources(list(own)), False) is own for own in streams)
    monkeypatch.setattr(kept, "UNFINISHED_SECONDS", 0)
    store.shared(streams[0], finished=False)
    assert store.shared(Sources(list(streams[0])), False) is not streams[0]


def test_many_callers_get_their_own_verdicts(guard_server):
    guard = pickle.loads(pickle.dumps(Guard(server=guard_server)))

    def check(number):
        source, question = numbered(number)
        return guard.check(question=question, answer=source, sources=[source]).claims[0].citations[0].quote

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(check, range(40))) == [numbered(number)[0] for number in range(40)]


def test_a_kept_connection_that_the_server_has_closed_costs_no_check():
    with in_thread(OverlapGuard(), port=(port := free_port())) as url:
        assert Guard(server=url).check(**ROW).status == "ungrounded"
    with in_thread(OverlapGuard(), port=port):
        assert Guard(server=url).check(**ROW).status == "ungrounded"


def assert_refused(verdict, cause):
    assert (verdict.status, verdict.passed, verdict.text) == ("error", False, DEFAULT_REFUSAL)
    assert cause in verdict.reason and SECRET not in verdict.reason


def test_a_server_that_is_down_gives_an_error_verdict_in_a_stream_too():
    guard = Guard(server=f"http://127.0.0.1:{free_port()}", on_ungrounded="trim", reasoning=False)
    assert_refused(guard.check(**ROW), "could not be reached")
    assert list(AnswerStream(guard, sources=SOURCES).gate(words(f"{GOOD} {GOOD} {GOOD}"))) == [DEFAULT_REFUSAL]


def test_a_slow_server_gives_an_error_verdict_with_or_without_a_deadline(monkeypatch):
    with in_thread(HeldGuard()) as url:
        assert_refused(Guard(server=url, deadline=0.3).check(**ROW), "0.3 seconds")
        monkeypatch.setattr(wire, "LONGEST_WAIT", 0.2)
        assert_refused(Guard(server=url).check(**ROW), "0.2 seconds")


def test_an_overloaded_server_reads_a_stream_only_when_it_is_whole():
    class Overloaded(OverlapGuard):
        overloaded = True

    with in_thread(Overloaded()) as url:
        stream = AnswerStream(Guard(server=url, on_ungrounded="trim", reasoning=False), sources=SOURCES)
        assert list(stream.gate(words(f"{GOOD} {GOOD} {GOOD}"))) == [stream.verdict.text] and stream.verdict.passed


def test_a_cancelled_check_is_cancelled_on_the_server():
    async def cancel(url):
        task = asyncio.create_task(Guard(server=url).acheck(**ROW))
        assert await asyncio.to_thread(held.begun.acquire, timeout=PATIENCE)
        task.cancel()

    with in_thread(held := HeldGuard()) as url:
        asyncio.run(cancel(url))
        assert held.cancelled.wait(PATIENCE)


def changed(*path):
    *keys, last, value = path

    def change(reply):
        place = reply
        for key in keys:
            place = place[key]
        place[last] = value
        return json.dumps(reply)

    return change


NO_JUDGEMENT = "no judgement of this answer"
RUBBISH = {
    "prose": (lambda _: f"{BAD} is fine", NO_JUDGEMENT),
    "a list": (lambda _: "[]", NO_JUDGEMENT),
    "half of it": (lambda reply: json.dumps(reply)[:200], NO_JUDGEMENT),
    "another request's": (changed("id", "other"), NO_JUDGEMENT),
    "a claim too few": (lambda reply: json.dumps({**reply, "claims": reply["claims"][:1]}), NO_JUDGEMENT),
    "an empty claim": (changed("claims", 1, {}), NO_JUDGEMENT),
    "a word for a truth": (changed("claims", 1, "supported", "false"), NO_JUDGEMENT),
    "no number": (changed("claims", 0, "support", float("nan")), NO_JUDGEMENT),
    "other text": (changed("claims", 0, "text", BAD), NO_JUDGEMENT),
    "an invented quote": (changed("claims", 0, "citations", 0, "quote", BAD), NO_JUDGEMENT),
    "no such source": (changed("claims", 0, "citations", 0, "source", 9), NO_JUDGEMENT),
    "another gate": (changed("setup", "gate_digest", "old"), "another version"),
}


@pytest.fixture(scope="module")
def tampered(guard_server):
    """Gives the verdict, where `respond(the real reply)` is what reaches the guard."""
    app, state = FastAPI(), {}

    @app.post("/v1/assess")
    async def assess(request: Request):
        real = post(f"{guard_server}/v1/assess", json=await request.json())
        return state["respond"](real.json())

    def verdict(respond):
        state["respond"] = respond
        return Guard(server=url).check(**ROW)

    with running(app) as url:
        yield verdict


OURS = {wire.FORMAT_HEADER: wire.FORMAT}


@pytest.mark.parametrize(("change", "cause"), RUBBISH.values(), ids=RUBBISH)
def test_rubbish_gives_an_error_verdict(tampered, change, cause):
    assert_refused(tampered(lambda reply: Response(change(reply), headers=OURS)), cause)


def test_another_format_or_another_server_gives_an_error_verdict(tampered):
    assert tampered(lambda reply: Response(json.dumps(reply), headers=OURS)).status == "ungrounded"
    assert_refused(tampered(lambda reply: Response(json.dumps(reply), headers={wire.FORMAT_HEADER: "0"})), "format '0'")
    assert_refused(tampered(lambda _: Response(json.dumps({"detail": BAD}), 502)), "HTTP 502")
    assert_refused(tampered(lambda _: Response(status_code=307, headers={"location": "/v1/assess"})), "HTTP 307")


def test_spans_that_do_not_fit_the_answer_get_422(guard_server):
    body = wire.write_request(Parsed.parse("", GOOD, SOURCES)) | {"id": "1", "threshold": None, "seconds": 9}
    for change in ({"wholes": [[0, 9, "prose"]] * 2}, {"wholes": [[0, 999, "prose"]]}, {"runs": [[0, 10**12]]}):
        reply = post(f"{guard_server}/v1/assess", json={**body, "answer": {**body["answer"], **change}})
        assert reply.status_code == 422
