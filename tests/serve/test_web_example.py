"""examples/web_app.py as it is written, in a browser, with a scripted LLM and the guard behind a server."""

import re
import runpy
import sys
import threading
from types import SimpleNamespace

import pytest
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.retrievers import BaseRetriever
from playwright.sync_api import expect

from tests.facts import BAD, BRIDGE, GOOD, SECRET
from tests.report import conftest as report
from tests.serve.servers import PATIENCE, ROOT, running

MARKUP = "<img src=x onerror=alert(1)>"
browser = report.browser


@pytest.fixture(scope="module", autouse=True)
def loopback_is_reachable():
    """The browser's rule that resolves no name also covers addresses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "QUIET", [f"{f}, EXCLUDE 127.0.0.1" if "resolver" in f else f for f in report.QUIET])
        yield


class Found(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document(BRIDGE, metadata={"title": MARKUP})]


def test_sentences_arrive_while_the_llm_writes_and_then_show_their_evidence(guard_server, browser, monkeypatch):
    go_on = threading.Event()

    class Pausing(FakeListChatModel):
        _astream = FakeListChatModel.__base__._astream

        def _stream(self, *_, **__):
            for word in re.findall(r"\s*\S+", f"{GOOD} {BAD}"):
                assert word != " crashed" or go_on.wait(PATIENCE)
                yield ChatGenerationChunk(message=AIMessageChunk(word))

    monkeypatch.setitem(sys.modules, "langchain_parts", SimpleNamespace(llm=Pausing(responses=[""]), retriever=Found()))
    monkeypatch.setenv("RAG_ATTRIB_SERVER", guard_server)
    app, seen = runpy.run_path(str(ROOT / "examples" / "web_app.py"))["app"], []
    with running(app) as url:
        page = browser.new_page()
        page.on("request", lambda request: seen.append(request.url))
        page.on("pageerror", seen.append)
        page.goto(url)
        page.get_by_role("button", name="Ask").click()
        answer = page.locator("#answer")
        expect(answer).to_have_text(f"{GOOD} [1]", timeout=PATIENCE * 1000)
        go_on.set()
        answer.locator(".ra-marker").hover()
        expect(answer.get_by_text("after the council spent six years")).to_be_visible()
        assert MARKUP in answer.inner_text() and SECRET not in page.content()
    assert seen == [f"{url}/", f"{url}/ask"]
