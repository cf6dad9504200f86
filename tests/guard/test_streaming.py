import asyncio
import queue
import re
import threading
from unittest import mock

import pytest
import sentencex
from hypothesis import given, settings
from hypothesis import strategies as st

from rag_attrib import AnswerStream, Claim, Guard, SetupError
from rag_attrib.cite.markers import DEFAULT_TRIM_NOTICE
from rag_attrib.core.limits import MAX_ANSWER_CHARACTERS
from rag_attrib.core.verdict import Label
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.runtime import checkpoint
from tests import facts
from tests.scripted import SOURCES, ScriptedGuard
from tests.strategies import MARKED, RIGHT, WRONG, answers

ONE, TWO, BAD, LAST = "The hall is red.", "The mill is old.", "The toll is 99 euros.", "The pier is new."
ANSWER = f"{ONE} {BAD} {TWO} {LAST}"
NOTICE = f"\n\n{DEFAULT_TRIM_NOTICE}"
EARLY = [f"{ONE} [1]", f" {TWO} [1]", f" {LAST} [1]{NOTICE}"]
HELD = ["".join(EARLY)]
THOUGHT = "The user wants facts. The sources have some. Use those.\n</think>\n\n"


def words(text):
    return re.findall(r"\s*\S+|\s+", text)


def streamed(guard, draft, **options):
    return list(AnswerStream(guard, sources=SOURCES, **options).gate(words(draft)))


@settings(max_examples=150)
@given(
    st.sampled_from([("", False), ("", False), ("<think>Is it? It is.</think>", None), (THOUGHT, None)]),
    answers(RIGHT + WRONG + MARKED),
    st.sampled_from(["", "", "\n\nSources:\n[1] a.pdf\n[2] b.pdf"]),
    st.sampled_from([1, 4, 30]),
)
def test_streamed_and_unstreamed_trimming_give_the_same_text(opening, answer, ending, size):
    draft, guard = opening[0] + answer + ending, ScriptedGuard(references=True, reasoning=opening[1])
    pieces = AnswerStream(guard, sources=SOURCES).gate(draft[at : at + size] for at in range(0, len(draft), size))
    assert "".join(pieces) == guard.shows(draft)


def test_the_models_judge_a_stream_as_they_judge_the_whole(trimming):
    draft = f"<think>Mars?</think>{facts.GOOD} [2] {facts.ALSO_GOOD} {facts.BAD}"
    stream = AnswerStream(trimming, question=facts.QUESTION, sources=facts.SOURCES)
    pieces = list(stream.gate(words(draft)))
    assert pieces == [f"{facts.GOOD} [1]", f" {facts.ALSO_GOOD} [1]", NOTICE]
    assert "".join(pieces) == stream.verdict.text and facts.SECRET not in facts.dump(stream.verdict)


def test_a_lead_in_waits_for_its_first_item_and_steps_for_the_end():
    draft = f"You get:\n- {BAD}\n- {ONE}\n- {TWO}\n\nDo this:\n1. Cut the wire.\n2. Fold the wire.\n\n{LAST}"
    assert streamed(ScriptedGuard(reasoning=False, markers=False), draft) == [
        f"You get:\n- {ONE}",
        f"\n- {TWO}",
        draft[draft.index("\n\nDo this") :] + NOTICE,
    ]


@pytest.mark.parametrize(
    ("opening", "of_guard", "of_stream", "expected"),
    [
        ("", None, None, HELD),
        ("", False, None, EARLY),
        ("", None, False, EARLY),
        ("", True, None, HELD),
        (THOUGHT, None, None, EARLY),
        (THOUGHT, False, True, EARLY),
        ("Say it. Say more. Go on </think>", True, None, EARLY),
        (f"<think>{THOUGHT}", None, None, EARLY),
        (f"<think>{THOUGHT}", False, None, EARLY),
        (f"<think> so. {THOUGHT}", False, None, EARLY),
    ],
)
def test_a_stream_is_held_until_it_is_known_not_to_be_reasoning(opening, of_guard, of_stream, expected):
    assert streamed(ScriptedGuard(reasoning=of_guard), opening + ANSWER, reasoning=of_stream) == expected


