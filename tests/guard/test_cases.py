"""Small inputs, many written after faults that users report in such tools. The verifier was not trained on them."""

import json
from pathlib import Path

import pytest

from rag_attrib import Camab, Guard

DATA = Path(__file__).parents[1] / "data"


def cases(name):
    return [json.loads(line) for line in (DATA / f"{name}.jsonl").read_text("utf-8").splitlines()]


def each(*names):
    return pytest.mark.parametrize(
        "case", [case for name in names for case in cases(name)], ids=lambda case: case["id"]
    )


def check(scorer, case):
    guard = Guard(scorer, on_ungrounded=case.get("on_ungrounded", "refuse"))
    verdict = guard.check(question=case["question"], answer=case["answer"], sources=case["sources"])
    assert verdict.status != "error" or "reasoning" in verdict.reason, verdict.reason
    return verdict


def assert_as_expected(verdict, expected):
    assert verdict.passed == expected.get("passed", verdict.passed)
    assert verdict.status == expected.get("status", verdict.status)
    for number, text in enumerate(expected.get("cites", [])):
        assert text in verdict.claims[number].citations[0].quote
    for text in expected.get("keeps", []):
        assert text in verdict.text
    for shown, needed in expected.get("together", []):
        assert shown not in verdict.text or needed in verdict.text


@each("cases", "exact_cases", "unread_cases")
def test_cases(case, scorer):
    assert_as_expected(check(scorer, case), case["expect"])


@pytest.mark.parametrize("fence", ["```bash", "```console", "~~~sh", "```"])
def test_the_language_on_a_fence_is_no_claim(guard, fence):
    def check_block(command):
        answer = f"Install it with:\n\n{fence}\n{command}\n{fence[:3]}"
        source = "## Installing\n\nInstall Brix with:\n\n    uv tool install brix\n\nIt needs no account."
        return guard.check(question="How do I install Brix?", answer=answer, sources=[source])

    assert check_block("uv tool install brix").passed
    assert [fault.text for fault in check_block("uv tool install brix --force").claims[-1].faults] == ["--force"]


def test_meaning_cases(scorer):
    wrong = [case["id"] for case in cases("meaning_cases") if check(scorer, case).passed != case["expect"]["passed"]]
    assert len(cases("meaning_cases")) - len(wrong) >= 23, wrong


@pytest.fixture(scope="module")
def camab():
    return Camab(budget=4)


@pytest.mark.model
@each("cases")
def test_cases_on_log_probs_alone(case, camab):
    assert_as_expected(check(camab, case), case["expect"])
