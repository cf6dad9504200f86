"""The examples and the README's code, run as they are written."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from rag_attrib.cli import main
from rag_attrib.guard.guard import DEFAULT_REFUSAL

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")
pytestmark = pytest.mark.model


@pytest.fixture(autouse=True)
def beside_the_examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def run(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    return capsys.readouterr().out


def test_the_demo_cites_a_manual_and_refuses_what_it_does_not_say(capsys):
    code, invented, paraphrase, contradiction = run("demo", capsys).split("User sees:")[1:]
    assert 'Guard(verifier="/srv/models")' in code and "[1] verifier.md › Offline use" in code
    assert invented.strip().startswith(DEFAULT_REFUSAL) and contradiction.strip() == DEFAULT_REFUSAL
    assert "which is quicker. [1]" in paraphrase


def test_a_chain_gives_a_cited_answer_and_refuses_an_invented_one(capsys):
    output = run("chain", capsys)
    assert re.search(r"1932.* \[1\]", output) and "[1] bridge.txt" in output and output.endswith(f"{DEFAULT_REFUSAL}\n")


def test_the_docs_own_verifier(scorer):
    (block,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "verifier.md").read_text("utf-8"), re.S)
    exec(block.replace("Guard(verifier", "Guard(scorer, verifier"), names := {"scorer": scorer})
    verdicts = [
        names["guard"].check(answer=f"The door is {it}.", sources=["The door is red."]) for it in ("red", "blue")
    ]
    assert [verdict.status for verdict in verdicts] == ["grounded", "ungrounded"]


@pytest.mark.parametrize("name", ["agent", "query_engine", "chat_engine"])
def test_each_example_gives_a_cited_answer(name, capsys):
    assert re.search(r"1932.*\[1\]", run(name, capsys))


def test_a_wrong_draft_is_repaired(capsys):
    assert re.fullmatch(r"ungrounded: .*1952.*\ngrounded: .*1932.*\n.*1932\. \[1\]\n", run("repair", capsys))


def test_shadow_delivers_every_answer_and_reports_afterwards(capsys):
    *answers, right, wrong = run("shadow", capsys).splitlines()
    assert answers == [f"The Karvel Bridge opened to traffic in {year}." for year in (1932, 1952)]
    assert (right, wrong) == (f"grounded: {answers[0]}", f"ungrounded: {answers[1]}")


def test_the_readme(tmp_path, monkeypatch, capsys):
    """Its commands come first, since the last of its code reads what they write."""
    from langchain_parts import llm, retriever
    from llamaindex_parts import index

    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"^rag-attrib (.*)$", README, re.M)
    assert commands and [main(shlex.split(command, comments=True)) for command in commands] == [0] * len(commands)
    capsys.readouterr()

    names = {
        "chain": retriever | (lambda found: f"{found[0].page_content}\nWhen did the bridge open?") | llm,
        "index": index,
    }
    blocks = re.findall(r"```python\n(.*?)```", README, re.S)
    for block in blocks:
        exec(block, names)
    promised = [line for block in blocks for line in re.findall(r"^print\(.*\)  # (.*)$", block, re.M)]
    assert promised and capsys.readouterr().out.splitlines() == promised
    assert "[1]" in names["chain"].invoke("When did the Karvel Bridge open?").text
    assert "[1]" in str(names["engine"].query("When did the Karvel Bridge open?"))
    assert names["guard"].calibration and (tmp_path / "report.html").exists()
