import pytest
from hypothesis import given

from rag_attrib.text.claims import parse_answer
from rag_attrib.text.words import keys
from tests.strategies import texts


def claims(answer, known="bridge Karvel"):
    parsed = parse_answer(answer, keys(known))
    return [answer[slice(*parsed.original(claim.start, claim.end))] for claim in parsed.claims]


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "Hello! How can I help you today?",
        "Hi there 👋 Thanks for asking!",
        "I'm sorry, but I don’t have enough information to answer that question.",
        "The provided context does not mention the toll.",
        "The toll is not mentioned in the documents.",
        "I couldn't find that in the documents. Could you rephrase your question?",
        "Unable to answer based on given passages.",
        "I can't answer that from the available sources.",
        "Which bridge do you mean?",
        "Das weiß ich leider nicht.",
        "Lo siento, no lo sé.",
        "Извините, я не знаю.",
        "抱歉，文档中没有提到这个问题。",
        "<think>It might be 1066.",
    ],
)
def test_these_make_no_claim(answer):
    assert claims(answer) == []


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Good question! It opened in 1932. Hope this helps!", ["It opened in 1932."]),
        ("Sure, it opened in 1932, let me know if you need more help.", ["it opened in 1932"]),
        ("I don't know, but the toll is 14 euros.", ["the toll is 14 euros."]),
        ("I'm not sure; it opened in 1957.", ["it opened in 1957."]),
        ("I don't know because the bridge collapsed.", ["the bridge collapsed."]),
        ("The documents don't mention that it collapsed.", ["it collapsed."]),
        ("I'm not sure, probably 1957.", ["probably 1957."]),
        ("我不知道，但是桥在1957年倒塌了。", ["桥在1957年倒塌了。"]),
        ("I don't know much about the toll of 14 euros.", ["I don't know much about the toll of 14 euros."]),
        ("Hello Kitty was created in 1974.", ["Hello Kitty was created in 1974."]),
        ("Did you know it collapsed in 1957?", ["Did you know it collapsed in 1957?"]),
        ("Here is what I found:\n- It is red\n- It is old", ["It is red", "It is old"]),
        ("Here is why the bridge collapsed in 1957:\n- Rust", ["Here is why the bridge collapsed in 1957:", "Rust"]),
        ("## Summary\nIt is red.", ["It is red."]),
        ("**Paris**", ["**Paris**"]),
        ("| Plan | Price |\n|---|---|\n| Basic | $12 |", ["| Basic | $12 |"]),
        ("```py\nx = a[1]\n```", ["```py\nx = a[1]\n```"]),
        ("<think>The Moon.</think>It is red.", ["It is red."]),
        ("The Moon?</think>\nIt is red.", ["It is red."]),
        ("Write `<think>` first.", ["Write `<think>` first."]),
        ("It is red.[1][2] It is old. (Source 2)\n\nSources:\n[1] a.pdf", ["It is red.", "It is old."]),
    ],
)
def test_claims_are_found_behind_framing(answer, expected):
    assert claims(answer) == expected


@pytest.mark.parametrize(
    ("answer", "clean"),
    [
        ("It is red [1, 2] and old【3†source】.", "It is red and old."),
        ("The range is [1, 5].", "The range is [1, 5]."),
        ("Use `items[1]` in [2024].", "Use `items[1]` in [2024]."),
        ('{"ids": [1], "n": [2]}', '{"ids": [1], "n": [2]}'),
    ],
)
def test_the_llms_markers_go_and_brackets_with_content_stay(answer, clean):
    assert parse_answer(answer).clean == clean


@given(texts)
def test_claims_are_ordered_spans_of_the_answer(answer):
    parsed, end = parse_answer(answer), 0
    assert parsed.clean == "".join(answer[offset] for offset in parsed.offsets)
    for claim in parsed.claims:
        start, stop = parsed.original(claim.start, claim.end)
        assert end <= start < stop <= len(answer)
        end = stop


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("1,200", "1200.0"),
        ("١٩٣٢", "1932"),
        ("twenty-one", "21"),
        ("17:00", "5 PM"),
        ("2024-03-05", "March 5, 2024"),
        ("Café", "cafés"),
        ("3,5", "3.5"),
    ],
)
def test_spellings_of_one_thing_have_the_same_keys(one, other):
    assert keys(one) == keys(other)


def test_digits_newer_than_pythons_unicode_tables_are_kept_as_written():
    assert keys("\U000116d0 and 010") == {"\U000116d0", "and", "10"}
