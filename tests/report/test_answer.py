"""One answer beside its sources."""

import math
import re

import pytest
from playwright.sync_api import expect

from rag_attrib import Source
from tests.facts import BRIDGE, GOOD, MARKET, SECRET
from tests.report.records import CRASHED, DESIGNED, OPENED, Said, audit, record, verdict

RULES = [
    f"Rule {n} of the harbour sets the mooring fee for boats of class {n}, and the hours of its lock."
    for n in range(90)
]
LONG_SOURCES = [" ".join(RULES[:30]), "\n\n".join(RULES[30:60]), " ".join([*RULES[60:], MARKET])]
LONG_ANSWER = [
    Said(f"Boats of class {n} pay the mooring fee that the harbour has set for them in its rules.", 0.9, (RULES[n],))
    for n in (29 * step % 90 for step in range(24))
]


@pytest.mark.parametrize("size", [(1280, 800), (1366, 650), (390, 700)])
def test_a_chosen_claim_and_its_evidence_are_in_the_viewport(show, size):
    scattered = LONG_ANSWER[1]._replace(quotes=(RULES[29], RULES[2], RULES[88], RULES[45]))
    said = [LONG_ANSWER[0], scattered, *LONG_ANSWER[2:], CRASHED]
    question = "Which boats pay which mooring fee, and when is each of the locks open? " * 6
    page = show(audit([record(*said, sources=LONG_SOURCES, question=question)] * 2), size, "#answer=k1")

    def in_view(quote, rank=0):
        expect(page.locator(f'mark[data-rank="{rank}"]')).to_have_text(quote)
        for part in (f'mark[data-rank="{rank}"]', '.claim[aria-pressed="true"]', "#banner", "#detail strong"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.99)

    in_view(CRASHED.quotes[0])
    page.keyboard.press("ArrowLeft")
    in_view(said[-2].quotes[0])
    for index in (0, 11, 1):
        page.locator(".claim").nth(index).click()
        in_view(said[index].quotes[0])
    page.keyboard.press("e")
    in_view(RULES[2], 1)
    page.locator(".quote").nth(2).click()
    in_view(RULES[88], 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "✗ Refused The sources don't support 1 of 2 claims. Claim 2 is not stated in the sources."),
        ({"policy": "trim"}, "✗ Trimmed The sources don't support 1 of 2 claims. What they support was kept."),
        ({"policy": "mark"}, "✗ Marked The sources don't support 1 of 2 claims. It was delivered whole, with marks."),
        ({"policy": "flag"}, "✗ Flagged The sources don't support 1 of 2 claims. It was delivered as written."),
        ({"sources": []}, "✗ No sources It was refused. The answer makes claims"),
        ({"sources": [], "policy": "flag"}, "✗ No sources It was delivered as written."),
    ],
)
def test_the_top_says_what_became_of_a_failed_answer_and_why(show, options, words):
    expect(show(verdict(OPENED, CRASHED, **options).to_html()).locator("#banner")).to_contain_text(words)


def test_a_repaired_draft_leads_to_the_next_attempt(show):
    first, other = record(CRASHED), record(CRASHED, question="Another?")
    log = [{"key": key, "time": "2026-01-01T00:00:00Z", **one} for key, one in zip("ab", (first, other), strict=True)]
    page = show([*log, {**log[0], **record(OPENED), "key": "c", "repairs": 1}], at="#answer=a")
    assert "Sent back" in page.inner_text("#banner") and page.locator("#shown").count() == 0
    page.click("text=See the next attempt")
    assert page.text_content("#shown") == f"What the guard delivered{GOOD} [1]"
    page.keyboard.press("k")
    assert "Refused" in page.inner_text("#banner")


def test_an_audit_does_not_say_that_users_saw_the_guards_text(show):
    page = show(audit([record(CRASHED)]))
    assert page.locator("#draft h3").all_text_contents() == ["The logged answer", "What the guard would have shown"]


def test_an_opened_answer_follows_the_slider(show):
    page = show(audit([record(OPENED, CRASHED), record(OPENED, DESIGNED)]))
    page.fill("#threshold", "0.2")
    page.click("#rows a")
    assert "✓ Grounded" in page.inner_text("#banner") and "failed its check at 0.50" in page.inner_text("#banner")
    assert "would be delivered whole" in page.inner_text("#shown") and "can't answer" not in page.inner_text("#answer")
    assert page.locator(".fault, .refused, .nearest").count() == 0 and page.inner_text("mark") == CRASHED.quotes[0]
    page.click("text=Show as checked")
    assert page.inner_text(".draft .fault") == SECRET and "can't answer" in page.inner_text("#shown")

    page.keyboard.press("Escape")
    page.fill("#threshold", "0.8")
    page.click("#rows a >> nth=1")
    assert "Claim 2 is below the threshold" in page.inner_text("#banner") and "[1]" not in page.inner_text("#answer")
    assert page.inner_text("mark.nearest") == DESIGNED.quotes[0] and GOOD not in page.inner_text("#shown")


@pytest.mark.parametrize(
    ("policy", "word"), [("refuse", "Refused"), ("trim", "Trimmed"), ("mark", "Marked"), ("flag", "Flagged")]
)
def test_an_answer_that_the_slider_fails_meets_the_logs_policy(show, policy, word):
    page = show([record(OPENED, last, policy=policy) for last in (CRASHED, DESIGNED)], at="#threshold=0.8")
    assert page.locator("#rows .status").all_inner_texts() == [f"✗ {word}"] * 2


