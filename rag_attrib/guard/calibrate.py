"""Choose a threshold from your own answers, with a conformal guarantee."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..core.context import Context
from ..core.rows import Request, read_request
from ..core.verdict import Status
from ..errors import InputError, ScoringError, SetupError
from ..gate.calibration import Calibration, default_calibration
from ..gate.corrupt import change_name, change_number, names_in, negate
from ..scorers.base import Scorer
from .guard import Guard

_DEFAULT_RATE = 0.1


def rows_needed(rate: float) -> int:
    return math.ceil(round(1 / rate - 1, 9))


def conformal_rank(count: int, rate: float) -> int:
    """How many of `count` examples a new one may fall behind, so that it does with a chance of at most `rate`."""
    return math.floor(round(rate * (count + 1), 9))


def calibrate(
    rows: Iterable[Mapping[str, Any]],
    scorer: Scorer | None = None,
    *,
    false_refusal_rate: float | None = None,
    miss_rate: float | None = None,
    seed: int = 0,
    on_progress: Callable[[int, int], object] | None = None,
) -> Calibration:
    """A calibration whose threshold keeps one rate of error at or under what you tolerate. The default is 10% false
    refusals.

    Each row has `question`, `answer`, `sources` and `supported` (true or false). If no row has a label, all count as
    supported, and wrong answers are made from them by rule. The guarantee is on average, for future answers that are
    drawn like these.
    """
    if false_refusal_rate is not None and miss_rate is not None:
        raise SetupError("Give false_refusal_rate or miss_rate, not both: one threshold can guarantee only one.")
    rate = next((given for given in (miss_rate, false_refusal_rate) if given is not None), _DEFAULT_RATE)
    if not isinstance(rate, int | float) or not 0 < rate < 1:
        raise SetupError(f"The tolerated rate must be between 0 and 1, not {rate!r}.")
    requests = [_read(row, number) for number, row in enumerate(rows, 1)]
    unlabelled = [number for number, request in enumerate(requests, 1) if request.supported is None]
    if 0 < len(unlabelled) < len(requests):
        raise InputError(f"Row {unlabelled[0]} has no 'supported' label, and others do. Label all rows, or none.")
    if unlabelled:
        requests = [request._replace(supported=True) for request in requests]
        requests += _made_wrong(requests, random.Random(seed))
    bounded = miss_rate is None  # the label of the answers whose error rate is guaranteed
    _require(sum(request.supported is bounded for request in requests), rate, bounded)

    guard, gate = Guard(scorer), None
    supports: dict[bool, list[float]] = {True: [], False: []}
    for done, request in enumerate(requests, 1):
        verdict = guard.decide(**request.arguments())
        if verdict.status == Status.ERROR:
            raise ScoringError(f"Example {done} could not be scored: {verdict.reason}")
        if verdict.attribution:  # without claims or sources, no threshold changes the verdict
            gate = gate or default_calibration(guard.scorer.attribute(**request.arguments()))
            supports[bool(request.supported)].append(verdict.support)
        if on_progress:
            on_progress(done, len(requests))
    _require(len(supports[bounded]), rate, bounded)
    assert gate is not None
    rank = conformal_rank(len(supports[bounded]), rate)
    threshold = sorted(supports[True])[rank - 1] if bounded else math.nextafter(sorted(supports[False])[-rank], 2)
    if threshold > 1:
        raise InputError("Too many wrong answers have full support for any threshold to meet this miss rate.")
    about = {
        "guarantee": {"false_refusal_rate" if bounded else "miss_rate": rate},
        "labels": "made by rule" if unlabelled else "given",
        "supported": len(supports[True]),
        "unsupported": len(supports[False]),
        "observed_false_refusal_rate": _share([value < threshold for value in supports[True]]),
        "observed_miss_rate": _share([value >= threshold for value in supports[False]]),
    }
    return replace(gate, method=guard.scorer.method, model=guard.scorer.model_name, threshold=threshold, about=about)


def _read(row: Mapping[str, Any], number: int) -> Request:
    try:
        return read_request(row, labelled=True)
    except InputError as error:
        raise InputError(f"Row {number}: {error}") from error


def _require(count: int, rate: float, supported: bool) -> None:
    if count < rows_needed(rate):
        raise InputError(
            f"Too few rows: a rate of {rate:g} needs at least {rows_needed(rate)} "
            f"{'supported' if supported else 'unsupported'} answers with claims and sources, and there are {count}."
        )


def _share(flags: Sequence[bool]) -> float | None:
    return sum(flags) / len(flags) if flags else None


def _made_wrong(requests: list[Request], rng: random.Random) -> Iterator[Request]:
    """One wrong example from each answer, so that they are as independent as the answers are."""
    names = names_in([request.answer for request in requests])
    for request in list(requests):
        context = Context(request.sources)
        answer = context.parse(request.question, request.answer)
        changes = change_number(answer, context, rng), change_name(answer, context, rng, names), negate(answer, rng)
        options = [request._replace(answer=change.answer) for change in changes if change]
        other = rng.choice(requests)
        if not set(context.texts) & {source.text for source in other.sources}:
            options.append(request._replace(sources=other.sources))
        if options:
            chosen = rng.choice(options)
            yield chosen._replace(supported=False)
