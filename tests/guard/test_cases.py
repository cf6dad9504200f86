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
    assert verdict.status != "error", verdict.reason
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


@each("cases", "exact_cases")
def test_cases(case, scorer):
    assert_as_expected(check(scorer, case), case["expect"])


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
