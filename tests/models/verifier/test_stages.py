"""Which model reads which claim, and a verifier of the user's own."""

import math
from dataclasses import dataclass, field

import pytest

from rag_attrib import Entailment, Guard, SetupError, Statement
from rag_attrib.models.verifier.bases import LARGE
from rag_attrib.models.verifier.verifier import TwoStageVerifier
from tests.guard.doubts import Even


@dataclass
class Fixed:
    reading: object
    seen: list = field(default_factory=list)

    def read(self, statement):
        self.seen.append(statement)
        return self.reading


def leaning(margin, faults=()):
    return Entailment(margin, 0, -30, -30, faults).normalised()


def read(first, claim="It is red.", evidence="§ It is blue."):
    large = Fixed(leaning(-6, ((6, 9),)))
    return TwoStageVerifier(Fixed(leaning(first)), large).read(Statement(evidence, "", "", "", claim)), large.seen


def test_the_large_model_overrules_a_small_one_that_is_not_sure():
    reading, seen = read(1)
    assert len(seen) == 1 and -6 < reading.margin < 0 and reading.faults == ((6, 9),)
    assert sum(map(math.exp, reading[:4])) == pytest.approx(1)


@pytest.mark.parametrize(
    "case", [(9,), (1, "Он красный."), (1, "It is red.", "§ 它是蓝色的。"), (1, "Bees make sweet honey.")]
)
def test_the_large_model_reads_no_sure_claim_no_other_script_and_nothing_far_from_the_evidence(case):
    assert read(*case) == (leaning(case[0]), [])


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


def test_a_verifier_that_gives_rubbish_passes_nothing():
    assert check(Entailment(math.nan, 0, 0))[0].status == "error"
    with pytest.raises(SetupError, match="must return an Entailment"):
        check(0.9)
    with pytest.raises(SetupError, match="method read"):
        Guard(Even(), verifier=len)
