import asyncio
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rag_attrib import (
    ArcJsd,
    Guard,
    RagAttribError,
    SetupError,
    Source,
    UngroundedError,
    Verdict,
)
from rag_attrib.core import limits
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.guard.policy import ONLY_REASONING
from rag_attrib.models.verifier.bases import SMALL
from rag_attrib.runtime import checkpoint
from rag_attrib.scorers.base import Scorer
from tests.facts import ALSO_GOOD, BAD, BRIDGE, GOOD, MARKET, QUESTION, SECRET, SOURCES
from tests.scripted import OverlapGuard
from tests.strategies import texts

DATA = Path(__file__).parents[1] / "data"
MIXED = {"question": QUESTION, "answer": f"{GOOD} {BAD}", "sources": SOURCES}


def test_the_four_policies():
    def text(policy):
        return OverlapGuard(policy, refusal="No.", trim_notice=None).check(**MIXED).text

    assert [text("refuse"), text("trim"), text("flag")] == ["No.", f"{GOOD} [1]", MIXED["answer"]]
    with pytest.raises(UngroundedError) as caught:
        text("raise")
    assert SECRET in caught.value.verdict.answer and SECRET not in repr(caught.value)


def test_an_unsupported_claim_explains_itself(guard):
    (claim,) = guard.check(question=QUESTION, answer=GOOD.replace("1932", "1957"), sources=SOURCES).claims
    assert ([fault.text for fault in claim.faults], claim.citations) == (["1957"], ())
    assert "1932" in claim.nearest.quote


def test_a_claim_that_needs_two_sources_cites_both(scorer):
    sources = [
        Source(MARKET, metadata={"file_name": "town.pdf", "page": 4}),
        Source(BRIDGE, "Bridge", url="https://example.org/b"),
    ]
    answer = f"{ALSO_GOOD} Dremmen holds a fish market every Saturday, and its bridge opened to traffic in 1932."
    assert Guard(scorer, references=True).check(answer=answer, sources=sources).text == (
        f"{ALSO_GOOD} [1] Dremmen holds a fish market every Saturday, and its bridge opened to traffic in 1932. [1] [2]"
        "\n\nSources:\n\n- [1] [Bridge](https://example.org/b#:~:text="
        "The%20engineer%20Ilse%20Marrow%20designed%20the%20steel%20arch.)\n- [2] town.pdf, p. 4"
    )


@pytest.mark.parametrize(("answer", "passed"), [("The lamp is in stock.", False), ("The lamp is not in stock.", True)])
def test_a_false_json_field_is_a_denial(guard, answer, passed):
    source = '{"product": "lamp", "colour": "green", "in_stock": false}'
    assert guard.check(question="Is the lamp in stock?", answer=answer, sources=[source]).passed is passed


def test_the_papers_rule_is_selectable_and_the_default_lacks_its_faults(guard):
    paper, wrong = Guard(ArcJsd(exact=True), gate="paper"), GOOD.replace("1932", "1957")
    assert paper.check(question=QUESTION, answer=wrong, sources=SOURCES).passed
    assert not guard.check(question=QUESTION, answer=wrong, sources=SOURCES).passed
    once, twice = (
        [g.check(question=QUESTION, answer=GOOD, sources=SOURCES * n).support for g in (paper, guard)] for n in (1, 2)
    )
    assert twice[0] < once[0] and twice[1] == once[1]


class Failing(Scorer):
    method, model_name = "arc-jsd", "failing"

    def __init__(self, fail):
        self.fail = fail

    def score(self, request):
        self.fail()


def raising(message):
    def fail():
        raise RuntimeError(message)

    return Failing(fail)


@pytest.mark.parametrize("policy", ["refuse", "trim", "repair"])
def test_a_failure_to_score_fails_closed_and_is_logged(policy, caplog):
    verdict = Guard(raising("the disk is full"), on_ungrounded=policy).check(**MIXED)
    assert (verdict.status, verdict.passed, verdict.text) == ("error", False, DEFAULT_REFUSAL)
    assert "the disk is full" in verdict.reason and "the disk is full" in caplog.text


def endless():
    """A scorer that works until it is stopped, and the events that say it began and ended."""
    began, ended = threading.Event(), threading.Event()

    def work():
        began.set()
        try:
            while not ended.wait(0.005):
                checkpoint()
        finally:
            ended.set()

    return Failing(work), began, ended


def test_a_deadline_fails_closed_and_stops_the_work():
    scorer, _, ended = endless()
    verdict = Guard(scorer, deadline=0.2).check(**MIXED)
    assert verdict.status == "error" and "deadline" in verdict.reason and ended.wait(30)


