"""One answer for a chat window."""

import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from rag_attrib import Source
from rag_attrib.errors import InputError
from rag_attrib.report import render_answer
from tests.facts import BRIDGE, GOOD, MARKET, SECRET
from tests.report.records import CRASHED, DESIGNED, OPENED, Said, verdict
from tests.scripted import SOURCES, OverlapGuard, ScriptedGuard
from tests.strategies import PIECES, RIGHT, WRONG, answers

NAMED = [Source(MARKET, "Market"), Source(f"# History\n\n{BRIDGE}", "Bridge", url="https://example.org/b")]
CHAT = (
    '<!doctype html><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    '<body style="margin:0"><div style="height:100vh;overflow:auto;display:grid;align-content:end">{}</div>'
)
TAGS = (
    "div style p br hr h1 h2 h3 h4 h5 h6 ul ol li blockquote pre code em strong s a span bdi table thead tbody tr th td"
)
ATTRIBUTES = {"class", "dir", "tabindex", "role", "href", "target", "rel", "title", "start", "style"}
HOSTILE = [
    "<script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    '"><svg onload=alert(1)>',
    "</style></span></div>",
    "[a](javascript:alert(1))",
    "[a](JaVa&#115;cript:alert(1))",
    "![a](data:text/html,x)",
    "<javascript:alert(1)>",
    "[a]\n\n[a]: vbscript:x",
]
MARKUP = ["![a](https://example.org/i)", '[b](https://example.org "', '")', "[![", "]()", "⟦\ud8000⟧", "&#xD800;", "99"]
hostile = st.lists(st.sampled_from(HOSTILE) | st.sampled_from(MARKUP + PIECES), max_size=10).map("".join)


class Parsed(HTMLParser):
    """Fails on markup that is not ours, or is not closed. `text` is what shows while no card is open."""

    def __init__(self, fragment):
        super().__init__()
        self.open, self.text, self.cards, self.links = [], "", [], []
        self.feed(fragment.encode().decode())
        assert not self.open and fragment.count("<style") == 1

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        assert tag in TAGS.split() and given.keys() <= ATTRIBUTES
        assert re.fullmatch(r"(text-align:\w+)?", given.get("style", ""))
        assert re.match(r"https?://|mailto:|$", given.get("href", ""), re.I)
        self.links += [given["href"]] if tag == "a" else []
        self.cards += [""] * (given.get("class") == "ra-card")
        self.open += [] if tag in ("br", "hr") else [(tag, given.get("class"))]

    def handle_endtag(self, tag):
        assert self.open.pop()[0] == tag

    def handle_data(self, data):
        if ("span", "ra-card") in self.open:
            self.cards[-1] += data
        elif self.open[-1][0] != "style":
            self.text += data


@settings(max_examples=150)
@given(hostile, hostile, hostile, st.sampled_from(["mark", "flag", "trim"]))
def test_no_answer_source_or_title_gives_markup_that_acts(answer, source, title, policy):
    sources = [Source(f"{answer}\n\n{source}", title, url=title, metadata={"page_label": title, "section": source})]
    guard = OverlapGuard(policy, references=True, refusal=answer)
    Parsed(render_answer(guard.check(answer=f"{answer} {source}\n\nThe toll is 7.", sources=sources)))


@pytest.mark.parametrize("text", HOSTILE[:5])
def test_html_and_script_links_are_shown_as_they_were_written(text):
    said = OPENED._replace(text=f"It opened {text} then.")
    parsed = Parsed(render_answer(verdict(said, sources=[Source(BRIDGE, text, url="javascript:alert(1)")])))
    assert parsed.text.strip() == f"{said.text} [1]" and parsed.cards == [said.quotes[0] + text] and not parsed.links


def test_an_image_is_a_link_and_loads_nothing():
    answer = "![A map](https://example.org/m.png) [![b](https://example.org/b.png)](https://example.org/)"
    parsed = Parsed(render_answer(ScriptedGuard("flag").check(answer=answer, sources=SOURCES)))
    assert parsed.links == ["https://example.org/m.png", "https://example.org/"] and parsed.text.strip() == "A map b"


