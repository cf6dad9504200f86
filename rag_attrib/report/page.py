"""Build the page. Users' text goes in as JSON data, and the page's script only ever sets it as text."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from ..core.sources import Source
from ..errors import InputError

_SIGNATURE = b'<meta name="generator" content="rag-attrib">'
_WEAKEST_SCORE = 0.02  # of a claim's top score; lower ones aren't shown


def render_page(verdicts: Iterable[Any]) -> str:
    """The page for `Verdict`s or their dicts. A dict may also have an `id` and a `lens`."""
    records = [verdict if isinstance(verdict, dict) else verdict.to_dict() for verdict in verdicts]
    texts: dict[str, int] = {}  # logs repeat their sources, so each is stored once
    data = {"rows": [_row(record, number, texts) for number, record in enumerate(records, 1)], "texts": list(texts)}
    assets = files(__package__) / "assets"
    script = "".join((assets / f"{name}.js").read_text("utf-8") for name in ("dom", "lens", "answer", "summary"))
    return Template((assets / "page.html").read_text("utf-8")).substitute(
        style=(assets / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _row(record: dict[str, Any], number: int, texts: dict[str, int]) -> dict[str, Any]:
    attribution = record["attribution"] or {"claims": [], "sentences": []}
    scored = {claim["start"]: claim for claim in attribution["claims"]}
    sources = [Source(**source) for source in record["sources"]]
    label = record.get("id")
    return {
        "label": f"Row {record.get('line', number)}" if label is None else str(label),
        **{name: record[name] for name in ("status", "support", "threshold", "question", "answer", "text", "reason")},
        "how": record["attribution"] and {name: attribution[name] for name in ("method", "model", "path", "exact")},
        "sources": [
            {"text": texts.setdefault(s.text, len(texts)), "name": s.name, "page": s.page, "url": s.url}
            for s in sources
        ],
        "claims": [_claim(claim, scored.get(claim["start"]), attribution["sentences"]) for claim in record["claims"]],
        "lens": record.get("lens"),
    }


def _claim(claim: dict[str, Any], scored: dict[str, Any] | None, sentences: list[dict[str, Any]]) -> dict[str, Any]:
    def place(span: dict[str, Any]) -> list[int]:
        return [span["source"], span["start"], span["end"]]

    scores, tokens = (scored["scores"], scored["tokens"]) if scored else ([], [])
    floor = max([0, *scores]) * _WEAKEST_SCORE
    return {
        **{name: claim[name] for name in ("start", "end", "support")},
        "contradicted": claim.get("label") == "contradicted",
        "cited": [place(citation) for citation in claim["citations"]],
        "nearest": claim["nearest"] and place(claim["nearest"]),
        "faults": [[fault["start"], fault["end"]] for fault in claim["faults"]],
        "tokens": [[token["start"], token["end"], round(token["jsd"], 2)] for token in tokens],
        "scores": [[*place(s), round(score, 3)] for s, score in zip(sentences, scores, strict=False) if score > floor],
    }


def in_frame(page: str) -> str:
    """The page for a notebook, in a frame that keeps its style and script to itself."""
    return (
        f'<iframe title="Evidence report" sandbox="allow-scripts allow-popups allow-popups-to-escape-sandbox" '
        f'style="width:100%;height:640px;border:0" srcdoc="{html.escape(page)}"></iframe>'
    )


def refuse_foreign_page(path: Path | None) -> None:
    """A slip of the hand must not turn a log into a report."""
    if path is not None and path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        with path.open("rb") as existing:
            if (start := existing.read(500)) and _SIGNATURE not in start:
                raise InputError(f"{path} exists and is not a web page. Choose another file for the report.")


def write_page(path: Path, verdicts: Iterable[Any]) -> None:
    path.write_text(render_page(verdicts), encoding="utf-8")
