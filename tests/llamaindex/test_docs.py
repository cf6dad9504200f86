"""The code on the LlamaIndex page, run as it is written."""

import ast
import asyncio
import re
from pathlib import Path

import pytest

from tests.facts import GOOD
from tests.llamaindex.parts import Scripted, index

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
PAGE = Path(__file__).parents[2] / "docs" / "llamaindex.md"


class Structuring(Scripted):
    def _turn(self, messages, tools):
        if tools and tools[0].metadata.name == "Reply":
            return Scripted(reply="", tool="Reply", arguments={"answer": GOOD})._turn(messages, tools)
        return super()._turn(messages, tools)


def test_the_page(make_guard, monkeypatch, capsys):
    monkeypatch.setattr("rag_attrib.Guard", make_guard)
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.S)
    names = {"index": index(), "llm": Structuring(reply=GOOD), "__name__": __name__}
    for block in blocks:
        awaited = eval(compile(block, PAGE.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if awaited:
            asyncio.run(awaited)
    names["Settings"].callback_manager.remove_handler(names["handler"])
    promised = [re.findall(r"^print\(.*\)  # (.*)$", block, re.M) for block in blocks]
    assert len(blocks) >= 8 and all(promised)
    assert capsys.readouterr().out.splitlines() == [line for lines in promised for line in lines]
