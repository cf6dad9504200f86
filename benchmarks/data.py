"""Labelled rows: reading them, and dividing their groups into folds."""

import hashlib
import json
import os
from pathlib import Path

XQUAD = [f"xquad_{language}" for language in ("ar", "de", "hi", "ru", "th", "zh")]
RAGTRUTH = ["ragtruth_qa", "ragtruth_summary", "ragtruth_data2txt"]
FOLDS = 5
CACHE = Path(os.environ.get("RAG_ATTRIB_BENCH_CACHE", Path.home() / ".cache" / "rag-attrib-benchmarks"))

# Rows used from each set. The limits keep a run on two CPU cores under an hour.
SIZES = {
    "ragtruth_qa": 500,
    "tydiqa_en": 250,
    "ragtruth_summary": 588,
    **dict.fromkeys(XQUAD, 60),
    "hotpotqa": 150,
    "squad2": 200,
    "ragtruth_data2txt": 240,
    "musique": 40,
}


def load(folder: Path, name: str, limit: int | None = None) -> list[dict]:
    """The first rows of a set. RAGTruth is cut by whole groups, whose answers share one reading of the sources."""
    with open(Path(folder) / f"{name}.jsonl", encoding="utf-8-sig") as lines:
        rows = [{**json.loads(line), "set": name, "kind": "real"} for line in lines if line.strip()]
    if name in RAGTRUTH:
        order = {group: n for n, group in enumerate(dict.fromkeys(row["group"] for row in rows))}
        rows.sort(key=lambda row: order[row["group"]])
    return rows[: limit or SIZES[name]]


def fold(row: dict) -> int:
    return int(hashlib.sha256(row["group"].encode()).hexdigest(), 16) % FOLDS


def request(row: dict) -> dict:
    return {name: row[name] for name in ("question", "answer", "sources")}


def gold_sentences(row: dict, sentences) -> list[bool]:
    """Which sentences overlap the labelled evidence."""
    return [
        any(e["source"] == s.source and e["start"] < s.end and s.start < e["end"] for e in row["evidence"])
        for s in sentences
    ]
