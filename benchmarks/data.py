"""Labelled rows: reading them, and dividing their groups between training, fitting and reporting."""

import hashlib
import os
from collections import defaultdict
from pathlib import Path

from . import documents

CHAT = ["chat_en", "chat_other"]
RAGTRUTH = ["ragtruth_qa", "ragtruth_summary", "ragtruth_data2txt"]
# Written for this project. Each line is a group, with several answers.
OWN = {name: Path(__file__).with_name(f"{name}.jsonl") for name in ("literal_answers", "short_answers")}
DOCUMENTS = {"documents": "test", "development": "development"}
CACHE = Path(os.environ.get("RAG_ATTRIB_BENCH_CACHE", Path.home() / ".cache" / "rag-attrib-benchmarks"))

# By a hash of the group: the verifier trains on "train", the gate is fitted on "fit", and figures come from "report".
_PARTS = ("report", "report", "fit", "train", "train")
_DIVIDED = {
    "ragtruth_qa_train": ("train", "train", "fit", "train", "train"),
    **dict.fromkeys(["ragtruth_summary", "ragtruth_data2txt", "summedits", "squad2", "hotpotqa"], _PARTS),
}
_MOST_OF_A_GROUP = 6

# The rows used of each set. The limits keep a run on two slow CPU cores to about an hour.
REPORTED = {
    "documents": 352,
    "chat_en": 96,
    "chat_other": 72,
    "ragtruth_qa": 72,
    "ragtruth_summary": 36,
    "mtrag_references": 40,
}
FITTED = {"development": 216, "short_answers": 80, "ragtruth_qa_train": 48}


def read(folder: Path, name: str) -> list[dict]:
    if name in DOCUMENTS:
        return [{**row, "set": name} for row in documents.rows(folder, DOCUMENTS[name])]
    rows = [{**row, "set": name} for row in documents.read_lines(OWN.get(name, Path(folder) / f"{name}.jsonl"))]
    return [_answer_row(row, answer) for row in rows for answer in row["answers"]] if name in OWN else rows


def _answer_row(group: dict, answer: dict) -> dict:
    start = answer["answer"].find(answer.get("fault", ""))
    spans = [] if answer["supported"] else [{"start": start, "end": start + len(answer["fault"])}]
    return {**group, **answer, "unsupported_spans": spans}


def part_of(row: dict) -> str:
    if row["set"] not in _DIVIDED:
        return "fit" if row["set"] in ("development", "short_answers") else "report"
    return _DIVIDED[row["set"]][int(hashlib.sha256(row["group"].encode()).hexdigest(), 16) % len(_PARTS)]


def by_group(rows: list[dict]) -> list[list[dict]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["group"]].append(row)
    return list(groups.values())


def load(folder: Path, name: str, limit: int | None = None, part: str = "report") -> list[dict]:
    """The first rows of a set's part. Long sources are taken group by group, whose answers share one reading."""
    rows = [row for row in read(folder, name) if part_of(row) == part]
    if name.startswith(("ragtruth", "summedits")):
        rows = [row for group in by_group(rows) for row in group[:_MOST_OF_A_GROUP]]
    return rows[:limit]


def request(row: dict) -> dict:
    return {name: row[name] for name in ("question", "answer", "sources")}


def gold_sentences(row: dict, sentences) -> list[bool]:
    """Which sentences overlap the labelled evidence."""
    return [
        any(e["source"] == s.source and e["start"] < s.end and s.start < e["end"] for e in row["evidence"])
        for s in sentences
    ]


def gold_of_claim(row: dict, start: int, end: int, sentences) -> list[bool]:
    """The same for one span of the answer, in a row whose claims each have their evidence."""
    own = [claim for claim in row["claims"] if claim["start"] < end and start < claim["end"]]
    return gold_sentences({"evidence": [place for claim in own for place in claim["evidence"]]}, sentences)
