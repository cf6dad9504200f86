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


@pytest.mark.parametrize("answer", ["Hello! How can I help today?", "Glad that helped. Anything else that you need?"])
def test_talk_goes_unscored_though_the_sources_have_its_few_words(answer):
    sources = ["If you need help, call the desk. It is open today.", "Say hello to the staff."]
    verdict = Guard(scorer := Counting()).check(question="Thanks!", answer=answer, sources=sources)
    assert (verdict.status, scorer.calls) == ("no_claims", 0)


@pytest.mark.parametrize("answer", ["You can.", "Sure you can!", "Of course.", "No problem, return it."])
def test_a_reply_of_few_words_is_still_a_claim(answer):
    sources = ["The shop is in Graz.", "Lamps that were on sale cannot be returned."]
    assert not Guard(Even()).check(question="Can I return a sale lamp?", answer=answer, sources=sources).passed


def test_a_judge_that_reads_everything_may_find_a_claim_in_it():
    with served_judge(lambda _: json.dumps({1: {"evidence": [], "fault": "", "label": "not_stated"}})) as (url, _):
        guard = Guard(Even(), judge=LlmJudge("judge", client=client(url), claims="all"), on_ungrounded="mark")
        verdict = guard.check(answer="You're welcome!", sources=SOURCES)
    assert (verdict.status, verdict.text) == ("ungrounded", "You're welcome! [unverified]")