def test_what_a_literal_or_the_judge_decided_stays_when_the_slider_moves(show):
    literal = CRASHED._replace(support=0.0, by="literals", supported=False)
    upheld, overruled = (OPENED._replace(support=0.45, by="judge", supported=agrees) for agrees in (True, False))
    page = show(audit(record(said) for said in (literal, overruled, upheld)))
    for threshold in ("0", "1"):
        page.fill("#threshold", threshold)
        assert page.locator("#rows .status").all_inner_texts() == ["✗ Refused", "✗ Refused", "✓ Grounded"]
    assert page.locator(".level").all_inner_texts() == ["literal", "judge", "judge"]
    page.click("#rows a >> nth=2")
    assert "The judge decided" in page.inner_text("#detail") and f"{GOOD} [1]" in page.inner_text("#shown")


def test_rounding_never_puts_a_support_on_the_wrong_side(show):
    pairs = [(0.4999, 0.5), (0.5, 0.5), (0.4641, 0.4637), (0.46366, 0.46366), (0.3, math.nextafter(0.3, 1)), (0, 1e-5)]
    records = audit(record(OPENED._replace(support=support), threshold=threshold) for support, threshold in pairs)
    page = show(records, at="#answer=k1&order=logged")
    for support, threshold in pairs:
        under, *shown = re.search(
            r"Support (<?)(\S+) against a threshold of (\S+)", page.inner_text("#detail")
        ).groups()
        assert (bool(under) or float(shown[0]) < float(shown[1])) == (support < threshold)
        assert float(shown[0]) == pytest.approx(support, abs=0.005)
        page.keyboard.press("j")


def test_sources_carry_the_numbers_of_the_markers(show):
    hours = Said("Support opens at eight.", 0.9, ("Support is open from eight.",))
    sources = [Source(hours.quotes[0], standing=True), Source("Nothing.", "Idle"), MARKET, Source(BRIDGE, "Bridge")]
    rebuilt = Said("The hall was rebuilt.", 0.9, CRASHED.quotes)
    page = show([record(OPENED, rebuilt, hours, sources=sources)])
    assert f"{GOOD} [1] {rebuilt.text} [2] {hours.text}" in page.inner_text("#shown")
    titles = ["[1]Bridge", "[2]Untitled source", "Untitled source · the app's own word", "Idle"]
    assert page.locator("#sources h4").all_inner_texts() == titles


def test_chunks_that_share_a_number_both_show_it(show):
    shared = record(OPENED._replace(quotes=OPENED.quotes + CRASHED.quotes))
    shared["references"] = [{**shared["references"][0], "sources": [1, 0]}]
    assert show([shared]).locator("#sources .marker").all_inner_texts() == ["[1]", "[1]"]


def test_evidence_names_its_section_and_links_to_its_sentence(show):
    guide = Source(f"# History\n\n{BRIDGE}\n\n# Market\n\n{MARKET}", "Guide", url="https://example.org/g")
    page = show([record(OPENED._replace(quotes=OPENED.quotes + CRASHED.quotes), sources=[guide])])
    assert page.locator(".quote .clip").all_inner_texts() == [
        "Evidence in [1]Guide › History",
        "Evidence in [2]Guide › Market",
    ]
    assert page.inner_text("#sources h4") == "[1][2]Guide"
    assert "#:~:text=The%20market" in page.locator(".evidence a").last.get_attribute("href")


def test_each_line_reads_the_way_that_most_of_its_words_do(show):
    arabic = "Google Authenticator هو التطبيق المطلوب."
    sources = [f"An English line comes first, and it is the longer one by far.\n{arabic}"]
    page = show([record(Said(arabic, 0.9, (arabic,)), sources=sources, question=arabic)])
    from_the_right = """(node, words) => {
      const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT), range = new Range();
      while (!walker.nextNode().data.includes(words[0]));
      const [first, later] = words.map((word) => {
        const at = walker.currentNode.data.indexOf(word);
        range.setStart(walker.currentNode, at);
        range.setEnd(walker.currentNode, at + 1);
        return range.getBoundingClientRect().left;
      });
      return first > later;
    }"""
    for part in ("#answer h2", ".draft", "#shown .text", ".words", ".source .text"):
        assert page.locator(part).evaluate(from_the_right, ["Google", "هو"]), part
    assert not page.locator(".source .text").evaluate(from_the_right, ["An", "."])
    assert page.text_content(".source .text") == sources[0]


@pytest.mark.parametrize("text", ["افتتح الجسر عام 1932. صممت Ilse القوس.", "הגשר נפתח בשנת 1932. תכננה Ilse את הקשת."])
def test_lighting_evidence_moves_no_letter_of_a_right_to_left_line(show, text):
    page = show([record(OPENED._replace(quotes=(text.partition(" 1932")[0],)), sources=[text])])
    letter_places = """(body) => {
      const places = [], walker = document.createTreeWalker(body, NodeFilter.SHOW_TEXT), range = new Range();
      while (walker.nextNode()) for (let at = 0; at < walker.currentNode.length; at++) {
        range.setStart(walker.currentNode, at);
        range.setEnd(walker.currentNode, at + 1);
        places.push(range.getBoundingClientRect().left);
      }
      return places;
    }"""
    body = page.locator(".source .text").first
    assert body.locator("mark").count() == 1
    lit = body.evaluate(letter_places)
    body.evaluate("(body) => { body.textContent = body.textContent; }")
    assert lit == pytest.approx(body.evaluate(letter_places), abs=1) and lit[0] > lit[-1]
