import pytest
import torch
from transformers import AutoModelForCausalLM

from rag_attrib import ArcJsd, Guard
from rag_attrib.models.local.devices import best_dtype
from rag_attrib.models.local.handle import DEFAULT_MODEL
from tests.facts import BAD, BRIDGE, GOOD, QUESTION

WINDOW = 384
GOODS = ["smoked eel", "rye bread", "wool socks", "plum jam", "clay pots", "goat cheese", "brass lamps"]
STALLS = [
    f"Stall {n} of the Saturday market sells {GOODS[n % 7]} to the many visitors who come from the hills."
    for n in range(1, 61)
]


@pytest.fixture(scope="module")
def short_window(tokenizer):
    model = AutoModelForCausalLM.from_pretrained(
        DEFAULT_MODEL, max_position_embeddings=WINDOW, dtype=best_dtype(torch.device("cpu"))
    )
    return Guard(ArcJsd(model, tokenizer=tokenizer))


@pytest.mark.parametrize("at", [0, 30, 60], ids=["start", "middle", "end"])
def test_evidence_is_found_in_sources_three_times_the_window(short_window, tokenizer, at):
    source = " ".join([*STALLS[:at], BRIDGE, *STALLS[at:]])
    assert len(tokenizer(source).input_ids) > 3 * WINDOW
    verdict = short_window.check(question=QUESTION, answer=GOOD, sources=[source])
    assert verdict.passed and verdict.attribution.windows > 3
    assert "1932" in verdict.claims[0].citations[0].quote
    top = max(verdict.attribution.sentences, key=lambda sentence: sentence.score)
    assert source[top.start : top.end] in BRIDGE


def test_an_invented_last_sentence_of_two_thousand_words_is_refused(guard):
    answer = " ".join(STALLS[:6] * 20)
    assert len(answer.split()) > 2000
    verdict = guard.check(answer=f"{answer} {BAD}", sources=[" ".join(STALLS[:6])])
    assert verdict.status == "ungrounded"
    assert [claim.text for claim in verdict.claims if not claim.supported] == [BAD]


def test_a_question_that_does_not_fit_is_reported(short_window):
    assert "question" in short_window.check(question=QUESTION * 40, answer=GOOD, sources=[BRIDGE]).attribution.notes[0]


def born_in(guard, place):
    sources = ["The Karvel Bridge was designed by Ilse Marrow.", " ".join(STALLS[:30]), "Ilse Marrow was born in Tarn."]
    return guard.check(answer=f"The designer of the Karvel Bridge was born in {place}.", sources=sources)


@pytest.mark.xfail(reason="a known miss: the large model accepts it")
def test_a_vague_place_from_another_source_is_refused(short_window):
    assert not born_in(short_window, "the hills").passed


def test_a_claim_whose_evidence_lies_in_two_windows_sees_both(short_window):
    right, wrong = (born_in(short_window, place) for place in ("Tarn", "Oslo"))
    assert right.attribution.windows > 1 and (right.passed, wrong.passed) == (True, False)
    assert {citation.source for citation in right.claims[0].citations} == {0, 2}
