import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from rag_attrib.report import render_page

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH, and CHROMIUM is not set")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens records, or a finished page, as a file. No page may fail, use the network, or scroll sideways."""
    page, trouble, opened = browser.new_page(), [], []
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "blob:")) or trouble.append(request.url))

    def show(content, size=(1280, 800), at=""):
        opened.append(tmp_path / f"page-{len(opened)}.html")
        opened[-1].write_text(content if isinstance(content, str) else render_page(content), encoding="utf-8")
        page.set_viewport_size({"width": size[0], "height": size[1]})
        page.goto(opened[-1].as_uri() + at)
        return page

    yield show
    assert not trouble and page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.close()
