"""Answers over real documents. The format is in README.md, and the documents' text in DATA/documents.jsonl."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parent


def read_lines(path: Path) -> list[dict]:
    with open(path, encoding="utf-8-sig") as lines:
        return [json.loads(line) for line in lines if line.strip()]


@cache
def _chunks(data: Path) -> dict[str, dict]:
    return {chunk["id"]: chunk for chunk in read_lines(Path(data) / "documents.jsonl")}


def version(data: Path, written: dict, faulty: int | None = None) -> dict:
    """A labelled row: the right answer, or the one with the wrong wording of piece number `faulty`."""
    chunks = [_chunks(data)[name] for name in written["chunks"]]
    answer, claims, wrong = "", [], []
    for number, piece in enumerate(written["pieces"]):
        text = piece["wrong"] if number == faulty else piece["text"]
        span = {"start": len(answer) + len(text) - len(text.lstrip()), "end": len(answer) + len(text)}
        evidence = [dict(zip(("source", "start", "end"), place, strict=True)) for place in piece.get("evidence", ())]
        claims.append({**span, "evidence": evidence})
        wrong += [{**span, "label": piece["label"]}] if number == faulty else []
        answer += text
    return {
        "id": f"{written['id']}-{'right' if faulty is None else 'wrong'}",
        "group": written["chunks"][0],
        "genre": chunks[0]["genre"],
        "language": chunks[0]["language"],
        "kind": written["style"] if faulty is None else written["pieces"][faulty]["kind"],
        "question": written["question"],
        "sources": [{"title": chunk["title"], "text": chunk["text"]} for chunk in chunks],
        "answer": answer,
        "supported": faulty is None,
        "claims": claims,
        "evidence": [place for claim in claims for place in claim["evidence"]],
        "unsupported_spans": wrong,
    }


def edited(written: dict) -> list[int]:
    return [number for number, piece in enumerate(written["pieces"]) if "wrong" in piece]


def rows(data: Path, split: str) -> Iterator[dict]:
    """Each answer, right and then wrong, less the versions on which the second reader disagreed."""
    for written in read_lines(FOLDER / f"{split}.jsonl"):
        versions = (version(data, written, faulty) for faulty in (None, *edited(written)))
        yield from (row for row in versions if row["id"].rpartition("-")[2] not in written.get("dropped", ()))
