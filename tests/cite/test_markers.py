import pytest
from markdown_it import MarkdownIt

from rag_attrib import Citation, Claim, Source
from rag_attrib.cite.markers import reference_list, strip_markers, write_answer
from rag_attrib.core.verdict import Reference
from rag_attrib.text.claims import parse_answer

MARKDOWN = MarkdownIt().enable("table")


def written(draft):
    """Claims with "bad" in them are unsupported. Those with "two" cite source 0, and the rest source 2."""
    answer, claims = parse_answer(draft), []
    for span in answer.claims:
        text = answer.clean[span.start : span.end]
        citations = () if "bad" in text else (Citation(0 if "two" in text else 2, 0, 1, "x", 1.0),)
        claims.append(Claim(span.start, span.end, text, 0.5, bool(citations), citations))
    text, claims, _ = write_answer(answer, claims, [Source("x")] * 3, markers=True)
    assert all(
        text[slice(*claim.shown)].rstrip("| ").startswith(claim.text.rstrip("| ")) for claim in claims if claim.shown
    )
    return text


@pytest.mark.parametrize(
    ("draft", "expected"),
    [
        ("Red one. Red two [7]. Red again.", "Red one. [1] Red two. [2] Red again. [1]"),
        ("**Red one.** Red two.", "**Red one.** [1] Red two. [2]"),
        ("| A | B |\n|---|---|\n| x | y |", "| A | B |\n|---|---|\n| x | y [1] |"),
        ("```\nx = 1\n```\nRed two.", "```\nx = 1\n```\n\n[1]\nRed two. [2]"),
        ('{"colour": "red"}', '{"colour": "red"}'),
        ("It is bad. Red one. It is bad. Red two. It is bad.", "Red one. [1] Red two. [2]"),
        ("- It is bad.\n- Red one.\n- It is bad. Red two.\n- It is bad.", "- Red one. [1]\n- Red two. [2]"),
        ("Red one. It is bad.\n\nIt is bad.\nRed two.", "Red one. [1]\n\nRed two. [2]"),
        ("Red one.\n\n## Notes\n- It is bad.", "Red one. [1]"),
        ("| A |\n|---|\n| bad |\n| x |", "| A |\n|---|\n| x [1] |"),
        ("| A |\n|---|\n| x |\n| bad |\n| two |", "| A |\n|---|\n| x [1] |\n| two [2] |"),
    ],
)
def test_markers_and_trimming_keep_the_markdown(draft, expected):
    assert written(draft) == expected


def test_titles_and_links_stay_text_in_the_reference_list():
    page = MARKDOWN.render(
        reference_list(
            [
                Reference(1, 0, "<b>[x](y)", "2", "javascript:alert(1)"),
                Reference(2, 1, None, None, "https://example.org/a (b)"),
            ]
        )
    )
    assert "[1] &lt;b&gt;[x](y), p. 2" in page and "javascript" not in page
    assert '<a href="https://example.org/a%20%28b%29">Source 2</a>' in page


def test_stripping_undoes_the_markers_and_spares_code():
    draft = "Use `x [1]` here. Red two."
    assert strip_markers(written(draft) + reference_list([Reference(1, 0, "T")])) == draft
