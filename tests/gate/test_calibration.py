import json
from pathlib import Path

import numpy as np
import pytest

from rag_attrib import ArcJsd, Calibration, Camab, Guard, RagAttribError, SetupError, calibrate
from rag_attrib.cli import main
from rag_attrib.gate.calibration import default_calibration, model_key, shipped
from rag_attrib.guard.calibrate import conformal_rank
from tests.facts import GOOD, SOURCES, numbered

ROWS = [{"question": question, "answer": fact, "sources": [fact]} for fact, question in map(numbered, range(5))]
LABELLED = [{**row, "supported": True} for row in ROWS] + [
    {**row, "answer": "Its code is 1.", "supported": False} for row in ROWS
]


@pytest.mark.parametrize(("count", "rate"), [(9, 0.1), (50, 0.1), (200, 0.03)])
def test_the_conformal_rank_keeps_its_guarantee_and_wastes_little(count, rate):
    draws = np.random.default_rng(0).random((20_000, count + 1))
    thresholds = np.sort(draws[:, 1:], axis=1)[:, conformal_rank(count, rate) - 1]
    assert rate - 1 / (count + 1) - 0.005 < np.mean(draws[:, 0] < thresholds) < rate + 0.005


def test_each_rate_sets_its_own_threshold(remembering):
    scorer = remembering["refuse"].scorer
    for rate, label in (("false_refusal_rate", True), ("miss_rate", False)):
        guard = Guard(scorer, calibration=calibrate(LABELLED, scorer, **{rate: 0.2}))
        verdicts = guard.check_many(row for row in LABELLED if row["supported"] is label)
        assert {verdict.passed for verdict in verdicts} == {label}
        assert min(abs(verdict.support - guard.threshold) for verdict in verdicts) < 1e-12


def test_without_labels_wrong_answers_are_made(scorer):
    about = calibrate(ROWS, scorer, miss_rate=0.2).about
    assert (about["labels"], about["supported"], about["unsupported"]) == ("made by rule", 5, 5)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (LABELLED, {"false_refusal_rate": 0.05}, "at least 19 supported answers .* there are 5"),
        (LABELLED + ROWS, {}, "Row 11 has no 'supported'"),
        ([{**ROWS[0], "supported": "maybe"}], {}, "Row 1: 'supported' must be"),
        (LABELLED, {"false_refusal_rate": 0.2, "miss_rate": 0.2}, "not both"),
    ],
)
def test_what_cannot_be_calibrated_says_why(rows, options, message):
    with pytest.raises(RagAttribError, match=message):
        calibrate(rows, **options)


def test_the_command_writes_a_file_that_only_its_own_scorer_loads(tmp_path, tiny_folder, capsys):
    rows, path = tmp_path / "rows.jsonl", tmp_path / "mine.json"
    rows.write_text("\n".join(map(json.dumps, LABELLED)))
    assert main(["calibrate", str(rows), "-o", str(path), "--model", tiny_folder, "--false-refusal-rate", "0.2"]) == 0
    assert f"{Guard(ArcJsd(tiny_folder), calibration=path).threshold:.4f}" in capsys.readouterr().out
    for other in (ArcJsd(), Camab(tiny_folder)):
        with pytest.raises(SetupError, match="was made for arc-jsd on"):
            Guard(other, calibration=path)
    assert main(["calibrate", str(rows), "-o", str(rows)]) == 2


def test_a_calibration_of_format_1_opens_whole(tmp_path, scorer):
    path = Path(__file__).parents[1] / "data" / "calibration-v1.json"
    Calibration.load(path).save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(path.read_text())
    assert Guard(scorer, calibration=path).check(**ROWS[0]).passed


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        '{"format": "rag-attrib-calibration", "version": 2}',
        '{"format": "rag-attrib-calibration", "version": 1}',
    ],
)
def test_a_file_that_is_no_calibration_is_refused(tmp_path, content):
    (tmp_path / "c.json").write_text(content)
    with pytest.raises(SetupError, match=r"c\.json"):
        Guard(calibration=tmp_path / "c.json")


def test_another_model_is_gated_on_jsd_alone(scorer, tiny_scorer):
    ours, other = (default_calibration(s.attribute(answer=GOOD, sources=SOURCES)) for s in (scorer, tiny_scorer))
    assert ours is shipped("default")
    assert all(name.startswith("jsd") and not head.probes for head in other.heads.values() for name in head.weights)
    assert model_key("hub/models--Org--Name/snapshots/ab12/") == model_key("Org/Name") == model_key("C:\\models\\name")