def test_an_adapter_may_say_so_in_mid_stream():
    stream = AnswerStream(ScriptedGuard(), sources=SOURCES)
    assert stream.feed(f"{ONE} {BAD}") == ""
    stream.reasoning = False
    assert stream.feed(f" {TWO}") == f"{ONE} [1]"


def test_what_one_model_did_says_nothing_of_another():
    guard = ScriptedGuard()
    for model in ("plain", None):
        assert len(streamed(guard, f"{ONE} {TWO} {LAST}", model=model)) == 1
    assert streamed(guard, ANSWER, model="plain") == EARLY
    assert streamed(guard, ANSWER) == HELD
    assert streamed(guard, THOUGHT + ANSWER, model="thinker") == EARLY
    streamed(guard, ONE, model="thinker")
    assert streamed(guard, THOUGHT + ANSWER, model="thinker") == EARLY


def test_a_refused_reply_teaches_nothing():
    guard = ScriptedGuard()
    streamed(guard, BAD, model="cut off")
    assert streamed(guard, THOUGHT + ANSWER, model="cut off") == EARLY


def test_a_wrong_option_raises():
    with pytest.raises(SetupError):
        ScriptedGuard(reasoning="no")
    with pytest.raises(SetupError):
        AnswerStream(ScriptedGuard(), sources=SOURCES, model={})


def test_the_work_grows_in_step_with_the_answer():
    def work(sentences):
        guard, draft = ScriptedGuard(reasoning=False), " ".join([ONE] * sentences)
        with (
            mock.patch.object(guard, "assess", wraps=guard.assess) as assess,
            mock.patch.object(sentencex, "get_sentence_boundaries", wraps=sentencex.get_sentence_boundaries) as split,
        ):
            assert len(streamed(guard, draft)) > 30
        assert sum(len(call.args[1]) for call in split.call_args_list) < 6 * len(draft)
        return sum(len(call.args[0].answer.segments) for call in assess.call_args_list)

    assert work(400) < 5 * work(100)


def stalling(**options):
    """A guard that judges one sentence, and then works until it is stopped."""
    guard, began, ended = ScriptedGuard(reasoning=False, **options), threading.Event(), threading.Event()
    assess = guard.assess

    def stall(request):
        if len(request.answer.segments) == 1:
            return assess(request)
        began.set()
        try:
            while not threading.Event().wait(0.005):
                checkpoint()
        finally:
            ended.set()

    guard.assess = stall
    return guard, began, ended


def test_a_deadline_ends_the_stream_with_the_refusal():
    guard, _, ended = stalling(deadline=0.5)
    stream = AnswerStream(guard, sources=SOURCES)
    assert list(stream.gate(words(ANSWER))) == [f"{ONE} [1]", f"\n\n{DEFAULT_REFUSAL}"]
    assert stream.verdict.status == "error" and ended.wait(30)


def test_cancelling_stops_the_work():
    guard, began, ended = stalling()

    async def cancel():
        task = asyncio.create_task(AnswerStream(guard, sources=SOURCES).afeed(ANSWER))
        await asyncio.to_thread(began.wait)
        task.cancel()

    asyncio.run(cancel())
    assert ended.wait(30)


def test_a_draft_past_the_limit_is_refused():
    stream = AnswerStream(ScriptedGuard(reasoning=False), sources=SOURCES)
    assert list(stream.gate([ANSWER + " " * MAX_ANSWER_CHARACTERS])) == [DEFAULT_REFUSAL]


@pytest.mark.parametrize("policy", ["refuse", "repair", "raise", "flag"])
def test_claims_are_read_while_the_draft_is_written(policy):
    guard, read = ScriptedGuard(policy), queue.Queue()
    assess = guard.assess
    guard.assess = lambda request: read.put(request.draft) or assess(request)
    stream = AnswerStream(guard, sources=["First."])
    assert stream.feed(f"{ONE} And there is much more to") == (
        "" if guard.gates else f"{ONE} And there is much more to"
    )
    assert read.get(timeout=60) == ONE


