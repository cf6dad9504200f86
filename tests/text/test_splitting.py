"""All that an answer shows lies in a segment, under the right parent."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rag_attrib import AnswerStream
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from rag_attrib.text.claims import parse_answer
from tests.scripted import SOURCES, ScriptedGuard
from tests.strategies import texts


def segments(answer):
    parsed = parse_answer(answer)
    return [parsed.text(number) for number in range(len(parsed.segments))]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("90. Items can be returned.", ["90. Items can be returned."]),
        ("90.", ["90."]),
        ("1.", ["1."]),
        ("(90) days", ["(90) days"]),
        ("c) Paris", ["c) Paris"]),
        ("a) Rome\nb) Paris", ["Rome", "Paris"]),
        ("- 90. That is all.", ["90. That is all."]),
        ("1. Cut.\n2. Fold.\n90. Wait.", ["Cut.", "Fold.", "90. Wait."]),
        ("1. Cut.\n   1. Once.\n\nThen rest.\n\n2. Fold.", ["Cut.", "Once.", "Then rest.", "Fold."]),
        ("Plan:\n- [x] SSO\n- [ ] Logs\n- [ ]", ["Plan:", "[x] SSO", "[ ] Logs", "[ ]"]),
        ("| A | B |\n|---|---|\n| ❌ | ✅ |\n| + | - |", ["| A | B |", "| ❌ | ✅ |", "| + | - |"]),
        ("A | B\n-|-\nx | y\nIt is so.", ["A | B", "x | y", "It is so."]),
        ("Is SSO included? ✅", ["Is SSO included? ✅"]),
        ("Price:\n- $$\n\n👍", ["Price:", "$$", "👍"]),
        ("1. ```\n   ls\n   ```\n\nIt is red.", ["```\n   ls\n   ```", "It is red."]),
        ("> ```\n> ls\n> ```\n\nIt is red.", ["```\n> ls\n> ```", "It is red."]),
        ("> It crosses\n> the river.\n> It is old.", ["It crosses\n> the river.", "It is old."]),
        ("[a]: https://a.example\n[b]: /b", ["[a]: https://a.example", "[b]: /b"]),
        ("<div>\nIt is free.\n</div>", ["It is free."]),
        ("![It is free. Take it。Now](a.png) Look.", ["![It is free. Take it。Now](a.png) Look."]),
        ("<div class=a It is free.>", ["<div class=a It is free.>"]),
        ("2019. It opened.\n2020. It shut.", ["2019. It opened.", "2020. It shut."]),
        ("Take max. 4 a day, inkl. der Reserve. Rest.", ["Take max. 4 a day, inkl. der Reserve.", "Rest."]),
        ("**1. Basic plan**\nStep 2. Pay now.", ["**1. Basic plan**", "Step 2. Pay now."]),
        (
            "❌ No support by telephone on any day of the weekend\n📞 Call us",
            ["❌ No support by telephone on any day of the weekend", "📞 Call us"],
        ),
        (
            "Handys bzw. Tablets gehen. Офис: г. Тверь. La Dra. Gil va.",
            ["Handys bzw. Tablets gehen.", "Офис: г. Тверь.", "La Dra. Gil va."],
        ),
        ("Yes. Sign in. It is art. See.", ["Yes.", "Sign in.", "It is art.", "See."]),
        ("Fees\n====\nNone.\n---\nPay.", ["Fees", "None.", "Pay."]),
        ("> " * 30 + "It is deep.", ["It is deep."]),
    ],
)
def test_kinds_of_answers(answer, expected):
    assert segments(answer) == expected


MARKUP = [
    *("\n", "\n", "\n\n", "\r\n", " ", "  ", "    ", "\t", "- ", "* ", "> ", "# ", "1. ", "(", ")", ". ", ": ", "! "),
    *("```", "~~~", "`", "|", "\n|---|\n", "\n---\n", "\n===\n", "[", "]", "![", "](", "<div>", "</div>", "<", ">"),
    *("**", "$$", '"', "{", "}"),
]
SAYING = ["90", "70. ", "50) ", "Word", "w", "字", "✅", "✗", "€", "→", "[x] "]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(MARKUP + SAYING), max_size=16).map("".join))
def test_every_character_that_says_something_is_in_a_segment(answer):
    parsed = parse_answer(answer)
    unread = list(parsed.clean)
    for start, end, _ in parsed.segments:
        unread[start:end] = " " * (end - start)
    assert not re.search(r"[\w✅✗€→]", re.sub(r"\b1\.|</?div>", "", "".join(unread)))


@given(texts)
def test_segments_of_any_text_are_trimmed_and_not_empty(answer):
    assert all(text and text == text.strip() for text in segments(answer))


def test_the_pieces_of_a_long_sentence_know_their_opening():
    parsed = parse_answer("It is red. It covers " + "the motor, " * 100 + "and theft. It is old.")
    numbers = range(len(parsed.segments))
    assert [parsed.opening(number) for number in numbers] == [0, 1, 1, 1, 4]
    assert [parsed.continues(number) for number in numbers] == [False, False, True, True, False]


@pytest.mark.parametrize(
    ("answer", "parents"),
    [
        ("## Pro\n\nIt is new. It is big.\nIt is red.\n\nIt is dear.", [None, 0, 0, 0, 0]),
        ("**Pro**\nIt is new. It is big.", [None, 0, 0]),
        ("Pro\n===\nNew.\n\nFees\n---\nLow.\n\nBasic\n===\nOld.", [None, 0, 0, 2, None, 4]),
        ("Never:\n- Run. Do shout.\n  Do sing.\n- Jump. Do fall.", [None, 0, 1, 1, 0, 4]),
        ("Never:\n- Run. Do shout.\n  - Far. Or near.", [None, 0, 1, 1, 3]),
        ("Never:\n\nUse bleach. Tumble dry.\n\nIt is red.", [None, 0, 0, None]),
        ("Hello. These are banned.\n\n- Knives\n- Gas\n\nBye.", [None, None, 1, 1, None]),
        ("Banned:\nKnives\nGas\nFireworks\nAsk us.", [None, 0, 0, 0, None]),
        ("Banned:\n\uf0b7 Oil.\n(a) Knives.\n(ii) Gas.", [None, 0, 0, 0]),
        ("Banned:\nKnives\n\nAllowed\nPens", [None, 0, None, None]),
        ("Plans:\n1. Basic\n- $5\n\n2. Pro\n- $20", [None, 0, 1, 0, 3]),
        ("1. Basic:\n\nIt is $5.\n\n2. Pro:\n\nIt is $20.", [None, 0, None, 2]),
        ("Missing:\n❌ Calls.\n❌ Logs.\n\n💡 Ask us.", [None, 0, 0, None]),
        ("**Not covered**\n- Theft\n\nFire is covered.", [None, 0, None]),
        ("**It is too late.**\n\nAsk us.", [None, None]),
        ("Never:\n\n5. Run.\n7. Jump.", [None, 0, 0]),
    ],
)
def test_every_sentence_has_its_heading_or_lead_in(answer, parents):
    assert parse_answer(answer).parents == parents


@pytest.mark.parametrize(
    "draft",
    [
        "![A map](https://a.example/m.png)",
        "Look! ![The map. It is old](m.png) It is red.",
        "见[第一。第二](https://a.example/docs.Read) 。",
        "See [" + "the long page, " * 40 + "](https://a.example).",
        'It is <img alt="Old. Red" src="a.png"> so. Use `a。b` too.',
        "Run:\n\n    make all\n\nIt is done.",
        "- ```\n  ls\n  ```\n- Stop.",
        "> ```\n> ls\n> ```\n\nStop.",
    ],
)
def test_no_marker_goes_into_an_image_a_link_or_code(draft):
    def enclosed(text):
        page = MarkdownIt().render(text)
        return re.findall(r"<img[^>]*>|<a .*?</a>|<code.*?</code>", page, re.S)

    shown = ScriptedGuard("refuse").shows(draft)
    assert "[1]" in shown and enclosed(shown) == enclosed(draft) != []


@pytest.mark.parametrize("policy", ["refuse", "trim", "repair"])
@pytest.mark.parametrize("draft", ["<think>It is 90 days.", "<think>Hm.</think>\n", "Hm.\n</think>\n\n..."])
def test_a_draft_that_is_only_reasoning_is_refused(draft, policy):
    stream = AnswerStream(ScriptedGuard(policy), sources=SOURCES)
    assert "".join(stream.gate(draft)) == DEFAULT_REFUSAL
    assert not stream.verdict.passed and "reasoning" in stream.verdict.reason


def test_flag_delivers_such_a_draft_and_says_so():
    verdict = ScriptedGuard("flag").check(answer="<think>Hm.", sources=SOURCES)
    assert (verdict.text, verdict.passed) == ("<think>Hm.", False)