def test_cancelling_stops_the_work():
    scorer, began, ended = endless()

    async def cancel():
        task = asyncio.create_task(Guard(scorer).acheck(**MIXED))
        await asyncio.to_thread(began.wait)
        task.cancel()

    asyncio.run(cancel())
    assert ended.wait(30)


@pytest.mark.parametrize(
    "change",
    [
        {"answer": "a" * (limits.MAX_ANSWER_CHARACTERS + 1)},
        {"question": "a" * (limits.MAX_QUESTION_CHARACTERS + 1)},
        {"sources": ["a" * (limits.MAX_SOURCE_CHARACTERS + 1)]},
        {"sources": ["a"] * (limits.MAX_SOURCES + 1)},
    ],
)
def test_input_past_a_limit_is_refused_before_any_splitting(change, monkeypatch):
    monkeypatch.setattr("rag_attrib.core.context.SourceText", None)
    verdict = Guard(raising("scored")).check(**{**MIXED, **change})
    assert verdict.status == "error" and "the limit is" in verdict.reason


@pytest.mark.parametrize(
    "change",
    [
        {"answer": None},
        {"question": 3},
        {"sources": BRIDGE},
        {"sources": None},
        {"sources": [3]},
        {"sources": [{"body": "x"}]},
    ],
)
def test_a_wrong_argument_raises(change):
    with pytest.raises(RagAttribError):
        Guard().check(**{**MIXED, **change})


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 2},
        {"threshold": float("nan")},
        {"on_ungrounded": "drop"},
        {"scorer": "gpt2"},
        {"deadline": 0},
        {"on_verdict": 3},
        {"gate": "words"},
        {"verifier": 3},
        {"gate": "jsd", "verifier": "a/folder"},
    ],
)
def test_a_wrong_set_up_raises_at_once(options):
    with pytest.raises(SetupError):
        Guard(**options)


def test_a_batch_keeps_its_order():
    answers = [GOOD, BAD, "Hello!", ALSO_GOOD, BAD, GOOD]
    verdicts = OverlapGuard().check_many({"answer": answer, "sources": SOURCES} for answer in answers)
    assert [(verdict.answer, verdict.passed) for verdict in verdicts] == [(answer, answer != BAD) for answer in answers]


def test_a_saved_verdict_of_format_1_opens_whole():
    saved = json.loads((DATA / "verdict-v1.json").read_text("utf-8"))
    again = Verdict.from_dict(saved).to_dict()
    assert [claim.pop("label") for claim in again["claims"]] == ["supported", "not_stated"]
    assert {claim.pop("decided_by") for claim in again["claims"]} == {"gate"}
    assert [reference.pop("sources") for reference in again["references"]] == [[0]]
    assert {name: again[name] for name in saved} == {**saved, "version": 2}


def test_a_saved_verdict_of_format_2_opens_whole():
    saved = json.loads((DATA / "verdict-v2.json").read_text("utf-8"))
    verdict = Verdict.from_dict(saved)
    assert verdict.to_dict() == saved and verdict.claims[1].label == "contradicted"


@settings(max_examples=30)
@given(texts, texts, st.lists(texts, max_size=3), st.sampled_from([0, 0.5]))
def test_any_text_gets_a_verdict_with_exact_offsets(tiny_scorer, question, answer, sources, threshold):
    guard = Guard(tiny_scorer, verifier=SMALL.name, threshold=threshold, on_ungrounded="trim")  # the small model alone
    verdict = guard.check(question=question, answer=answer, sources=sources)
    assert verdict.status != "error" or verdict.reason == ONLY_REASONING, verdict.reason
    for claim in verdict.claims:
        assert all(answer[span.start : span.end] == span.text != "" for span in (claim, *claim.faults))
        assert all(
            sources[c.source][c.start : c.end] == c.quote for c in filter(None, (*claim.citations, claim.nearest))
        )
    assert Verdict.from_dict(json.loads(json.dumps(verdict.to_dict(), allow_nan=False))).passed == verdict.passed


def test_importing_and_help_load_nothing_heavy():
    program = (
        "import contextlib, sys, rag_attrib.cli; rag_attrib.Guard()\n"
        "with contextlib.suppress(SystemExit): rag_attrib.cli.main(['--help'])\n"
        "assert not {'torch', 'transformers', 'openai', 'langchain_core', 'llama_index', 'ray'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).returncode == 0


def test_an_answer_of_one_symbol_is_judged():
    assert (
        Guard(raising("scored"), gate="jsd").check(question="Is it free?", answer="👍", sources=[]).status
        == "no_sources"
    )


@pytest.mark.parametrize(
    ("answer", "passed"), [("Which bridge do you mean?", True), ("Have you paid at tolls.example?", False)]
)
def test_the_jsd_gate_goes_by_form_and_loads_no_verifier(answer, passed):
    assert Guard(raising("scored"), gate="jsd").check(answer=answer, sources=[]).passed is passed
