"""Calibrate straight from a log's rows, which are scored first."""

from __future__ import annotations

import logging
import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ..core.context import Context
from ..core.entailment import Verifier
from ..core.verdict import Status
from ..errors import InputError, ScoringError
from ..gate.calibration import Calibration
from ..gate.corrupt import change_name, change_number, names_in, negate
from ..gate.support import GateName
from ..guard.calibrate import Example, Goal, calibration_from, example_of, require_fitted
from ..guard.case import Case
from ..guard.guard import Guard
from ..guard.policy import ONLY_REASONING
from ..scorers.base import Scorer
from ..text.claims import parse_answer
from .rows import Layout, LoggedRequest, LoggedRow

logger = logging.getLogger("rag_attrib")

Named = tuple[str, LoggedRequest]


def calibrate(
    rows: Iterable[Mapping[str, Any]],
    scorer: Scorer | None = None,
    *,
    false_refusal_rate: float | None = None,
    miss_rate: float | None = None,
    gate: GateName = "calibrated",
    verifier: Verifier | str | os.PathLike[str] | None = None,
    reasoning: bool | None = None,
    seed: int = 0,
    on_progress: Callable[[int, int], object] | None = None,
) -> Calibration:
    """A calibration whose threshold keeps one rate of error at or under what you tolerate. The default is 10% false
    refusals.

    Each row has `question`, `answer`, `sources` and `supported` (true or false). If no row has a label, all count as
    supported, and wrong answers are made from them by rule. The guarantee is on average, for future answers that are
    drawn like these.
    """
    goal = Goal.of(false_refusal_rate, miss_rate)
    require_fitted(gate)
    guard = Guard(scorer, gate=gate, verifier=verifier, reasoning=reasoning)
    requests, labels = _labelled(rows, reasoning, random.Random(seed))
    goal.require(request.supported for _, request in requests)
    calibration = calibration_from(list(_scored(guard, requests, on_progress)), goal, labels=labels)
    if calibration.warning:
        logger.warning(calibration.warning)
    return calibration


def _labelled(rows: Iterable[Mapping[str, Any]], reasoning: bool | None, rng: random.Random) -> tuple[list[Named], str]:
    """The examples, and where their labels came from."""
    requests = [_read(row, number) for number, row in enumerate(rows, 1)]
    unlabelled = [number for number, (_, request) in enumerate(requests, 1) if request.supported is None]
    if not unlabelled:
        return requests, "given"
    if len(unlabelled) < len(requests):
        raise InputError(f"Row {unlabelled[0]} has no 'supported' label, and others do. Label all rows, or none.")
    requests = [(name, request._replace(supported=True)) for name, request in requests]
    return [*requests, *_made_wrong(requests, reasoning, rng)], "made by rule"


def _scored(guard: Guard, requests: list[Named], on_progress: Callable[[int, int], object] | None) -> Iterator[Example]:
    for done, (name, request) in enumerate(requests, 1):
        verdict = guard.decide(Case.of(**request.arguments()))
        if verdict.status == Status.ERROR and verdict.reason != ONLY_REASONING:  # which is an empty answer
            raise ScoringError(f"The answer of {name} could not be scored: {verdict.reason}")
        if example := example_of(verdict, bool(request.supported), name):
            yield example
        if on_progress:
            on_progress(done, len(requests))


def _read(row: Mapping[str, Any], number: int) -> Named:
    try:
        logged = LoggedRow(row, Layout())
        name = f"row {number}" if logged.id is None else repr(logged.id)
        return name, logged.request()._replace(supported=logged.label)
    except InputError as error:
        raise InputError(f"Row {number}: {error}") from error


def _made_wrong(requests: list[Named], reasoning: bool | None, rng: random.Random) -> Iterator[Named]:
    """One wrong example from each answer, so that they are as independent as the answers are."""
    names = names_in([request.answer for _, request in requests])
    for name, request in requests:
        context = Context(request.sources)
        answer = parse_answer(request.answer, context.texts, reasoning)
        changes = change_number(answer, context, rng), change_name(answer, context, rng, names), negate(answer, rng)
        options = [request._replace(answer=change) for change in changes if change]
        _, other = rng.choice(requests)
        if not set(context.texts) & {source.text for source in other.sources}:
            options.append(request._replace(sources=other.sources))
        if options:
            chosen = rng.choice(options)
            yield f"the copy of {name}", chosen._replace(supported=False)
