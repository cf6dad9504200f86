"""The share of the possible verdicts that a guard gives under overload: python -m benchmarks.overload

The models are stubs that sleep, in jobs and between checkpoints as the real ones work. Checks arrive at random, whether
or not the earlier ones are done. What is possible is what the local models would get through with no pause or loss.
"""

import argparse
import logging
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from statistics import mean

from rag_attrib import Guard
from rag_attrib.core.attribution import SentenceScore, TokenScore
from rag_attrib.core.entailment import Entailment
from rag_attrib.guard.streaming import AnswerStream
from rag_attrib.runtime import checkpoint, giving_way, model_thread, spawn
from tests.scripted import NoScorer
from tests.serve.servers import in_thread

from .metrics import table

KINDS = {
    "arc": "ARC-JSD",
    "camab": "CAMAB on a local model",
    "api": "An API scorer, and the local verifier",
    "stream": "ARC-JSD, streamed",
    "served": "ARC-JSD in `rag-attrib serve`",
}
_ALONE = 15  # checks that are timed one after another
_numbers = count(1000)


class SleepingScorer(NoScorer):
    """One job on the model thread. A sentence of the sources and a claim each cost `step`, and are read only once."""

    local = True

    def __init__(self, step: float) -> None:
        self.step = step

    def prepare(self, sources) -> None:
        model_thread.submit(partial(self._read, sources, 0))

    def score(self, request):
        self.wait(request)
        blank, sentences = super().score(request), request.context.sentences
        scores = [tuple(float(at == number) for at in range(len(sentences))) for number in range(len(blank.claims))]
        claims = [
            replace(claim, scores=row, tokens=(TokenScore(claim.start, claim.end, 0.5, -0.1, -5.0, -0.1),))
            for claim, row in zip(blank.claims, scores, strict=True)
        ]
        return replace(blank, sentences=tuple(SentenceScore(*s[:3], 1.0) for s in sentences), claims=tuple(claims))

    def wait(self, request) -> None:
        model_thread.submit(partial(self._read, request.sources, len(request.answer.segments))).result()

    @giving_way()
    def _read(self, sources, claims: int) -> None:
        while sources.work.setdefault(self, 0) < len(sources) + claims:
            time.sleep(self.step)
            sources.work[self] += 1
            checkpoint()


class SleepingCamab(SleepingScorer):
    """Many jobs, one after another."""

    incremental = False

    def wait(self, request) -> None:
        for _ in range(2 * len(request.sources)):
            model_thread.submit(partial(time.sleep, self.step)).result()


class SleepingApi(SleepingScorer):
    """The API has room for every call."""

    local = incremental = False

    def wait(self, request) -> None:
        time.sleep(2 * len(request.sources) * self.step)


class SleepingVerifier:
    def __init__(self, step: float) -> None:
        self.step = step

    def read(self, statement) -> Entailment:
        time.sleep(self.step)
        return Entailment(0.0, -9.0, -9.0)


def row(size: int) -> dict:
    sources = [f"Locker {code} has the code {code + 1}." for code in (next(_numbers) for _ in range(size))]
    return {"answer": " ".join(sources), "sources": sources}


def checked(guard: Guard, size: int) -> bool:
    return guard.check(**row(size)).status != "error"


def streamed(guard: Guard, pause: float, size: int) -> bool:
    stream = AnswerStream(guard, sources=(sentences := row(size)["sources"]))
    for sentence in sentences:
        time.sleep(pause)
        stream.feed(f"{sentence} ")
    stream.close()
    return stream.verdict.status != "error"


@contextmanager
def guard_of(kind: str, step: float, deadline: float | None) -> Iterator[Guard]:
    scorer = {"camab": SleepingCamab, "api": SleepingApi}.get(kind, SleepingScorer)(step)
    guard = Guard(scorer, verifier=SleepingVerifier(step), deadline=deadline)
    if kind == "served":
        with in_thread(guard) as url:
            yield Guard(server=url, deadline=deadline)
    else:
        yield guard
    model_thread.finish()


def seconds_alone(kind: str, step: float, sizes: range) -> float:
    """Of a check of the mean size."""
    with guard_of(kind, step, None) as guard:
        assert checked(guard, sizes[0])
        chosen, started = sizes[:: math.ceil(len(sizes) / _ALONE)], time.monotonic()
        chosen = [*chosen] * (_ALONE // len(chosen))
        assert all(checked(guard, size) for size in chosen)
        return (time.monotonic() - started) / sum(chosen) * mean(sizes)


def finished(check: Callable[[int], bool], sizes: range, gap: float, settling: float, seconds: float) -> list[int]:
    """The sizes of the checks that got a verdict within `seconds`, after the queue has had time to fill."""

    def timed(size: int) -> tuple[int, bool, float]:
        return size, check(size), time.monotonic() - started

    rng, started, at, futures = random.Random(0), time.monotonic(), 0.0, []
    while (at := at + rng.expovariate(1 / gap)) < settling + seconds:
        time.sleep(max(0, started + at - time.monotonic()))
        futures.append(spawn(partial(timed, rng.choice(sizes))))
    ends = [future.result() for future in futures]
    return [size for size, judged, end in ends if judged and settling <= end < settling + seconds]


def shares(kind: str, options: argparse.Namespace) -> Iterator[str]:
    sizes = range(options.sizes[0], options.sizes[1] + 1)
    step = options.seconds / mean(sizes) / (1 if kind == "api" else 3)
    alone = seconds_alone(kind, step, sizes)
    for checks in options.deadlines:
        with guard_of(kind, step, checks * alone) as guard:
            check = partial(streamed, guard, alone / 2) if kind == "stream" else partial(checked, guard)
            settling = (checks + (sizes[-1] / 2 if kind == "stream" else 0)) * alone
            done = finished(check, sizes, options.seconds / options.load, settling, options.checks * options.seconds)
        possible = options.checks * min(1, options.load)
        yield f"{len(done) / possible:.0%} ({sum(done) / mean(sizes) / possible:.0%})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", default=list(KINDS), choices=list(KINDS))
    parser.add_argument("--deadlines", nargs="+", type=float, default=[2, 3, 5, 10, 30], help="in checks")
    parser.add_argument("--load", type=float, default=5, help="arrivals, as a multiple of what is possible")
    parser.add_argument("--sizes", nargs=2, type=int, default=[2, 6], help="the least and the most claims")
    parser.add_argument("--seconds", type=float, default=0.3, help="that the mean check has the local models")
    parser.add_argument("--checks", type=int, default=50, help="that are possible in each run")
    given = parser.parse_args()
    logging.disable(logging.ERROR)  # a line for each check that ran out of time
    title = f"The share of the possible verdicts at {given.load:g} times the load (with each weighed by its size)"
    header = ["deadline, in checks", *(f"{checks:g}" for checks in given.deadlines)]
    table(title, header, [[KINDS[kind], *shares(kind, given)] for kind in given.kinds])
