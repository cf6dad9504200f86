import json

import pytest

from rag_attrib.adapters.fixed import says_something, without
from rag_attrib.adapters.recent import Recent
from rag_attrib.adapters.tools import echoes, tool_source

SAID = "Parking at the town hall is free of charge for everyone\non Straße 5"


@pytest.mark.parametrize("filled", [SAID, SAID.upper(), json.dumps(SAID)[1:-1], repr(SAID)[1:-1], SAID[:55]])
def test_a_value_is_cut_in_any_form_and_as_often_as_it_stands(filled):
    assert without(f"We open at 9. {filled}. And: {filled}!", [SAID]) == "We open at 9. …. And: …!"


def test_a_short_value_is_cut_only_as_whole_words():
    assert without("This is Hi, 24 or 4.", ["hi", "4"]) == "This is …, 24 or …."
    assert without("用户说停车免费请回答", ["停车免费"]) == "用户说…请回答"


def test_values_that_overlap_leave_one_gap():
    assert without("Read: one two three four.", ["one two three", "two three four", ""]) == "Read: …."


def test_keywords_say_nothing():
    assert not says_something("opening hours") and says_something("Parking is free") and says_something("停车是免费的")


def test_an_echo_is_told_from_a_result_that_holds_its_query():
    thought = {"text": "The bridge was opened in the spring"}
    assert echoes(thought, f"Noted: {thought['text']}")
    assert not echoes(thought, f"{thought['text']} of 1932, after the council had spent six years on it.")
    assert not echoes({"city": "Dremmen"}, "Dremmen")


@pytest.mark.parametrize("form", ["Results for '{}': none", "Found for {}:\nnone", '{{"query": "{}", "hits": []}}'])
def test_a_query_that_a_result_quotes_is_cut_and_a_true_match_is_not(form):
    query = "The bridge was opened in the spring"
    assert tool_source("search", {"query": query}, form.format(query)).text == form.format("…")
    assert tool_source("search", {"query": query}, f"{query} of 1932.").text == f"{query} of 1932."


def test_the_oldest_entry_goes_first():
    recent = Recent(2)
    for key in "abac":
        recent[key] = key.upper()
    assert [recent.get(key) for key in "abc"] == ["A", None, "C"]