def test_a_stream_that_is_read_ahead_gets_the_verdict_of_one_whole_check(scorer):
    guard, draft = Guard(scorer), f"{facts.GOOD} {facts.BAD} {facts.ALSO_GOOD}"
    stream = AnswerStream(guard, question=facts.QUESTION, sources=facts.SOURCES)
    for word in draft.split():
        stream.feed(word + " ")
        if stream._ahead:
            stream._ahead.result()
    stream.close(draft)
    ours, whole = stream.verdict, guard.check(question=facts.QUESTION, answer=draft, sources=facts.SOURCES)
    assert [c.support for c in ours.claims] == pytest.approx([c.support for c in whole.claims], abs=0.02)
    assert ours.text == whole.text and 0 < ours.attribution.tokens_spent < whole.attribution.tokens_spent / 2


@pytest.mark.parametrize("policy", ["flag", "shadow"])
def test_a_watching_stream_outlives_a_failing_sources_function(policy):
    verdicts = []
    guard = ScriptedGuard(policy, on_verdict=verdicts.append)
    assert list(AnswerStream(guard, sources=lambda: 1 / 0).gate([ONE, " More."])) == [ONE, " More."]
    assert guard.drain() and [(v.status, "ZeroDivisionError" in v.reason) for v in verdicts] == [("error", True)]


def test_a_repair_is_read_with_the_streams_own_reasoning_setting():
    guard = ScriptedGuard("repair", markers=False)
    stream = AnswerStream(guard, sources=["First."], reasoning=True, repair_with=lambda _: f"so 99 </think> {ONE}")
    assert "".join(stream.gate(["hm </think> It is 99."])) == ONE


class Overruled(ScriptedGuard):
    """Doubts what holds "mill". Once the answer is finished, it fails whatever holds one of `wrong`, as a judge may."""

    def __init__(self, policy, *wrong):
        super().__init__(policy, reasoning=False, trim_notice="Cut.")
        self.wrong = wrong

    def doubts(self, claim):
        return bool(claim and "mill" in claim.text)

    def assess(self, request):
        scores, claims = super().assess(request)
        for number, (start, end, _) in enumerate(request.answer.segments):
            if request.answer.finished and any(word in request.answer.text(number) for word in self.wrong):
                claims[number] = Claim(start, end, request.draft[start:end], 0.0, False, label=Label.CONTRADICTED)
        return scores, claims


@pytest.mark.parametrize(
    ("policy", "rest"),
    [("trim", f" {LAST} [1] {ONE} [1]\n\nCut."), ("mark", f" {TWO} [unverified] {LAST} [1] {ONE} [1]")],
)
def test_a_stream_flows_until_its_first_doubtful_claim(policy, rest):
    pieces = streamed(Overruled(policy, "mill"), f"{ONE} {LAST} {TWO} {LAST} {ONE}")
    assert pieces == [f"{ONE} [1]", f" {LAST} [1]", rest]


@pytest.mark.parametrize("policy", ["trim", "mark"])
def test_what_is_out_stays_out_and_the_verdict_says_what_was_shown(policy):
    stream = AnswerStream(Overruled(policy, "Free", "hall"), sources=SOURCES)
    shown = "".join(stream.gate(words(f"Free beer! {ONE} {TWO} {LAST}")))
    verdict = stream.verdict
    assert shown == verdict.text == f"Free beer! {ONE} [1] {TWO} [1] {LAST} [1]"
    assert [(shown[slice(*claim.shown)], claim.supported) for claim in verdict.claims] == [
        ("Free beer!", False),
        (ONE, False),
        (TWO, True),
        (LAST, True),
    ]
    assert verdict.status == "ungrounded" and "2 of the unsupported claims had already gone out" in verdict.notes[0]
