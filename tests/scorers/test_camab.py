from unittest import mock

import pytest

from rag_attrib import AnswerStream, Camab, Guard
from rag_attrib.cite.markers import DEFAULT_TRIM_NOTICE
from tests.facts import ALSO_GOOD, BAD, GOOD, QUESTION, SOURCES

pytestmark = pytest.mark.model


def test_camab_on_a_local_model():
    guard = Guard(Camab(budget=10))
    good = guard.check(question=QUESTION, answer=f"{GOOD} {ALSO_GOOD}", sources=SOURCES)
    assert ["1932" in good.claims[0].citations[0].quote, "Marrow" in good.claims[1].citations[0].quote] == [True, True]
    assert good.attribution.queries == good.attribution.calls == 10
    assert all(sentence.std > 0 for sentence in good.attribution.sentences) and good.attribution.interactions
    assert guard.check(question=QUESTION, answer=f"{GOOD} {BAD}", sources=SOURCES).status == "ungrounded"


def test_a_trimmed_stream_is_paid_for_once():
    guard = Guard(Camab(budget=4), on_ungrounded="trim")
    with mock.patch.object(guard.scorer, "score", wraps=guard.scorer.score) as score:
        pieces = (f"{word} " for word in f"{GOOD} {ALSO_GOOD} {BAD}".split())
        shown = "".join(AnswerStream(guard, question=QUESTION, sources=SOURCES).gate(pieces))
    assert (shown, score.call_count) == (f"{GOOD} [1] {ALSO_GOOD} [1]\n\n{DEFAULT_TRIM_NOTICE}", 1)
