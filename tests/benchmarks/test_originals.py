import json

import pytest

from benchmarks.data import read
from benchmarks.originals import convert

TEXT = "It is red. It is old."
QUESTIONS = [
    {"id": "english-1", "question": "Age?", "answers": [{"text": "It is old.", "answer_start": 11}]},
    {"id": "finnish-1", "question": "Ikä?", "answers": [{"text": "It", "answer_start": 0}]},
]
ORIGINALS = {
    "hotpotqa": [
        {
            "_id": "1",
            "question": "Age?",
            "answer": "old",
            "context": [["T", ["It is red. ", "It is old."]]],
            "supporting_facts": [["T", 1]],
        }
    ],
    "musique": {
        "id": "1",
        "question": "Age?",
        "answer": "old",
        "paragraphs": [{"title": "T", "paragraph_text": "It is old.", "is_supporting": True}],
    },
    "tydiqa_en": {"data": [{"title": "T", "paragraphs": [{"context": TEXT, "qas": QUESTIONS}]}]},
}


@pytest.mark.parametrize("name", ORIGINALS)
def test_evidence_points_at_the_labelled_text(name, tmp_path):
    (tmp_path / "original").write_text(json.dumps(ORIGINALS[name]))
    convert(tmp_path, name, tmp_path / "original")
    (row,) = read(tmp_path, name)
    assert [row["sources"][e["source"]]["text"][e["start"] : e["end"]] for e in row["evidence"]] == ["It is old."]


def test_ragtruth_joins_responses_to_their_passages(tmp_path):
    info = {"question": "Age?", "passages": "passage 1:It is red.\n\npassage 2:It is old.\n\n"}
    response = {"id": "1", "source_id": "s", "quality": "good", "response": "New.", "labels": [{"start": 0, "end": 3}]}
    (tmp_path / "info").write_text(json.dumps({"source_id": "s", "task_type": "QA", "source_info": info}))
    (tmp_path / "responses").write_text("\n".join(json.dumps({**response, "split": s}) for s in ("train", "test")))
    convert(tmp_path, "ragtruth_qa", tmp_path / "responses", tmp_path / "info")
    (row,) = read(tmp_path, "ragtruth_qa")
    assert [source["text"] for source in row["sources"]] == ["It is red.", "It is old."] and not row["supported"]


def test_summedits_keeps_its_labels(tmp_path):
    items = [{"id": str(label), "doc": TEXT, "summary": "It is new.", "label": label} for label in (0, 1)]
    (tmp_path / "original").write_text(json.dumps(items))
    convert(tmp_path, "summedits", tmp_path / "original")
    assert {row["id"]: row["supported"] for row in read(tmp_path, "summedits")} == {"0": False, "1": True}
