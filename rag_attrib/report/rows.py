"""A record, cut down to what the page's script reads."""

from __future__ import annotations

import hashlib
import heapq
import json
from collections.abc import Iterable
from operator import itemgetter
from typing import Any, NamedTuple

from ..core.sources import Source
from ..errors import InputError

Json = dict[str, Any]

_NEVER, _ALWAYS = -1, 2  # levels that every threshold refuses, and that every threshold passes
_SCORED_SENTENCES = 6
_WEAKEST_SCORE = 0.02  # of a claim's top score
_WEAKEST_JSD = 0.02  # too faint to see
_ABOUT = {"file": "File", "line": "Line", "time": "Time", "run_id": "Run", "thread_id": "Thread", "repairs": "Repairs"}


class _Shown(NamedTuple):
    text: str
    header: str
    name: str | None
    page: str | None
    url: str | None
    id: str | None
    kind: str | None


def page_data(records: Iterable[Any]) -> Json:
    rows: list[Json] = []
    sources: dict[_Shown, int] = {}  # logs repeat their sources, so each is stored once
    failed: dict[tuple[Any, ...], Json] = {}
    for number, given in enumerate(records, 1):
        record = given if isinstance(given, dict) else given.to_dict()
        try:
            row = _row(record, number, sources)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"Record {number} is not a saved verdict ({type(error).__name__}: {error}).") from error
        rows.append(row)
        _link_attempts(record, row, failed)
    return {"rows": [_filled(row) for row in rows], "sources": [_filled(source._asdict()) for source in sources]}


def _filled(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _row(record: Json, number: int, sources: dict[_Shown, int]) -> Json:
    own = [_source(Source(**source)) for source in record["sources"]]
    claims = [_claim(claim, record) for claim in record["claims"]]
    content = json.dumps([record.get("key"), record["question"], record["answer"], [source.text for source in own]])
    return {
        "key": str(record.get("key", number)),
        "id": record.get("id") if record.get("id") is None else str(record["id"]),
        "row": record.get("line", number),
        # Labels are kept under this, so they follow an answer into a later report, and never land on another one.
        "digest": hashlib.sha256(content.encode()).hexdigest()[:16] if "key" in record else None,
        "logged": record.get("supported"),
        "origin": "live" if "time" in record else "audit" if "line" in record else None,
        "status": _status(record),
        "fate": _fate(record),
        "level": min((claim["level"] for claim in claims), default=_ALWAYS),
        **{name: record[name] for name in ("threshold", "question", "text", "reason")},
        "answer": record["text"] if _redacted(record) else record["answer"],
        "claims": [_filled(claim) for claim in claims],
        "sources": [sources.setdefault(source, len(sources)) for source in own],
        "markers": _markers(record),
        "about": _about(record),
        "heat": _heat(record),
        "lens": record.get("lens"),
    }


def _redacted(record: Json) -> bool:
    """The copy that an adapter hands on has no draft and no sources, so its claims are found in the shown text."""
    return not record["answer"] and bool(record["claims"] or record["passed"])


def _status(record: Json) -> str:
    blank = record["status"] == "no_claims" and not record["text"].strip()
    return "bad_row" if record.get("bad_row") else "empty" if record.get("empty", blank) else record["status"]


def _fate(record: Json) -> str | None:
    """What the policy did with an answer that failed."""
    if record["passed"] or record.get("bad_row") or not (record["claims"] or record["answer"].strip()):
        return None
    if any(addition["kind"] == "mark" for addition in record.get("additions", ())):
        return "marked"
    if record["text"] == record["answer"] or any(c["shown"] and not c["supported"] for c in record["claims"]):
        return "flagged"
    return "trimmed" if any(claim["shown"] for claim in record["claims"]) else "refused"


def _link_attempts(record: Json, row: Json, failed: dict[tuple[Any, ...], Json]) -> None:
    """A draft that was repaired ended in no refusal, which only the next attempt's record tells."""
    request = record.get("run_id"), record.get("thread_id"), row["question"], *row["sources"]
    repairs = record.get("repairs", 0)
    if earlier := failed.pop((repairs - 1, *request), None):
        earlier.update(fate="repaired", next=row["key"])
    if row["status"] == "ungrounded":
        failed[repairs, *request] = row


def _source(source: Source) -> _Shown:
    kind = "the app's own word" if source.standing else "from an earlier turn" if source.earlier else None
    return _Shown(source.text, source.header, source.name, source.page, source.link, source.id, kind)


def _claim(claim: Json, record: Json) -> Json:
    """Its `level` is the highest threshold that it passes: its support, unless something else decided."""
    by, redacted = claim.get("decided_by", "gate"), _redacted(record)
    moves = by == "gate" and claim["supported"] == (claim["support"] >= record["threshold"])
    start, end = claim["shown"] or [len(record["text"])] * 2 if redacted else (claim["start"], claim["end"])
    evidence = claim["citations"] or filter(None, [claim["nearest"]])
    return {
        "start": start,
        "end": end,
        "level": claim["support"] if moves else _ALWAYS if claim["supported"] else _NEVER,
        "by": None if moves else by,
        "contradicted": claim.get("label") == "contradicted" or None,
        "evidence": [_evidence(citation, record) for citation in evidence],
        "faults": [[fault["start"], fault["end"]] for fault in claim["faults"]],
    }


def _evidence(citation: Json, record: Json) -> list[Any]:
    number, references = citation.get("reference"), record["references"]
    more = {
        "quote": citation["quote"] if _redacted(record) else None,
        "url": citation.get("url"),
        "reference": number,
        "section": references[number - 1].get("section") if number and number <= len(references) else None,
    }
    return [citation["source"], citation["start"], citation["end"], *filter(None, [_filled(more)])]


def _markers(record: Json) -> dict[int, list[int]]:
    """For each cited source, the numbers of its sections."""
    markers: dict[int, list[int]] = {}
    for reference in record["references"]:
        for index in reference.get("sources") or [reference["source"]]:
            markers.setdefault(index, []).append(reference["number"])
    return markers


def _about(record: Json) -> dict[str, str]:
    about = {title: str(record[name]) for name, title in _ABOUT.items() if record.get(name)}
    if how := record["attribution"]:
        about["Scorer"] = (
            f"{how['method']} on {how['model']}, {how['path']}, {'exact' if how['exact'] else 'approximate'}"
        )
    if notes := [*record.get("notes", ()), *(how["notes"] if how else ())]:
        about["Notes"] = "\n".join(notes)
    if record.get("metadata"):
        about["Metadata"] = json.dumps(record["metadata"], ensure_ascii=False)
    return about


def _heat(record: Json) -> str:
    """Each claim's token JSDs and top sentences. They are most of a page's numbers, so they stay text until needed."""
    attribution = record["attribution"] or {"claims": []}
    heat = {}
    for claim in attribution["claims"]:
        scores = enumerate(claim["scores"]) if "scores" in claim else claim["top_scores"]
        best = heapq.nlargest(_SCORED_SENTENCES, scores, key=itemgetter(1))
        top = [
            (score, attribution["sentences"][at]) for at, score in best if score > max(0, best[0][1]) * _WEAKEST_SCORE
        ]
        heat[claim["start"]] = [
            [[t["start"], t["end"], round(t["jsd"], 2)] for t in claim["tokens"] if t["jsd"] >= _WEAKEST_JSD],
            [[s["source"], s["start"], s["end"], round(score, 3)] for score, s in top],
        ]
    return json.dumps(heat, separators=(",", ":"))
