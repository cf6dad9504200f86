"""What commit f5fda8c stored, with its own code: an audit, its labels from the page, live verdicts and calibrations."""

import json
import shutil
from pathlib import Path

import pytest

from rag_attrib import Calibration, Guard, Verdict
from rag_attrib.audit.labels import read_labels
from rag_attrib.audit.saved import read_results
from rag_attrib.cli import main
from rag_attrib.report import render_answer
from tests.scripted import NoScorer, OverlapGuard

STORED = Path(__file__).parent / "data" / "f5fda8c"
AROUND_A_VERDICT = {"id", "time", "line", "settings", "digest", "bad_row", "empty", "supported"}


def lines(name):
    return [json.loads(line) for line in (STORED / name).read_text("utf-8").splitlines()]


def holds(new, old):
    """Whether `new` has all that `old` has. A later format may add fields."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items() if name != "version")
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("name", ["results.jsonl", "verdicts.jsonl", "redacted.json"])
def test_every_verdict_opens_whole_and_is_shown(name, tmp_path):
    for saved in lines(name):
        verdict = Verdict.from_dict(saved)
        assert holds(verdict.to_dict(), {key: saved[key] for key in saved.keys() - AROUND_A_VERDICT})
        assert saved["text"][:12].replace("'", "") in render_answer(verdict).replace("'", "")
    assert main(["report", str(STORED / name), "-o", str(tmp_path / "page.html")]) == 0
    assert all(saved["answer"] in (tmp_path / "page.html").read_text("utf-8") for saved in lines(name))


@pytest.mark.parametrize("name", ["calibration.json", "calibration-jsd.json"])
def test_a_calibration_opens_whole_in_a_guard(name):
    saved, scorer = json.loads((STORED / name).read_bytes()), NoScorer()
    scorer.model_name = saved["model"]
    loaded = Guard(scorer, gate=saved["gate"], calibration=STORED / name).calibration
    kept = {
        **vars(loaded),
        **loaded.earlier,
        "format": saved["format"],
    }  # a later gate keeps the threshold in `earlier`
    assert holds(kept, saved)


def test_the_labels_fit_their_results_and_calibrate_them_after_a_second_check(tmp_path, monkeypatch):
    keys = {record["key"]: record["id"] for record in read_results([str(STORED / "results.jsonl")])}
    assert all(keys[label["key"]] == label["id"] for label in lines("labels.jsonl"))
    assert len(read_labels(str(STORED / "labels.jsonl"))) == 5
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rag_attrib.cli.check.make_guard", lambda *_: OverlapGuard())
    assert main(["check", "results.jsonl", "-o", "new.jsonl"]) == 0
    assert main(["calibrate", "new.jsonl", "--labels", "labels.jsonl", "--false-refusal-rate", "0.5"]) == 0
    about = Calibration.load("calibration.json").about
    assert (about["supported"], about["unsupported"], about["sample"]) == (3, 2, "all")
