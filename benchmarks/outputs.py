"""Model outputs for benchmark rows, cached on disk one row at a time so that a run can resume."""

import argparse
import dataclasses
import hashlib
import json
import pickle
from collections.abc import Callable
from functools import partial
from itertools import groupby
from pathlib import Path

from rich.progress import track

from rag_attrib.core.context import Context
from rag_attrib.core.sources import Sources
from rag_attrib.models.local.handle import DEFAULT_MODEL
from rag_attrib.models.meter import Meter
from rag_attrib.scorers.arc_jsd import ArcJsd
from rag_attrib.scorers.queries import Queries

from .data import CACHE, RAGTRUTH, SIZES, load, request
from .made import made_rows


def cached(key: object, compute: Callable[[], object], still_good: Callable[[object], bool] = lambda _: True):
    """Delete the cache folder after a change to the prompt or a scorer."""
    path = CACHE / (hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:32] + ".pickle")
    if path.exists() and still_good(value := pickle.loads(path.read_bytes())):
        return value
    CACHE.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".part").write_bytes(pickle.dumps(value := compute()))
    path.with_suffix(".part").replace(path)
    return value


class CachedRoute:
    """A local model's log-probs, paid for once."""

    name = "local"
    concurrency = 1

    def __init__(self, scorer) -> None:
        self.model, self.route = scorer.model_name, scorer.route()

    def check_fits(self, *_) -> None:
        pass

    def score(self, prompt: str, answer: str, meter):
        meter.call()
        return cached([self.model, "logprobs", prompt, answer], lambda: self.route.score(prompt, answer, Meter(1)))


def queries_of(row: dict, route) -> Queries:
    context = Context(Sources(row["sources"]))
    return Queries(route, Meter(10**6), context, row["question"], context.parse(row["question"], row["answer"]))


def _same_spans(row: dict, sources: Sources, attribution) -> bool:
    context = Context.of(sources)
    answer = context.parse(row["question"], row["answer"])
    claims = [answer.original(claim.start, claim.end) for claim in answer.claims]
    sentences = [(s.source, s.start, s.end) for s in attribution.sentences]
    return claims == [(c.start, c.end) for c in attribution.claims] and sentences == [s[:3] for s in context.sentences]


def _halved(attribution):
    claims = [
        dataclasses.replace(claim, internals={k: v.astype("float16") for k, v in (claim.internals or {}).items()})
        for claim in attribution.claims
    ]
    return dataclasses.replace(attribution, claims=tuple(claims))


def attach(rows: list[dict], scorer, label: str = "default") -> list[dict]:
    """The rows with their `attribution`. Rows with the same sources share one reading of them."""
    ordered = sorted(rows, key=lambda row: json.dumps(row["sources"]))
    for _, members in groupby(track(ordered, rows[0]["set"], transient=True), key=lambda row: row["sources"]):
        sources = None
        for row in members:
            sources = sources or Sources(row["sources"])

            def compute(row=row, sources=sources):
                return _halved(scorer.attribute(**{**request(row), "sources": sources}))

            row["attribution"] = cached(
                [scorer.model_name, label, request(row)], compute, partial(_same_spans, row, sources)
            )
    return rows


def scored_sets(folder: Path, names, model: str = DEFAULT_MODEL, limit: int | None = None) -> list[dict]:
    """Real and rule-made rows. The gate reads no ablation, so sets without evidence labels skip them."""
    scorer, rows = ArcJsd(model), []
    for name in names:
        real = load(folder, name, limit)
        scorer.shortlist = 0 if name in RAGTRUTH else None
        rows += attach(real + made_rows(real), scorer)
    return rows


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of labelled JSON Lines files")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    return parser


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", default=list(SIZES))
    options = parser.parse_args()
    for name in options.sets:
        print(name, len(scored_sets(options.data, [name], options.model)), "rows", flush=True)
