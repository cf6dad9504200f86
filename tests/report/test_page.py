import html
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from rag_attrib import Source
from rag_attrib.report import render_page
from tests.facts import ALSO_GOOD, BRIDGE, GOOD, QUESTION

SCRIPT = "</script><script>document.title = 'hacked'</script><img src=x onerror=alert(1)>"
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def verdict(guard):
    sources = [
        Source(f"🎉 {SCRIPT}", SCRIPT, url="javascript:alert(1)"),
        Source(f"🌉 {BRIDGE}", "Bridge", url="https://example.org/b"),
    ]
    return guard.check(question=QUESTION, answer=f"✅ {GOOD} {ALSO_GOOD} It was rebuilt in 1957.", sources=sources)


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH, and CHROMIUM is not set")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=[*QUIET, "--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def show(browser):
    page, trouble = browser.new_page(viewport={"width": 380, "height": 700}), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: trouble.append(request.url))
    yield lambda content: page.set_content(content) or page
    assert page.evaluate("document.documentElement.scrollWidth") <= 380 and not trouble
    page.close()


def test_choosing_a_claim_lights_up_its_evidence(show, verdict):
    page = show(verdict.to_html())
    assert "against a threshold of 0.50" in page.inner_text("#detail") and "1957" in page.inner_text(
        "#detail .fault >> nth=-1"
    )
    page.click(".claim >> nth=0")
    assert page.inner_text('mark[data-tag="evidence 1"]') == verdict.claims[0].citations[0].quote
    page.keyboard.press("ArrowRight")
    assert page.inner_text('mark[data-tag="evidence 1"]') == "The engineer Ilse Marrow designed the steel arch."
    assert page.inner_text('.claim[aria-pressed="true"]') == ALSO_GOOD


def test_users_text_stays_text(show, verdict):
    page = show(verdict.to_html())
    assert page.inner_text(".sources").count(SCRIPT) == 2 and page.title() == "Evidence report"
    assert [link.get_attribute("href") for link in page.locator("a").all()] == ["https://example.org/b"]
    assert page.locator("img").count() == 0


def test_a_thousand_answers_open_with_a_summary(show, verdict):
    record = verdict.to_dict()
    page = show(render_page({**record, "question": f"Q{n}", "support": (999 - n) / 1000} for n in range(1000)))
    assert "50.0%" in page.inner_text("#refused") and page.locator(".rows li").count() == 50
    page.fill("#threshold", "0.2")
    assert "20.0%" in page.inner_text("#refused")
    page.press(".rows button >> nth=0", "Enter")
    assert page.inner_text("#answer h2") == "Q999"
    page.click("text=All answers")
    assert page.evaluate("document.activeElement.innerText").count("Q999") == 1


def test_it_works_inline_in_a_notebook(show, verdict):
    assert html.escape(verdict.to_html()) in verdict._repr_html_()
    assert GOOD in show(verdict._repr_html_()).frame_locator("iframe").locator(".draft").inner_text()
