"""What a literal that no source has does to a verdict, when the verifier finds nothing wrong."""

import pytest

from rag_attrib import Entailment, Guard
from tests.guard.doubts import Even

SOURCE = "Returns are free. See [the policy](https://help.acme.com/returns-policy)."


class Fixed:
    def __init__(self, *reading):
        self.reading = Entailment(*reading)

    def read(self, statement):
        return self.reading


def check(answer, *reading):
    return Guard(Even(), verifier=Fixed(*reading)).check(answer=answer, sources=[SOURCE])


@pytest.mark.parametrize("link", ["https://acme.com/returns", "https://help.acme.com/returns"])
def test_a_part_of_a_sources_link_is_an_invented_link(link):
    assert [claim.decided_by for claim in check(f"See {link}.", 20, 0, 0).claims] == ["literals"]
    assert check("See https://help.acme.com/returns-policy.", 20, 0, 0).passed


def test_an_unsourced_number_passes_only_if_the_verifier_is_sure_that_it_follows():
    assert check("Returns take 12 days.", 20, 0, 0).passed
    (claim,) = check("Returns take 12 days.", 2.5, 0, -9).claims
    assert (claim.supported, claim.decided_by, claim.faults[0].text) == (False, "gate", "12 days")
    assert not check("Would you like the $499 plan?", 0, 0, 0, 20).passed
