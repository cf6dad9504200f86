"""The code on the LangChain page, run as it is written."""

import json
import re
from pathlib import Path

import pytest

from tests.facts import GOOD
from tests.langchain.parts import Structuring, retriever

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")
PAGE = Path(__file__).parents[2] / "docs" / "langchain.md"


def test_the_page(make_guard, monkeypatch, capsys):
    monkeypatch.setattr("rag_attrib.Guard", lambda on_ungrounded="refuse": make_guard(on_ungrounded))
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.S)
    names = {"retriever": retriever(), "llm": Structuring(reply=GOOD, fields=json.dumps({"answer": GOOD}))}
    for block in blocks:
        exec(block, names)
    promised = [re.findall(r"^print\(.*\)  # (.*)$", block, re.M) for block in blocks]
    assert len(blocks) >= 8 and all(promised)
    assert capsys.readouterr().out.splitlines() == [line for lines in promised for line in lines]
