import json

import pytest

from rag_attrib.adapters.written import is_written
from tests.facts import BAD, BRIDGE, MARKET, QUESTION

LONG = f"{MARKET} {BRIDGE}"


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        (BAD, BAD.upper()),
        (BAD, json.dumps({"answer": BAD, "sources": LONG})),
        (json.dumps({"why": "I read all of the notes.", "answer": BAD}), f"{BAD}\n{LONG}"),
        (f"Thought: I know this.\nAnswer: {BAD}", f"The archive says: {BAD} {LONG}"),
        (BAD, BAD[:20]),
        ("9", "It is 9."),
        ("我查过了。大桥于一九五七年被洪水冲毁。", f"大桥于一九五七年被洪水冲毁 {LONG}"),
    ],
)
def test_a_reply_is_recognised_after_it_is_parsed_cut_or_wrapped(reply, result):
    assert is_written(result, [(reply, QUESTION)])


@pytest.mark.parametrize("reply", ["", "no", "market", "Karvel Bridge opened to traffic after the council voted"])
def test_a_grade_a_route_or_a_search_query_does_not_make_a_result_the_models(reply):
    assert not is_written(f"{LONG} No more notes.", [(reply, f"Reply no, or pick market or bridge. {QUESTION}")])


def test_what_a_model_quoted_is_still_the_documents():
    reply = "The second one fits. The market hall was rebuilt after a flood."
    assert not is_written(LONG, [(reply, LONG)])
    assert not is_written(LONG, [(reply, QUESTION)], retrieved=LONG)
    assert is_written(LONG, [(reply, QUESTION)])
