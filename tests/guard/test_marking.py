import argparse
import re

import pytest
from markdown_it import MarkdownIt

from rag_attrib import AnswerStream, SetupError, Source, Verdict
from rag_attrib.cite.markers import strip_markers, without_citations
from rag_attrib.cli.options import add_guard, make_guard
from rag_attrib.guard.guard import DEFAULT_REFUSAL
from tests.scripted import SOURCES, ScriptedGuard

GOOD, BAD, MORE = "The hall is red.", "The toll is 99 euros.", "The mill is old."


def marked(draft, sources=SOURCES, **options):
    return ScriptedGuard("mark", **options).check(answer=draft, sources=sources)


def test_the_answer_is_delivered_whole_with_its_doubts():
    verdict = marked(f"{GOOD} {BAD} It is paid here.").redacted()
    assert verdict.text == f"{GOOD} [1] {BAD} [unverified] It is paid here. [1]"
    assert (verdict.status, verdict.passed) == ("ungrounded", False)
    assert all(verdict.text[slice(*claim.shown)] == claim.text for claim in verdict.claims)
    added = [(verdict.text[a.start : a.end], a.kind) for a in verdict.additions]
    assert added == [(" [1]", "marker"), (" [unverified]", "mark"), (" [1]", "marker")]
    assert Verdict.from_dict(verdict.to_dict()).additions == verdict.additions


@pytest.mark.parametrize(
    ("draft", "expected"),
    [
        (BAD, f"{BAD} [unverified]"),
        ("| A | B |\n|---|---|\n| x | 99 |", "| A | B |\n|---|---|\n| x | 99 [unverified] |"),
        ("| A |\n|---|\n| 99 | hidden |", "| A |\n|---|\n| 99 [unverified] | hidden |"),
        ("| A |\n|---|\n| 99 \\| |", "| A |\n|---|\n| 99 \\| [unverified] |"),
        ("1. Run:\n```\n99\n```\n2. Go!", "1. Run:\n```\n99\n```\n\n[unverified]\n\n2. Go!"),
        ("- ```\n  99\n  ```", "- ```\n  99\n  ```\n\n  [unverified]"),
        ("```py\nx = 99", "```py\nx = 99\n```\n\n[unverified]"),
        ("Run:\n\n    make 99", "Run:\n\n    make 99\n\n[unverified]"),
        ("$$\nx = 99\ny = 99\n$$", "$$\nx = 99\ny = 99\n$$\n\n[unverified]"),
        ('Send:\n\n{"a": [99, {"b": 1}]}', 'Send:\n\n{"a": [99, {"b": 1}]} [unverified]'),
        ("门票是99元。(好!", "门票是99元。 [unverified] (好!"),
        ("It is 99.\\\nGo!", "It is 99. [unverified]\\\nGo!"),
    ],
)
def test_a_mark_is_never_left_out_and_never_breaks_the_markdown(draft, expected):
    assert marked(draft).text == expected


@pytest.mark.parametrize(
    "link",
    [
        "[the page](https://pay.example.org/a)",
        '[the page](<//pay.example.org> "Pay")',
        "[the page](/pay)",
        "![a map](https://pay.example.org/a.png)",
        "https://pay.example.org/a?b=c.example.com",
        "https://brix.example.co",
        "the desk, " * 60 + "or https://pay.example.org",
        "www.pay.example",
        "pay.example.org",
        "请访问www.pay.example了解",
        "详见pay.example.org的说明",
        "help@pay.example.org",
        "<https://pay.example.org>",
        "<tel:123>",
        '<a href="https://pay.example.org">the page</a>',
        "<img src=//pay.example.org/a.png>",
        "a ` mark and https://pay.example.org",
        "[the page][a].\n\n[a]: https://pay.example.org/99",
        '.\n\n<div>`<a href="//pay.example.org/99">here</a>`</div>',
    ],
)
def test_an_invented_link_is_not_left_clickable(link):
    draft = f"Pay 99 at {link}"
    verdict = marked(draft, ["Pay at https://brix.example.com."])
    assert not re.search(r"<a |<img |://|\w[.@]example|www\.\w", MarkdownIt().render(verdict.text))
    assert strip_markers(verdict.text, verdict.to_dict()) == draft


