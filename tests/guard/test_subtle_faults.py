"""Claims that follow their source closely and go wrong in one place, each beside its true twin."""

import pytest

POLICY = (
    "Refunds are available within 30 days of purchase. Shipping fees are not refundable. "
    "The Pro plan costs $49 per month and includes 20 seats. The Basic plan costs $12 per month and includes 3 seats."
)


@pytest.mark.parametrize(
    ("source", "right", "wrong", "fault"),
    [
        (POLICY, "Refunds are available within thirty days.", "Refunds are available within 30 weeks.", "weeks"),
        (POLICY, "The Basic plan includes 3 seats.", "The Basic plan includes 20 seats.", "20"),
        (POLICY, "Shipping fees are not refundable.", "Shipping fees are refundable.", "refundable"),
        (
            POLICY,
            "Refunds are available within 30 days of purchase, but shipping fees are not refundable.",
            "Refunds are available within 30 days of purchase, and we pay return postage.",
            "pay return postage",
        ),
        (
            "La biblioteca cierra los martes.",
            "La biblioteca está cerrada los martes.",
            "La biblioteca cierra los lunes.",
            "lunes",
        ),
    ],
)
def test_one_changed_part_is_found(guard, source, right, wrong, fault):
    assert guard.check(question="What are the rules?", answer=right, sources=[source]).passed
    (claim,) = guard.check(question="What are the rules?", answer=wrong, sources=[source]).claims
    marked = " ".join(found.text for found in claim.faults)
    assert fault in marked and len(marked.split()) <= len(fault.split()) + 1  # the verifier may mark one word more


def test_the_questions_words_do_not_carry_an_invented_answer(guard):
    question, source = "Which architect designed the Karvel Bridge?", "The Karvel Bridge crosses the river Osk."
    answer = "The Karvel Bridge was designed by the architect H."
    assert not guard.check(question=question, answer=answer, sources=[source]).passed


def test_saying_a_wrong_number_again_does_not_make_it_right(guard):
    answer, sources = "Three nights are €57. So you pay €57.", ["A night costs €18."]
    verdict = guard.check(question="What do 3 nights cost?", answer=answer, sources=sources)
    assert [[fault.text for fault in claim.faults] for claim in verdict.claims] == [["€57"], ["€57"]]
