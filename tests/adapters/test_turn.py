import pytest

from rag_attrib.adapters.turn import Turn
from rag_attrib.guard.case import Trace
from tests.facts import BAD, GOOD, QUESTION, SOURCES


@pytest.mark.parametrize("draft", [GOOD, f"<think>{BAD}</think>{GOOD}", f"{GOOD} [1]\n\nSources:\n[1] {BAD}"])
def test_of_a_tools_text_that_passes_the_agent_gets_only_what_was_checked(draft, make_guard):
    reported = []
    turn = Turn(make_guard(on_verdict=reported.append), QUESTION, Trace())
    turn.current = list(SOURCES)
    text, verdict = turn.check_inside("search", draft)
    assert (text, verdict.passed, reported) == (GOOD, True, [])
