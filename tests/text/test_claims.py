import pytest
from hypothesis import given

from rag_attrib.text.claims import parse_answer
from tests.strategies import texts

SOURCES = ["The bridge is red and old. It opened in 1932.", "Source 2: The hall is new.", "[3] The mill is small."]


@pytest.mark.parametrize(
    ("answer", "clean"),
    [
        *(
            (f"It is red{marker}.", "It is red.")
            for marker in [
                *(" [1]", "[1]", " [0]", " [7]", " [1, 2]", " [1][3]", " [1], [2]", " [1-3]", " [[2]]", "[^1]"),
                *(" [ID:0]", " [ID: 1][ID: 2]", " [doc2]", " [Source 3]", " [citation:1]", " [Quelle 2]", "【来源1】"),
                *("【1†x】", "【4:0†a.pdf】", " (passage 2)", " (Passages 1 and 3)", " (see Source 2)", "（文档1）"),
                *(" (Source: fees.pdf, p. 1932)", " [Source 1, p. 4]", " [cite: 1, 2]", " (Quelle: faq.md)"),
                " [1](https://example.org/a)",
                *("<sup>[2]</sup>", "<sup>[1]</sup><sup>[2, 3]</sup>", " <sup>[[1]](https://example.org/a)</sup>"),
            ]
        ),
        ("It is red [1] and old [2], they say.", "It is red and old, they say."),
        ("It is red.[1][2] It is old. [3] It is big.", "It is red. It is old. It is big."),
        ("It opened in 1932[1].", "It opened in 1932."),
        ("桥是红色的[1]。", "桥是红色的。"),
        ("- Red [1]\n- Old [doc2]", "- Red\n- Old"),
        ("| Hall | new [2] |", "| Hall | new |"),
        ("It costs $5 [1] or $6 [2].", "It costs $5 or $6."),
        ("It is red [1].\n\n**Sources:**\n- [1] a.pdf\n- [2] b.pdf\n", "It is red."),
        ("It is red.\n\n### References\n1. Handbook (2023), Section 4.2\n2. faq.md", "It is red."),
        ("It is red.\n\n*Source: fees.pdf, page 3*", "It is red."),
        ("Sie ist rot.\n\nQuellen: [1], [2]", "Sie ist rot."),
        ("It is red.[^1]\n\n[^1]: a.pdf, p. 3", "It is red."),
    ],
)
def test_the_llms_markers_go(answer, clean):
    assert parse_answer(answer, SOURCES).clean == clean


@pytest.mark.parametrize(
    "answer",
    [
        "Use sys.argv[1].",
        "Read row[2] first, then grid[1][2] and f(x)[1].",
        "Set x = [1] or y = [2].",
        "The kernel has size [3, 3].",
        "Values lie between [0, 1].",
        "The range is [1, 2].",
        "Pass the sizes [16, 32].",
        "Press [1] for sales or [2] for support.",
        "According to [Source 1], it is red.",
        "It is $\\sqrt[3]{x}$, \\(a [1]\\) or $$b [2]$$.",
        "Write `a [1]`, ``b ` [doc1]`` or <code>c [1]</code>.",
        "Run:\n~~~\nprint(a) [1]\n\n(Source 2)\n~~~",
        "Run:\n```\nSources:\n[1] a",
        "See [the guide][1] and ![map][2].\n\n[1]: https://example.org",
        "Menu:\n[1] Sales\n[2] Support",
        "| Key | Use |\n|---|---|\n| [1] | Sales |",
        "It was built in [2024].",
        "[3]",
        "It has 40 m<sup>2</sup>.",
        "The weights W<sup>[1]</sup> come first.",
        "It is free.\n\n[^1]: Only on Mondays. 20 euros otherwise",
        "Bring proof (document: a bill from the last 3 months).",
        "You need these.\n\nDocuments:\n- 2 photos\n- Form A1",
        "It has two.\n\nSources:\n- Coal\n- Gas",
        "It has two.\n\nSources:\n- Coal gives 40% of the power.",
        '{"ids": [1], "n": "It is red [2]."}',
    ],
)
def test_brackets_that_may_be_something_else_stay(answer):
    assert parse_answer(answer, SOURCES).clean == answer


@pytest.mark.parametrize(
    ("answer", "source"),
    [
        ("For sales, you should press [1].", "Press [1] for sales."),
        ("For sales, you should choose [1].", "Press [1] for sales."),
        ("For sales, you should press [1].", "For sales, press 1."),
        ("Für den Verkauf drücken Sie [1].", "Drücken Sie [1], um den Verkauf zu erreichen."),
        ("The second one is called items[1].", "Make a list: `items = []`."),
        ("Sign the lease (Document 1).", "The lease is document 1 in your folder."),
        ("Quote your claim (ref 512).", "Your claim has the number 512."),
        ("It opened in 1932.[1]", "It opened in 1932.[1] It is red."),
        ("Read on.\n\nReferences\n[1] Marrow, Arches", "Read on.\n\nReferences\n[1] Marrow, Arches"),
    ],
)
def test_the_sources_own_wording_stays(answer, source):
    assert parse_answer(answer, [source]).clean == answer != parse_answer(answer, ["Those items are called so."]).clean


def test_a_footnote_that_says_something_stays_to_be_checked():
    assert parse_answer("It is free.[^1]\n\n[^1]: Only on Mondays.").clean == "It is free.\n\n[^1]: Only on Mondays."


def test_each_of_several_footnotes_keeps_its_label():
    notes = "\n\n[^1]: Only on Mondays.\n[^2]: Cash is not taken."
    assert parse_answer(f"It is free.[^1][^2]{notes}").clean == f"It is free.{notes}"


@given(texts)
def test_segments_are_ordered_spans_of_the_answer(answer):
    parsed, end = parse_answer(answer), 0
    assert parsed.clean == "".join(answer[offset] for offset in parsed.offsets)
    for segment in parsed.segments:
        start, stop = parsed.original(segment.start, segment.end)
        assert end <= start < stop <= len(answer)
        end = stop


def test_a_date_that_opens_a_line_is_no_list_number():
    assert parse_answer("15. März ist der Stichtag.").text(0) == "15. März ist der Stichtag."
