import json
from pathlib import Path

import numpy as np
import pytest

from rag_attrib import ArcJsd, Calibration, Camab, Entailment, Guard, RagAttribError, SetupError, calibrate
from rag_attrib.cli import main
from rag_attrib.gate.calibration import model_key
from rag_attrib.gate.support import fitted
from rag_attrib.guard.calibrate import conformal_rank
from tests.facts import numbered
from tests.guard.doubts import Even

DATA = Path(__file__).parents[1] / "data"
ROWS = [{"question": question, "answer": fact, "sources": [fact]} for fact, question in map(numbered, range(5))]
LABELLED = [{**row, "supported": True} for row in ROWS] + [
    {**row, "answer": "Its code is 1.", "supported": False} for row in ROWS
]


@pytest.mark.parametrize(("count", "rate"), [(9, 0.1), (50, 0.1), (200, 0.03)])
def test_the_conformal_rank_keeps_its_guarantee_and_wastes_little(count, rate):
    draws = np.random.default_rng(0).random((20_000, count + 1))
    thresholds = np.sort(draws[:, 1:], axis=1)[:, conformal_rank(count, rate) - 1]
    assert rate - 1 / (count + 1) - 0.005 < np.mean(draws[:, 0] < thresholds) < rate + 0.005


class Graded:
    """Reads no two rows alike, and finds a claim likelier where the evidence has it."""

    def read(self, statement):
        margin = (2 if statement.claim in statement.evidence else -2) + sum(statement.evidence.encode()) % 50 / 100
        return Entailment(margin, 0, -30, -30)


def test_each_rate_sets_its_own_threshold():
    models = {"scorer": Even(), "verifier": Graded()}
    for rate, label in (("false_refusal_rate", True), ("miss_rate", False)):
        guard = Guard(**models, calibration=calibrate(LABELLED, **models, **{rate: 0.2}))
        verdicts = guard.check_many(row for row in LABELLED if row["supported"] is label)
        assert {verdict.passed for verdict in verdicts} == {label}
        assert min(abs(verdict.support - guard.threshold) for verdict in verdicts) < 1e-12


def test_without_labels_wrong_answers_are_made():
    about = calibrate(ROWS, Even(), verifier=Graded(), miss_rate=0.2).about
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
    flags = ["--model", tiny_folder, "--gate", "jsd", "--false-refusal-rate", "0.2", "--force"]  # a random model
    assert main(["calibrate", str(rows), "-o", str(path), *flags]) == 0
    assert f"{Guard(ArcJsd(tiny_folder), gate='jsd', calibration=path).threshold:.4f}" in capsys.readouterr().out
    for other in (ArcJsd(), Camab(tiny_folder)):
        with pytest.raises(SetupError, match="was made for arc-jsd on"):
            Guard(other, gate="jsd", calibration=path)
    assert main(["calibrate", str(rows), "-o", str(rows)]) == 2


def edited(tmp_path, version, **changes):
    path = tmp_path / "c.json"
    path.write_text(json.dumps({**json.loads((DATA / f"calibration-v{version}.json").read_text()), **changes}))
    return path


def test_a_calibration_of_format_1_keeps_all_that_it_recorded_and_says_so_once(tmp_path, caplog):
    old = json.loads((DATA / "calibration-v1.json").read_text())
    Guard(calibration=DATA / "calibration-v1.json").calibration.save(tmp_path / "again.json")
    new = Calibration.load(tmp_path / "again.json")
    kept = {**vars(new), **new.earlier}
    assert {name: kept[name] for name in old.keys() - {"format", "version"}} | {
        "format": old["format"],
        "version": 1,
    } == old
    assert caplog.text.count("Calibrate again") == 1


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_gates_rate_is_mapped_onto_this_one(tmp_path, version):
    gate, older = fitted("calibrated"), {"gate_digest": "older"} if version == 2 else {}

    def threshold(**rate):
        return Calibration.load(edited(tmp_path, version, about={"guarantee": rate}, **older)).threshold

    assert threshold(false_refusal_rate=0.05) == pytest.approx(gate.supported[5])
    assert threshold(miss_rate=0.2) == pytest.approx(gate.unsupported[80])


def test_a_calibration_of_format_2_opens_whole(tmp_path):
    saved = json.loads((DATA / "calibration-v2.json").read_text())
    Calibration.load(edited(tmp_path, 2, gate_digest=fitted("calibrated").digest)).save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == {**saved, "gate_digest": fitted("calibrated").digest}


@pytest.mark.parametrize(
    ("version", "change"), [(1, {"colour": 1}), (1, {"heads": {"claim": {}, "colour": {}}}), (2, {"colour": 1})]
)
def test_an_unknown_field_is_an_error(tmp_path, version, change):
    with pytest.raises(SetupError, match=r"unknown .*colour"):
        Calibration.load(edited(tmp_path, version, **change))


def test_a_calibration_belongs_to_its_gate():
    scorer = Even()
    calibration = calibrate(LABELLED, scorer, false_refusal_rate=0.2, gate="jsd")
    assert Guard(scorer, gate="jsd", calibration=calibration).check(**ROWS[0]).passed
    with pytest.raises(SetupError, match="made for gate='jsd'"):
        Guard(scorer, calibration=calibration)


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[]",
        '{"format": "rag-attrib-calibration", "version": 3}',
        '{"format": "rag-attrib-calibration", "version": 2}',
        '{"format": "rag-attrib-calibration", "version": 1}',
    ],
)
def test_a_file_that_is_no_calibration_is_refused(tmp_path, content):
    (tmp_path / "c.json").write_text(content)
    with pytest.raises(SetupError, match=r"c\.json"):
        Guard(calibration=tmp_path / "c.json")


def test_a_model_is_known_by_its_name_its_folder_or_its_place_in_the_cache():
    assert model_key("hub/models--Org--Name/snapshots/ab12/") == model_key("Org/Name") == model_key("C:\\models\\name")
