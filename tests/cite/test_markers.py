import re

import pytest
from hypothesis import given
from markdown_it import MarkdownIt

from benchmarks.markdown import is_altered, passages
from rag_attrib.cite.markers import reference_list, strip_markers
from rag_attrib.core.verdict import Reference
from tests.scripted import SOURCES, ScriptedGuard
from tests.strategies import RIGHT, answers, texts

MARKDOWN = MarkdownIt().enable("table")


@pytest.mark.parametrize(
    ("draft", "expected"),
    [
        ("Red one. Red two [7]. Red again.", "Red one. [1] Red two. [2] Red again. [1]"),
        ("**Red one.** Red two.", "**Red one.** [1] Red two. [2]"),
        ("\n  Red one.\n\n", "\n  Red one. [1]\n\n"),
        ("桥是红的。塔是白的。", "桥是红的。 [1]塔是白的。 [1]"),
        ("| A | B |\n|---|---|\n| x | y |", "| A | B |\n|---|---|\n| x | y [1] |"),
        ("```\nx = 1\n```\nRed two.", "```\nx = 1\n```\n\n[1]\nRed two. [2]"),
        ("1. Run:\n   ```\n   x\n   ```\n2. Stop.", "1. Run:\n   ```\n   x\n   ```\n\n   [1]\n2. Stop. [1]"),
        ("1. Run:\n```\nx\n```\n2. Stop.", "1. Run:\n```\nx\n```\n2. Stop. [1]"),
        ("Red one.\n```\nx = 1", "Red one. [1]\n```\nx = 1"),
        ("$$\nx = 1\n$$", "$$\nx = 1\n$$"),
        ("See [it][a].\n\n[a]: https://example.org", "See [it][a]. [1]\n\n[a]: https://example.org"),
        ('{"colour": "red"}', '{"colour": "red"}'),
    ],
)
def test_markers_keep_the_markdown(draft, expected):
    verdict = ScriptedGuard().check(answer=draft, sources=SOURCES)
    assert verdict.text == expected
    assert all(verdict.text[slice(*claim.shown)].startswith(claim.text[:7].rstrip("| ")) for claim in verdict.claims)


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


@pytest.mark.parametrize("draft", ["Use `x [1]` here. Red two.", "Press [1] for sales. The range is [2]."])
def test_stripping_spares_the_replys_own_brackets(draft):
    assert strip_markers(ScriptedGuard(references=True).shows(draft)) == draft


@given(answers(RIGHT))
def test_taking_our_markers_out_of_a_passing_answer_gives_the_draft(draft):
    assert strip_markers(ScriptedGuard("refuse", references=True).shows(draft)) == draft
    assert ScriptedGuard("refuse", markers=False).shows(draft) == draft


@given(texts.filter(lambda text: not re.search(r"99|think>|\[1\]|Passage", text)))
def test_no_text_without_markers_or_reasoning_is_altered(draft):
    assert not is_altered(draft, ScriptedGuard("refuse").shows(draft))


def test_real_markdown_is_not_altered():
    chosen = [text.replace("99", "98") for text in passages()]
    assert len(chosen) == 50
    assert [text for text in chosen if is_altered(text, ScriptedGuard("refuse").shows(text, [text]))] == []


@pytest.mark.parametrize("shown", ["Press for sales. [1]", "Press [1] for sales. [1] ", "Press [1] for sales [1]"])
def test_an_alteration_is_noticed(shown):
    assert is_altered("Press [1] for sales.", shown)
