"""Which model reads which claim, and a verifier of the user's own."""

import math
from dataclasses import dataclass, field

import pytest

from rag_attrib import Entailment, Guard, SetupError, Statement
from rag_attrib.models.verifier.bases import LARGE
from rag_attrib.models.verifier.verifier import TwoModelVerifier
from tests.guard.doubts import Even


@dataclass(eq=False)
class Fixed:
    reading: object
    seen: list = field(default_factory=list)

    def read(self, statement):
        self.seen.append(statement)
        return self.reading


def leaning(margin):
    return Entailment(margin, 0, -30, -30).normalised()


def read(first, claim="It is red.", evidence="§ It is blue."):
    small, large = Fixed(leaning(-6)), Fixed(leaning(first))
    reading = TwoModelVerifier(small, large).read(Statement(evidence, "", "", "", claim))
    return reading, len(small.seen), len(large.seen)


@pytest.mark.parametrize("margin", [4, 0, -4])
def test_the_large_model_decides_alone_where_it_can_read(margin):
    assert read(margin) == (leaning(margin), 0, 1)


@pytest.mark.parametrize("case", [("Он красный.",), ("It is red.", "§ 它是蓝色的。"), ("Bees make sweet honey.",)])
def test_the_large_model_reads_no_other_script_and_nothing_far_from_the_evidence(case):
    reading, *seen = read(4, *case)
    assert seen == [1, 0] and reading.margin == pytest.approx(-6)


def test_a_folder_has_the_large_model_only_in_its_subfolder(tmp_path):
    assert Guard(Even(), verifier=tmp_path).verifier.large is None
    (tmp_path / "large").mkdir()
    assert Guard(Even(), verifier=tmp_path).verifier.large.base == LARGE._replace(name=str(tmp_path / "large"))


def check(reading):
    own = Fixed(reading)
    return Guard(Even(), verifier=own).check(question="Colour?", answer="It is red.", sources=["It is red."]), own.seen


def test_any_object_that_reads_is_a_verifier_and_may_give_logits():
    verdict, (seen,) = check(Entailment(supported=12, not_stated=3, contradicted=2))
    assert verdict.status == "grounded" and (seen.evidence, seen.question) == ("§ It is red.", "Colour?")
    assert check(Entailment(2, 3, 12))[0].claims[0].label == "contradicted"
    assert check(Entailment(2, 11.5, 12))[0].claims[0].label == "not_stated"


def test_a_sentence_that_would_pass_as_talk_is_not_cited():
    assert check(Entailment(*map(math.log, (0.05, 0.3, 0.2, 0.45))))[0].status == "no_claims"
    assert check(Entailment(*map(math.log, (0.53, 0.01, 0.01, 0.45))))[0].status == "grounded"


@pytest.mark.parametrize(
    ("answer", "passed"),
    [("Le musée ferme lundi.", True), ("Le musée de Dremmen ferme lundi.", True), ("Verdi composed Aida.", False)],
)
def test_new_names_tell_a_fact_from_memory_from_a_translation(answer, passed):
    guard = Guard(Even(), verifier=Fixed(leaning(0.7)))
    assert guard.check(answer=answer, sources=["The museum of Dremmen is closed on Mondays."]).passed == passed


class Pointing:
    def __init__(self, word):
        self.word = word

    def read(self, statement):
        sentences = (statement.evidence[start:end] for start, end in statement.sentences)
        return leaning(9)._replace(needs=[20 if self.word in sentence else -20 for sentence in sentences])


@pytest.mark.parametrize("word", ["crimson", "museum"])
def test_the_sentences_that_the_verifier_needs_are_cited(word):
    sources = ["The mill is a museum. Its walls are crimson. The barn is red."]
    (claim,) = Guard(Even(), verifier=Pointing(word)).check(answer="The mill has red paint.", sources=sources).claims
    assert [word in citation.quote for citation in claim.citations] == [True]


def test_a_verifier_that_gives_rubbish_passes_nothing():
    assert check(Entailment(math.nan, 0, 0))[0].status == "error"
    assert check(Entailment(9, 0, 0, needs=(math.nan,)))[0].status == "error"
    with pytest.raises(SetupError, match="a number for each"):
        check(Entailment(9, 0, 0, needs=(1, 2)))
    with pytest.raises(SetupError, match="must return an Entailment"):
        check(0.9)
    with pytest.raises(SetupError, match="method read"):
        Guard(Even(), verifier=len)
