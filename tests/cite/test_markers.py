import re

import pytest
from hypothesis import given
from markdown_it import MarkdownIt

from benchmarks.markdown import is_altered, passages
from rag_attrib import AnswerStream, Source, Verdict
from rag_attrib.cite.markers import strip_markers
from rag_attrib.cite.references import reference_list
from rag_attrib.core.verdict import Reference
from rag_attrib.report import render_answer
from tests.facts import BRIDGE, GOOD, SECRET
from tests.scripted import SOURCES, OverlapGuard, ScriptedGuard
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


def links(markdown):
    return re.findall(r"<a .*?</a>", MARKDOWN.render(markdown))


@pytest.mark.parametrize("policy", ["refuse", "trim", "mark"])
@pytest.mark.parametrize("options", [{}, {"markers": False, "references": True}])
@pytest.mark.parametrize(
    "body",
    [
        "Red one [1]. Red two [2]. Red again.",
        "Red one. Red again. Red two ([Docs][1], [Fees][2]). Type `a [1]` there. Red again.",
        "Red one. Red again. According to [2], it is two. See [a][1][b][2] and [1](https://example.org/c) too.",
    ],
)
def test_no_marker_becomes_a_link_where_the_answer_defines_its_number(body, options, policy):
    draft = f'{body}\n\n[1]: https://example.org/a "Docs"\n[2]: https://example.org/b'
    guard = ScriptedGuard(policy, reasoning=False, **options)
    verdict, plain = guard.check(answer=draft, sources=SOURCES), ScriptedGuard(markers=False).shows(draft)
    assert links(verdict.text) == links(plain) and render_answer(verdict).count("<a ") == len(links(plain))
    assert guard.unmarked(verdict.text, verdict) == plain
    assert "".join(AnswerStream(guard, sources=SOURCES).gate(draft)) == verdict.text


def test_a_label_that_no_marker_has_is_left_alone():
    draft = "See [it][2].\n\n[2]: https://example.org"
    assert ScriptedGuard().shows(draft) == draft.replace("].", "]. [1]")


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


def chunk(**metadata):
    return Source("Text.", metadata=metadata)


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        ({"source": "a.pdf", "page": 2, "start_index": 0}, {"source": "a.pdf", "page": 2, "start_index": 900}, True),
        ({"url": "https://example.org", "id": "1"}, {"url": "https://example.org", "id": "2"}, True),
        ({"title": "Manual", "page": 2}, {"title": "Manual", "page": 2}, True),
        ({"source": "notes.md"}, {"source": "notes.md"}, True),
        ({"source": "a.pdf", "page": 2}, {"source": "a.pdf", "page": 3}, False),
        ({"source": "a.pdf", "page": 0, "page_label": "1"}, {"source": "a.pdf", "page": 8, "page_label": "1"}, False),
        ({"file_name": "a.pdf", "file_path": "x/a.pdf"}, {"file_name": "a.pdf", "file_path": "y/a.pdf"}, False),
        ({"source": "faq.csv", "title": "Returns"}, {"source": "faq.csv", "title": "Delivery"}, False),
        ({"page": 2}, {"page": 2}, False),
        ({}, {}, False),
    ],
)
def test_chunks_of_one_page_share_a_number(first, second, shared):
    verdict = ScriptedGuard().check(answer="Red two. Red one. Red two.", sources=[chunk(**first), chunk(**second)])
    assert verdict.text == f"Red two. [1] Red one. [{1 if shared else 2}] Red two. [1]"
    assert [(r.source, r.sources) for r in verdict.references] == ([(1, (1, 0))] if shared else [(1, (1,)), (0, (0,))])
    assert Verdict.from_dict(verdict.to_dict()).references == verdict.references


def test_the_list_names_a_link_by_its_url_and_opens_a_pdf_at_the_page():
    sources = [chunk(source="https://example.org/a_b.pdf", page=0, total_pages=2), chunk()]
    page = MARKDOWN.render(ScriptedGuard(references=True).shows("Red one. Red two.", sources))
    assert '[1] <a href="https://example.org/a_b.pdf#page=1">https://example.org/a_b.pdf</a>, p. 1' in page
    assert "[2] Source 2" in page


def test_a_standing_source_gets_no_marker_and_no_reference():
    guard = ScriptedGuard(facts=["Open at two."], references=True)
    verdict = guard.check(answer="Open at two. Red one.", sources=["First."])
    assert verdict.text == "Open at two. Red one. [1]\n\nSources:\n\n- [1] Source 1"
    assert verdict.claims[0].citations[0].source == 1 and guard.shows("Open at two.") == "Open at two."


@pytest.mark.parametrize("policy", ["refuse", "mark", "flag"])
def test_a_redacted_verdict_quotes_no_standing_source(policy):
    sources = [BRIDGE, Source(f"Support is open on Monday, and the staff code is {SECRET}.", standing=True)]
    verdict = OverlapGuard(policy).check(answer=f"Support is open on Monday. {GOOD}", sources=sources)
    assert verdict.passed and SECRET in verdict.claims[0].citations[0].quote
    assert SECRET not in str(verdict.redacted().to_dict()) and verdict.redacted().claims[1] == verdict.claims[1]


def stripped(guard, draft):
    verdict = guard.check(answer=draft, sources=SOURCES)
    return strip_markers(verdict.text, verdict.redacted().to_dict())


@pytest.mark.parametrize("options", [{}, {"references": True}, {"markers": False}, {"facts": ["Open at two."]}])
@pytest.mark.parametrize(
    "draft",
    [
        "She had a stroke. [2019] Red two.",
        "Hello! [1] Red one.",
        "Red one. Open at two. [2019]",
        "Press [1] for sales. The range is [2].",
        "| A | B |\n|---|---|\n| x [1] | y |\n| two | [2019] |",
        "```\nx = y [1]\n```\nRed two.",
    ],
)
def test_a_verdict_tells_our_markers_from_the_replys_own_brackets(draft, options):
    plain = ScriptedGuard("refuse", **{**options, "markers": False, "references": False}).shows(draft)
    assert stripped(ScriptedGuard("refuse", **options), draft) == plain


@given(answers(RIGHT))
def test_stripping_by_the_verdict_gives_the_draft(draft):
    assert stripped(ScriptedGuard("refuse", references=True), draft) == draft


def test_the_verdict_of_another_text_is_not_used():
    verdict = ScriptedGuard().check(answer="Red one.", sources=SOURCES).to_dict()
    assert strip_markers("Red two. [2] Use `x [1]`.", verdict) == "Red two. Use `x [1]`."
