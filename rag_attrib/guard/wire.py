"""What travels between `Guard(server=...)` and the server: a parsed request one way, its judged claims the other.

The answer goes as it was taken apart, since a stream's parse depends on how it grew. A source goes without its
metadata, which no model reads.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from ..core.attribution import Attribution
from ..core.request import Request
from ..core.sources import Source, Sources
from ..core.verdict import Claim, Label, read_claim
from ..errors import InputError, ScoringError
from ..text.claims import Answer, as_written
from ..text.segments import Segment

FORMAT = "1"  # raise it with any change here, or to how a sentence is cut into segments
FORMAT_HEADER = "rag-attrib-format"
KEY_VARIABLE = "RAG_ATTRIB_API_KEY"
LONGEST_WAIT = 120.0  # seconds, where no deadline is given

_SOURCE_FIELDS = ("text", "title", "url", "header", "standing", "earlier")


class Setup(NamedTuple):
    """The server's, as far as it decides what a support means and how a stream is checked."""

    method: str
    model: str
    incremental: bool
    gate: str
    gate_digest: str
    threshold: float


class Assessment(NamedTuple):
    setup: Setup
    attribution: Attribution | None
    claims: list[Claim | None]


def encode(value: object) -> bytes:
    """Escaped, two lone surrogates would be read back as one character, and every later offset would move."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")


def write_sources(sources: Sequence[Source]) -> list[dict[str, Any]]:
    return [{name: getattr(source, name) for name in _SOURCE_FIELDS} for source in sources]


def write_request(request: Request) -> dict[str, Any]:
    answer = request.answer
    runs = [[at for _, at in run] for _, run in groupby(enumerate(answer.offsets), lambda pair: pair[1] - pair[0])]
    parsed = {name: getattr(answer, name) for name in ("clean", "wholes", "start", "indent", "finished")}
    return {
        **{name: getattr(request, name) for name in ("question", "draft", "unanswered")},
        "answer": {**parsed, "runs": [(run[0], len(run)) for run in runs]},
        "sources": write_sources(request.sources),
    }


def read_request(data: Mapping[str, Any], sources: Sources) -> Request:
    """`data` has the right types. Its spans are checked here."""
    parsed = data["answer"]
    clean, runs, wholes = parsed["clean"], parsed["runs"], [Segment(*whole) for whole in parsed["wholes"]]
    edges = [0, *(edge for whole in wholes for edge in whole[:2]), len(clean)]
    in_order = all(a <= b for a, b in pairwise(edges)) and all(whole.start < whole.end for whole in wholes)
    if not in_order or sum(length for _, length in runs) != len(clean):
        raise InputError("The answer's spans don't fit its text.")
    offsets = [at for start, length in runs for at in range(start, start + length)]
    given = {name: parsed[name] for name in ("clean", "start", "indent", "finished")}
    answer: Answer = replace(as_written(""), offsets=offsets, wholes=wholes, **given)
    return Request(data["question"], data["draft"], answer, sources, data["unanswered"])


def write_assessment(assessment: Assessment) -> dict[str, Any]:
    """Of very many scores, only those go that the verdict will keep. It adds the note on that itself."""
    setup, scores, claims = assessment
    scores = scores and replace(scores.thinned(), notes=scores.notes)
    return {
        "setup": setup._asdict(),
        "attribution": scores and scores.to_dict(),
        "attention": scores and [None if c.attention is None else c.attention.tolist() for c in scores.claims],
        "claims": [claim and asdict(claim) for claim in claims],
    }


def read_assessment(body: bytes, request: Request, request_id: str) -> Assessment:
    """Only a reply to this very request, whose every span holds the text that it should."""
    try:
        data = json.loads(body)
        setup, scores = Setup(**data["setup"]), None
        claims = [None if claim is None else read_claim(claim) for claim in data["claims"]]
        if data["attribution"] is not None:
            scores = Attribution.from_dict(data["attribution"])
            pairs = zip(scores.claims, data["attention"], strict=True)
            scores = replace(scores, claims=tuple(replace(c, attention=a and np.array(a, float)) for c, a in pairs))
        assessment = Assessment(setup, scores, claims)
        if data["id"] == request_id and 0 <= setup.threshold <= 1 and _fits(assessment, request):
            return assessment
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise ScoringError("The guard's server sent a reply that is no judgement of this answer.")


def _fits(assessment: Assessment, request: Request) -> bool:
    _, scores, claims = assessment
    spans = [request.answer.original(start, end) for start, end, _ in request.answer.segments]
    if scores and [(claim.start, claim.end) for claim in scores.claims] != spans:
        return False
    pairs = zip(claims, spans, strict=True)
    return all(
        claim is None or ((claim.start, claim.end) == span and _is_sound(claim, request)) for claim, span in pairs
    )


def _is_sound(claim: Claim, request: Request) -> bool:
    cited = [*claim.citations, *filter(None, [claim.nearest])]
    return (
        0 <= claim.support <= 1
        and claim.supported is (claim.label == Label.SUPPORTED)
        and request.draft[claim.start : claim.end] == claim.text
        and all(request.draft[fault.start : fault.end] == fault.text for fault in claim.faults)
        and all(c.source >= 0 and request.sources[c.source].text[c.start : c.end] == c.quote for c in cited)
    )
