import json
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import pytest

from rag_attrib import SetupError, Verdict, VerdictLog
from rag_attrib.audit.saved import read_results
from rag_attrib.core.verdict import Status
from tests.scripted import SOURCES, ScriptedGuard


def verdict(text):
    return Verdict(Status.NO_CLAIMS, text, 1.0, 0.5)


def test_processes_share_one_file(tmp_path):
    log, texts = VerdictLog(tmp_path / "log.jsonl"), [f"{n} " * 30_000 for n in range(90)]
    with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(log, map(verdict, texts)))
    records = [json.loads(line) for line in log.path.read_text().splitlines()]
    assert sorted(record["text"] for record in records) == sorted(texts)
    assert len({record["id"] for record in records}) == len(texts)


def test_a_torn_line_costs_no_other(tmp_path, caplog):
    log = VerdictLog(tmp_path / "log.jsonl")
    log(verdict("One."))
    log(verdict("Two."))
    log.path.write_bytes(log.path.read_bytes()[:-30])
    log(verdict("Three."))
    records = list(read_results([str(log.path)]))
    assert [record["text"] for record in records] == ["One.", "", "Three."] and records[1]["bad_row"]
    assert "Line 2 of" in caplog.text


def test_the_file_is_private_whoever_made_it_and_after_it_is_rotated(tmp_path):
    (path := tmp_path / "log.jsonl").touch(0o644)
    log = VerdictLog(path)
    path.rename(tmp_path / "old.jsonl")
    log(verdict("One."))
    assert {file.stat().st_mode & 0o777 for file in tmp_path.glob("*.jsonl")} == {0o600} and path.stat().st_size


def test_a_path_that_cannot_be_written_raises_at_once(tmp_path):
    with pytest.raises(SetupError, match="Can't write the verdict log"):
        VerdictLog(tmp_path / "absent" / "log.jsonl")


def test_a_pickled_log_keeps_its_place_and_records_each_attempt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved = pickle.dumps(VerdictLog("log.jsonl"))
    monkeypatch.chdir(tmp_path.parent)
    guard = ScriptedGuard("repair", on_verdict=pickle.loads(saved))
    guard.check(answer="It costs 99.", sources=SOURCES, repair_with=lambda _: "It is first.")
    records = list(read_results([str(tmp_path / "log.jsonl")]))
    assert [(r["repairs"], r["answer"], r["gate"]) for r in records] == [
        (0, "It costs 99.", "calibrated"),
        (1, "It is first.", "calibrated"),
    ]
    assert records[0]["time"] <= records[1]["time"] and records[0]["key"] != records[1]["key"]
