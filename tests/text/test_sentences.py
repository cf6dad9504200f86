import pytest
from hypothesis import given
from hypothesis import strategies as st

from rag_attrib.text.segments import MAX_SEGMENT
from rag_attrib.text.source_text import SourceText
from rag_attrib.text.verbatim import inside_fence
from tests.strategies import texts


def split_sentences(text):
    return SourceText(text).segments


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dr. Marrow paid $3.50. She left.", ["Dr. Marrow paid $3.50.", "She left."]),
        ("It crosses\r\nthe river at\r\nDremmen. It is old.", ["It crosses\r\nthe river at\r\nDremmen.", "It is old."]),
        ("Opening hours\nThe hall opens at nine.", ["Opening hours", "The hall opens at nine."]),
        ("# Plans\n- Basic is cheap\n1. Team is not", ["Plans", "Basic is cheap", "Team is not"]),
        ("| Plan | Price |\n|---|---|\n| Basic | $12. Cheap |", ["| Plan | Price |", "| Basic | $12. Cheap |"]),
        ("Run:\n```py\nx = 1\ny = 2\n```\nDone.", ["Run:", "x = 1", "y = 2", "Done."]),
        ('{"a": 1, "b": "x", "c": [{"d": 2}, {"d": 3}]}', ['"a": 1, "b": "x", "c": [{"d": 2', '"d": 3']),
        ("图书馆位于城东。每周二闭馆！", ["图书馆位于城东。", "每周二闭馆！"]),
        ("यह पुल है। यह पुराना है।", ["यह पुल है।", "यह पुराना है।"]),
        ("Take vitamin A\xa0. Then rest.", ["Take vitamin A\xa0.", "Then rest."]),
        ("Sie kam am 3. Mai an. Dann ging sie.", ["Sie kam am 3. Mai an.", "Dann ging sie."]),
        ("**It is old.** It is red.", ["**It is old.**", "It is red."]),
        ("**桥很旧。** 塔很新。", ["**桥很旧。**", "塔很新。"]),
        ("It joined the party.He left it.", ["It joined the party.", "He left it."]),
        ("Use ASP.NET, .NET 8 or Math.Round to do it.", ["Use ASP.NET, .NET 8 or Math.Round to do it."]),
        (
            "Start it with ./serve and call Job.done?(id) later.",
            ["Start it with ./serve and call Job.done?(id) later."],
        ),
        ("Ab dem 4. Tag gilt Stufe 2. Es liegt im 1. Stock.", ["Ab dem 4. Tag gilt Stufe 2.", "Es liegt im 1. Stock."]),
        ("It is max. $20, for approx. 3 days.", ["It is max. $20, for approx. 3 days."]),
        ("I am 25. The toll is 9.", ["I am 25.", "The toll is 9."]),
        ("It is old. (It is red.) It is big.", ["It is old.", "(It is red.)", "It is big."]),
        ("**桥很旧。**塔很新。**门**很红。", ["**桥很旧。**", "塔很新。", "**门**很红。"]),
        (
            "See the fees in the table\n\nname,fee\nA,1\nB,2\n\nAsk.",
            ["See the fees in the table", "name,fee", "A,1", "B,2", "Ask."],
        ),
        ("Keys use `.` as a mark. Add `done?` too.", ["Keys use `.` as a mark.", "Add `done?` too."]),
        ("It goes in `Accept`. Pass `'a' => 1`. It's set.", ["It goes in `Accept`.", "Pass `'a' => 1`.", "It's set."]),
        ('It is 5" wide. It is 7" long.', ['It is 5" wide.', 'It is 7" long.']),
        ('It shows "Done. Press 1" then. Do so.', ['It shows "Done. Press 1" then.', "Do so."]),
        ("Some signs (like +, ?, ...) are special.", ["Some signs (like +, ?, ...) are special."]),
        (
            "cache.max-age: 5\ncache.shared: on\nlog-level  = 2",
            ["cache.max-age: 5", "cache.shared: on", "log-level  = 2"],
        ),
        ("Ask them whether any step is\nneeded: they decide.", ["Ask them whether any step is\nneeded: they decide."]),
        ("10:01 server started\n10:02 disk full", ["10:01 server started", "10:02 disk full"]),
    ],
)
def test_kinds_of_text(text, expected):
    assert [text[start:end] for start, end, _ in split_sentences(text)] == expected


@pytest.mark.parametrize("unit", ["การเดินทางในเมืองนี้ ", "字", "x", "word "])
def test_text_without_stops_is_capped_and_nothing_is_lost(unit):
    text = unit * 3000
    pieces = [text[start:end] for start, end, _ in split_sentences(text)]
    assert max(map(len, pieces)) <= MAX_SEGMENT
    assert "".join(pieces).replace(" ", "") == text.replace(" ", "")


@given(texts)
def test_spans_are_ordered_and_trimmed(text):
    end = 0
    for segment in split_sentences(text):
        piece = text[segment.start : segment.end]
        assert end <= segment.start < segment.end <= len(text) and piece == piece.strip()
        end = segment.end


@given(
    st.lists(
        st.sampled_from(["Word", "word", "图书", "мост", ". ", "! ", "。", "\n", "\n\n", " ", "🎉", ", ", "\xa0", '"'])
    ).map("".join)
)
def test_every_letter_of_prose_is_in_a_sentence(text):
    kept = "".join(text[start:end] for start, end, _ in split_sentences(text))
    assert list(filter(str.isalpha, kept)) == list(filter(str.isalpha, text))


@pytest.mark.parametrize(
    ("block", "own"),
    [
        ("```sh\nls\n\ncd\n```", "ls\n\ncd"),
        ("~~~\r\nls\n  ~~~", "ls"),
        ("```py\nx = 1", "x = 1"),
        ("```sh\n```", None),
        ("```\nls\n``` It is free.", "ls\n``` It is free."),
    ],
)
def test_a_code_blocks_own_lines(block, own):
    assert block[slice(*inside_fence(block))] == (own or block)
