import json

import pytest

from rag_attrib import Guard, LlmJudge
from tests.facts import BAD, GOOD, QUESTION, SOURCES
from tests.guard.doubts import Even, served_judge
from tests.models.api.replay import client

pytestmark = pytest.mark.model


class Counting(Even):
    calls = 0

    def score(self, request):
        self.calls += 1
        return super().score(request)


@pytest.mark.parametrize(
    ("answer", "status", "scored"),
    [
        ("You're welcome!", "no_claims", 0),
        ("Glad to help. Anything else?", "no_claims", 0),
        (f"You're welcome! {GOOD}", "grounded", 1),
        (f"You're welcome! {BAD}", "ungrounded", 1),
        ("Would you like the $499 plan?", "ungrounded", 1),
        ("Paris lies in France.", "ungrounded", 1),
    ],
)
def test_only_an_answer_that_is_all_talk_goes_unscored(answer, status, scored):
    verdict = Guard(scorer := Counting()).check(question=QUESTION, answer=answer, sources=SOURCES)
    assert (verdict.status, scorer.calls) == (status, scored)


def test_a_judge_that_reads_everything_may_find_a_claim_in_it():
    with served_judge(lambda _: json.dumps({1: {"evidence": [], "fault": "", "label": "not_stated"}})) as (url, _):
        guard = Guard(Even(), judge=LlmJudge("judge", client=client(url), claims="all"), on_ungrounded="mark")
        verdict = guard.check(answer="You're welcome!", sources=SOURCES)
    assert (verdict.status, verdict.text) == ("ungrounded", "You're welcome! [unverified]")