@pytest.mark.parametrize(
    "draft",
    [
        "Pay 99 at [the page](https://brix.example.com/pay/).",
        "Pay 99 at https://docs.example.com or help@brix.example.com.",
        "Send 99 with `curl https://a.example` and sys.argv.",
    ],
)
def test_a_sources_link_and_code_stay_as_they_are(draft):
    source = Source(
        "[Pay](https://brix.example.com/pay), or ask help@brix.example.com.", url="https://docs.example.com"
    )
    assert marked(draft, [source]).text == f"{draft} [unverified]"


def test_the_refusal_is_given_with_no_sources_on_an_error_and_for_json():
    broken = ScriptedGuard("mark")
    broken.assess = lambda request: 1 / 0
    no_sources = ScriptedGuard("mark")
    no_sources.assess = lambda request: (None, ScriptedGuard.assess(no_sources, request)[1])
    for guard, draft in [(broken, f"{GOOD} {BAD} {MORE}"), (no_sources, f"Hello! {BAD} {MORE} {GOOD}")]:
        assert list(AnswerStream(guard, sources=[], reasoning=False).gate(draft)) == [DEFAULT_REFUSAL]
    assert marked('{"toll": 99}').text == DEFAULT_REFUSAL


def test_it_streams_sentence_by_sentence():
    stream = AnswerStream(ScriptedGuard("mark", reasoning=False), sources=SOURCES)
    assert list(stream.gate(re.findall(r"\s*\S+", f"Do this:\n1. {GOOD}\n2. {BAD}\n3. {MORE}"))) == [
        f"Do this:\n1. {GOOD} [1]",
        f"\n2. {BAD} [unverified]",
        f"\n3. {MORE} [1]",
    ]


@pytest.mark.parametrize("options", [{}, {"mark": " (?)", "trim_notice": "Cut.", "references": True}])
@pytest.mark.parametrize("policy", ["mark", "trim"])
def test_what_was_added_is_taken_out_of_the_history_with_or_without_the_verdict(policy, options):
    guard, kept = ScriptedGuard(policy, **options), f"{GOOD} Type `a [unverified] (?)`."
    draft = f"{kept} {BAD}\n\n```\n99\n```"
    verdict = guard.check(answer=draft, sources=SOURCES)
    expected = draft if policy == "mark" else kept
    assert guard.unmarked(verdict.text) == guard.unmarked(verdict.text, verdict) == expected != verdict.text


def test_a_verdict_that_was_stored_without_additions_still_tells_the_markers():
    stored = marked("She had a stroke. [2019] Red two.").to_dict()
    del stored["additions"]
    assert strip_markers(stored["text"], stored) == "She had a stroke. [2019] Red two."


def test_without_its_citations_a_text_keeps_its_marks():
    assert without_citations(marked(f"{GOOD} {BAD}", references=True)) == f"{GOOD} {BAD} [unverified]"


def test_the_mark_may_be_any_line():
    assert marked(f"{BAD}\n\n| A |\n|---|\n| 99 |", mark=" |?|").text == f"{BAD} |?|\n\n| A |\n|---|\n| 99 \\|?\\| |"


@pytest.mark.parametrize("wrong", [{"mark": " "}, {"mark": None}, {"mark": "a\nb"}, {"trim_notice": True}])
def test_a_mark_or_notice_that_is_no_line_raises(wrong):
    with pytest.raises(SetupError, match=next(iter(wrong))):
        ScriptedGuard("mark", **wrong)


def test_the_command_takes_the_policy_and_its_texts():
    parser = argparse.ArgumentParser()
    add_guard(parser)
    guard = make_guard(parser.parse_args(["--on-ungrounded", "mark", "--mark", " (?)", "--trim-notice", ""]))
    assert (guard.on_ungrounded, guard.mark, guard.trim_notice) == ("mark", " (?)", "")
