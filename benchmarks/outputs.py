"""Model outputs for benchmark rows, cached on disk one at a time so that a run can resume."""

import argparse
import hashlib
import json
import os
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path

from rag_attrib.core.attribution import Attribution
from rag_attrib.core.request import Request
from rag_attrib.models.local.handle import DEFAULT_MODEL
from rag_attrib.models.meter import Meter
from rag_attrib.models.verifier.bases import LARGE, SMALL
from rag_attrib.models.verifier.reader import Reader
from rag_attrib.models.verifier.verifier import TwoModelVerifier
from rag_attrib.scorers.base import Scorer
from rag_attrib.scorers.queries import Queries

from .data import CACHE


def cached(key: object, compute: Callable[[], object], still_good: Callable[[object], bool] = lambda _: True):
    """Delete the cache folder after a change to the prompt or a scorer."""
    path = CACHE / (hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:32] + ".pickle")
    if path.exists() and still_good(value := pickle.loads(path.read_bytes())):
        return value
    CACHE.mkdir(parents=True, exist_ok=True)
    part = path.with_suffix(f".{os.getpid()}")  # runs may share the cache
    part.write_bytes(pickle.dumps(value := compute()))
    part.replace(path)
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


class CachedScorer(Scorer):
    """`label` tells apart two set-ups of one model."""

    def __init__(self, scorer: Scorer, label: str = "as shipped") -> None:
        self.method, self.model_name, self.leaves_one_out = scorer.method, scorer.model_name, scorer.leaves_one_out
        self._scorer, self._label = scorer, label

    def score(self, request: Request) -> Attribution:
        def same_spans(attribution: Attribution) -> bool:
            claims = [request.answer.original(start, end) for start, end, _ in request.answer.segments]
            sentences = [(s.source, s.start, s.end) for s in attribution.sentences]
            same_claims = claims == [(c.start, c.end) for c in attribution.claims]
            return same_claims and sentences == [s[:3] for s in request.context.sentences]

        sources = [{"title": source.heading, "text": source.text} for source in request.sources]
        row = {"question": request.question, "answer": request.draft, "sources": sources}
        return cached([self.model_name, self._label, row], lambda: self._scorer.score(request), same_spans)


class CachedReader(Reader):
    def read(self, statement):
        return cached([digest(self.base.adapter), self.int8, statement], lambda: Reader.read(self, statement))


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def cached_verifier(int8: bool = True, **options) -> TwoModelVerifier:
    readers = {"small": CachedReader(SMALL, int8=int8), "large": CachedReader(LARGE, int8=int8)}
    return TwoModelVerifier(**readers | options)


def queries_of(row: dict, route) -> Queries:
    request = Request.parse(row["question"], row["answer"], row["sources"])
    return Queries(route, Meter(10**6), request.context, request.question, request.answer)


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of labelled JSON Lines files")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    return parser
