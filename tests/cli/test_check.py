import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from rag_attrib.cli import main
from tests.facts import BAD, BRIDGE, GOOD, QUESTION, numbered
from tests.guard.doubts import Even

ROWS = [
    {"id": f"r{n}", "question": question, "answer": f"{fact} é", "sources": [fact]}
    for n in range(3)
    for fact, question in [numbered(n)]
]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
WITHOUT_A_MODEL = (
    "from rag_attrib import cli; from tests.guard.doubts import Even;"
    "cli.options.make_scorer = lambda _: Even(); cli.main()"
)


@pytest.fixture
def check(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("rag_attrib.cli.options.make_scorer", lambda _: Even())

    def run(content, *flags):
        (tmp_path / "log.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
        code = main(["check", str(tmp_path / "log.jsonl"), "--gate", "jsd", "--json", *map(str, flags)])
        output = capsys.readouterr()
        return code, [json.loads(line) for line in output.out.splitlines()], output.err

    return run


def verdicts(records):
    return [(record["id"], record["status"], record["support"], record["answer"]) for record in records]


def test_a_bad_row_is_named_by_line_and_costs_no_other(check):
    code, records, errors = check(
        b"\n".join([b"[1]", LINES[0].encode(), b"{oops", b"", b'{"id": 7, "answer": "x"}', b"\xff", LINES[1].encode()])
    )
    assert code == 3
    assert [(r["line"], r["id"], r["bad_row"]) for r in records] == [
        (1, None, True), (2, "r0", False), (3, None, True), (5, 7, True), (6, None, True), (7, "r1", False)
    ]  # fmt: skip
    assert (
        "Line 3: The line is not JSON" in errors
        and "Line 5: The row has no 'sources'" in errors
        and "4 bad rows" in errors
    )


def test_exit_codes(check):
    assert [check(LINES[0], "--threshold", threshold, "--fail-under", 0.5)[0] for threshold in (0, 1)] == [0, 1]
    assert check("\n")[0] == check(b"PK\x03\x04")[0] == main(["check", "absent.jsonl"]) == 2


def test_it_never_overwrites_its_input_or_another_file(check, tmp_path):
    log, link, other = tmp_path / "log.jsonl", tmp_path / "link.html", tmp_path / "other.jsonl"
    link.symlink_to(log)
    other.write_text(LINES[1])
    for flags in (("-o", log), ("-o", link), ("--html", link), ("-o", other), ("--html", other)):
        assert check(LINES[0], *flags)[0] == 2
    assert (log.read_text(), other.read_text()) == (LINES[0], LINES[1])


def test_a_resume_refuses_other_rows_or_settings(check, tmp_path):
    output = "-o", tmp_path / "out.jsonl"
    assert check(LINES[0], *output)[0] == 0
    assert "another input" in check(LINES[1], *output)[2]
    assert "other settings" in check(LINES[0], *output, "--threshold", 0.9)[2]


def test_a_killed_audit_resumes_with_no_row_lost_or_doubled(check, tmp_path):
    content = "\n".join(json.dumps({**ROWS[n % 3], "id": n}) for n in range(12)) + "\n"
    output = tmp_path / "out.jsonl"
    # It reads standard input, which stays open, so it can't finish before it is killed.
    command = [sys.executable, "-c", WITHOUT_A_MODEL, "check", "-", "--gate", "jsd", "-o", output]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=Path(__file__).parents[2]) as process:
        process.stdin.write("".join(content.splitlines(keepends=True)[:8]).encode())
        process.stdin.flush()
        while process.poll() is None and not (output.exists() and output.read_bytes().count(b"\n") >= 4):
            time.sleep(0.01)
        process.kill()
    output.write_bytes(output.read_bytes()[:-40])  # as if the kill came in mid-line
    assert 3 <= output.read_bytes().count(b"\n") < 8
    code, resumed, _ = check(content, "-o", output)
    assert code == 0 and verdicts(resumed) == verdicts(check(content)[1]) == verdicts(
        map(json.loads, output.read_text().splitlines())
    )


@pytest.mark.model
def test_one_answer_in_flags_is_readable(tmp_path, capsys):
    (tmp_path / "bridge.txt").write_text(BRIDGE, encoding="utf-8-sig")
    answer = f"{GOOD} {BAD} \x1b[2J[red]"
    assert (
        main(["check", "--question", QUESTION, "--answer", answer, "--source-file", str(tmp_path / "bridge.txt")]) == 0
    )
    output = capsys.readouterr().out
    assert "UNGROUNDED" in output and "✓" in output and "bridge.txt: “It opened" in output and "at fault: " in output
    assert "\x1b" not in output and "[red]" in output
