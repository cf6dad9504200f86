"""The page as a whole: what it takes, what it makes of users' text, and its place in a notebook."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from rag_attrib import Source
from rag_attrib.errors import InputError
from rag_attrib.report import in_frame, render_page
from tests.facts import BRIDGE, GOOD, MARKET, SECRET
from tests.report.records import CRASHED, OPENED, Said, audit, record, spread, verdict

SCRIPT = "</script><script>document.title = 'hacked'</script><img src=x onerror=alert(1)>"
BELOW_CELLS = '<input autofocus id="cell"><div style="height:2000px"></div>'


def test_users_text_stays_text(show):
    sources = [
        Source(f"🎉 {SCRIPT} \ud83d", SCRIPT, url="javascript:alert(1)"),
        Source(f"🌉 {BRIDGE}", "Bridge", url="https://example.org/b"),
    ]
    hostile = {**record(OPENED, sources=sources, question=SCRIPT), "id": SCRIPT, "metadata": {"user": SCRIPT}}
    page = show(audit([hostile, hostile]))
    assert page.inner_text("#rows").count(SCRIPT) == 4
    page.click("#rows a")
    assert page.inner_text("#sources").count(SCRIPT) == 2 and page.inner_text("mark") == OPENED.quotes[0]
    links = [link.get_attribute("href").partition("#")[0] for link in page.locator("#answer a").all()]
    assert links == ["https://example.org/b"] * 2  # the sentence, and its source
    assert page.locator("img").count() == 0 and page.title() == "Evidence report"


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_verdict_of_each_format_opens(show, version):
    stored = json.loads((Path(__file__).parents[1] / "data" / f"verdict-v{version}.json").read_bytes())
    page = show([stored])
    assert stored["reason"] in page.inner_text("#banner") and stored["text"] in page.inner_text("#shown")
    assert page.inner_text("mark") == stored["claims"][1]["nearest"]["quote"]


def test_a_redacted_verdict_shows_what_it_still_has(show):
    page = show(verdict(OPENED, CRASHED, policy="trim").redacted().to_html())
    assert page.locator(".claim").all_inner_texts() == [GOOD, "(withheld)"] and SECRET not in page.content()
    page.keyboard.press("ArrowLeft")
    assert OPENED.quotes[0] in page.inner_text("#detail")


def test_no_records_make_an_empty_page(show):
    assert "0 of 0 answers passed" in show([]).inner_text("#passed")


def test_what_is_no_verdict_is_named():
    with pytest.raises(InputError, match="Record 2 is not a saved verdict"):
        render_page([record(OPENED), {"answer": GOOD}])


def test_a_source_is_stored_once():
    assert render_page(spread(20)).count(MARKET) == 1


@pytest.mark.parametrize("at_first", ["", "display:none", "width:200px"])
def test_a_frame_shows_evidence_and_leaves_the_notebook_alone(show, at_first):
    long = [f"{'A line about nothing. ' * 300}{BRIDGE}", f"{'Another such line. ' * 300}{MARKET}"]
    output = verdict(OPENED, CRASHED, sources=long)._repr_html_()
    page = show(f'{BELOW_CELLS}<div id="output" style="{at_first}">{output}</div>')
    frame = page.frame_locator("iframe")
    expect(frame.locator("#banner")).to_contain_text("Refused")
    page.evaluate("output.style = ''")
    assert page.evaluate("[scrollY, document.activeElement.id]") == [0, "cell"]
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    place = page.evaluate("scrollY")
    expect(frame.locator("mark")).to_be_in_viewport(ratio=1)
    frame.locator(".claim").first.click()
    expect(frame.locator("mark")).to_have_text(OPENED.quotes[0])
    expect(frame.locator("mark")).to_be_in_viewport(ratio=1)
    assert page.evaluate("scrollY") == place


def test_a_frame_with_many_answers_works_without_an_address_or_storage(show):
    page = show(in_frame(render_page(spread(3))))
    frame, history = page.frame_locator("iframe"), page.evaluate("history.length")
    frame.locator("#rows a").first.click()
    page.keyboard.press("u")
    expect(frame.locator("#answer h2")).to_have_text("Question 2?")
    page.keyboard.press("Escape")
    expect(frame.locator("#progress")).to_contain_text("download them before you leave")
    with page.expect_download() as download:
        page.keyboard.press("d")
    assert json.loads(download.value.path().read_text())["key"] == "k1"
    assert page.evaluate("[history.length, location.hash]") == [history, ""]


@pytest.mark.parametrize("size", [(1280, 800), (390, 700)])
def test_the_lens_has_a_legend_and_ranks_its_components(show, size):
    heads = [[(7 * (4 * layer + head)) % 12 / 10 for head in range(4)] for layer in range(3)]
    lens = {
        "sentence": {"quote": OPENED.quotes[0]},
        "heads": heads,
        "head_gain": [[-jsd for jsd in layer] for layer in heads],
        "mlps": [0.2, 2.0, 0.5],
        "attention_gain": [0.0, 0.1, 0.2],
        "mlp_gain": [0.3, 0.4, 0.5],
        "correlation": {"attention": 0.5, "mlp": None},
        "tokens": ["It", " opened", "�"],  # as an earlier release saved a part of a character
        "decoded": [["a", "b", "�"], ["It", "b", "�"], ["It", " opened", "�"]],
    }
    page = show([{**record(Said("It opened.", 0.9, OPENED.quotes)), "lens": lens}], size)
    page.keyboard.press("l")
    top_heads, top_mlps = (page.get_by_role("list", name=name).locator("li") for name in ("Top heads", "Top MLPs"))
    expect(top_heads.first).to_be_in_viewport()
    assert (
        top_heads.count() == 10 and " ".join(top_heads.first.inner_text().split()) == "Layer 1, head 1 1.10 gain -1.10"
    )
    assert [line.split(",")[0] for line in top_mlps.all_inner_texts()] == ["Layer 1", "Layer 2", "Layer 0"]
    assert "2.00" in page.inner_text("#legend") and "attention 0.50, MLPs undefined" in page.inner_text("#legend")
    assert (page.locator("td.top").count(), page.locator("td.match").count()) == (13, 3)