@settings(max_examples=100)
@given(answers(RIGHT + WRONG), st.sampled_from([" [unverified]", " *(?)*", "|†"]))
def test_every_marker_and_mark_has_a_card_and_no_other_bracket_does(answer, mark):
    sources = [Source("First.", "One"), Source("Second.", "Two")]
    checked = ScriptedGuard("mark", mark=mark).check(answer=answer, sources=sources)
    parsed, kinds = Parsed(render_answer(checked)), [addition.kind for addition in checked.additions]
    assert ["mark" if card.startswith("The sources") else "marker" for card in parsed.cards] == [
        kind for kind in kinds if kind in ("mark", "marker")
    ]
    assert "\ufffd" not in parsed.text and "```" not in parsed.text


@pytest.mark.parametrize("policy", ["refuse", "trim"])
def test_it_shows_no_more_than_the_redacted_verdict(policy):
    full = verdict(OPENED, CRASHED, policy=policy, sources=NAMED)
    fragment = render_answer(full)
    assert fragment == render_answer(full.redacted()) == render_answer(full.redacted().to_dict())
    assert Parsed(fragment).text.split() == full.text.split() and SECRET not in fragment


def test_the_apps_own_prompt_is_never_quoted():
    checked = verdict(OPENED, CRASHED, policy="mark", sources=[Source(f"{BRIDGE} {MARKET}", standing=True)])
    assert Parsed(render_answer(checked.redacted())).cards == [f"The sources don't state this.In doubt: {SECRET}"]


@pytest.mark.parametrize("answer", ["会员可以免费退货。", "Yes.", "- Free\n- Pro"])
def test_a_marker_gives_no_direction(answer):
    assert (
        'dir="rtl"'
        not in render_answer(ScriptedGuard("refuse").check(answer=answer, sources=SOURCES)).split("</style>")[1]
    )


def test_bold_text_ends_at_a_stop_that_no_space_follows():
    page = render_answer(ScriptedGuard("refuse").check(answer="**配送：**两天内送达。", sources=SOURCES))
    assert "<strong>配送：</strong>两天内送达。" in page


def test_the_code_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "report.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names := {"verdict": verdict(OPENED)})
    assert Parsed(names["html"]).cards == list(OPENED.quotes)


def test_what_is_no_verdict_is_named():
    with pytest.raises(InputError, match="not str"):
        render_answer(GOOD)


def test_it_imports_no_torch():
    code = "import sys, rag_attrib.report; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("way", ["hover", "focus", "tap"])
def test_a_card_opens_inside_the_window(browser, way):
    page = browser.new_page(viewport={"width": 360, "height": 500}, has_touch=way == "tap", java_script_enabled=False)
    page.set_content(CHAT.format(render_answer(verdict(OPENED, DESIGNED, CRASHED, policy="mark", sources=NAMED))))
    cards = [
        [OPENED.quotes[0], "Bridge › History"],
        [DESIGNED.quotes[0], "Bridge › History"],
        ["The sources don't state this.", f"In doubt: {SECRET}", "Their nearest sentence:", CRASHED.quotes[0]],
    ]
    for note, lines in zip(page.locator(".ra-note").all(), cards, strict=True):
        expect(page.locator(".ra-card:visible")).to_have_count(0)
        getattr(note, way)()
        expect(page.locator(".ra-card:visible")).to_be_in_viewport(ratio=0.99)
        assert page.locator(".ra-card:visible > span").all_inner_texts() == lines
        (page.touchscreen.tap if way == "tap" else page.mouse.click)(5, 5)
    assert "#:~:text=The%20engineer" in page.locator(".ra-card a").last.get_attribute("href")
    page.close()


@pytest.mark.parametrize(
    ("answer", "ways"),
    [
        ("Google Authenticator هو التطبيق المطلوب.", ["rtl"]),
        ("The word שלום means peace.", ["ltr"]),
        ("`pip install a b c` https://example.org/a يثبت الحزمة.", ["rtl"]),
        (
            "هذه هي التطبيقات التي نقبلها في الشركة اليوم وغدا.\n\nAzure Active Directory مطلوب.\n\nSign in.",
            ["rtl", "rtl", "ltr"],
        ),
    ],
)
def test_the_direction_is_that_of_most_of_the_text(show, answer, ways):
    page = show(CHAT.format(render_answer(verdict(Said(answer, 0.9, OPENED.quotes)))))
    assert page.locator("p").evaluate_all("(all) => all.map((p) => getComputedStyle(p).direction)") == ways
