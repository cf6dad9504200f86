"""Choose a threshold from your own answers, with a conformal guarantee."""

from __future__ import annotations

import math
import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..core.context import Context
from ..core.rows import LoggedRequest, read_request
from ..core.verdict import Status
from ..errors import InputError, ScoringError, SetupError
from ..gate.calibration import Calibration, signal_of
from ..gate.corrupt import change_name, change_number, names_in, negate
from ..gate.support import GateName, fitted
from ..scorers.base import Scorer
from ..text.claims import parse_answer
from .case import Case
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
    gate: GateName = "calibrated",
    verifier: str | os.PathLike[str] | None = None,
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
    rate, bounded = _tolerated(false_refusal_rate, miss_rate)
    if gate == "paper":
        raise SetupError("The paper's gate takes no calibration.")
    guard = Guard(scorer, gate=gate, verifier=verifier, reasoning=reasoning)
    requests, labels = _labelled(rows, reasoning, random.Random(seed))
    _require(sum(request.supported is bounded for request in requests), rate, bounded)
    supports, signal = _supports(guard, requests, on_progress)
    threshold = _threshold(supports[bounded], rate, bounded)
    about = {
        "guarantee": {"false_refusal_rate" if bounded else "miss_rate": rate},
        "labels": labels,
        "supported": len(supports[True]),
        "unsupported": len(supports[False]),
        "observed_false_refusal_rate": _share([value < threshold for value in supports[True]]),
        "observed_miss_rate": _share([value >= threshold for value in supports[False]]),
    }
    return Calibration(
        guard.scorer.method, guard.scorer.model_name, signal, threshold, gate, fitted(gate).digest, about
    )


def _tolerated(false_refusal_rate: float | None, miss_rate: float | None) -> tuple[float, bool]:
    """The rate, and whether it is the supported answers whose errors it bounds."""
    if false_refusal_rate is not None and miss_rate is not None:
        raise SetupError("Give false_refusal_rate or miss_rate, not both: one threshold can guarantee only one.")
    rate = next((given for given in (miss_rate, false_refusal_rate) if given is not None), _DEFAULT_RATE)
    if not isinstance(rate, int | float) or not 0 < rate < 1:
        raise SetupError(f"The tolerated rate must be between 0 and 1, not {rate!r}.")
    return rate, miss_rate is None


def _labelled(
    rows: Iterable[Mapping[str, Any]], reasoning: bool | None, rng: random.Random
) -> tuple[list[LoggedRequest], str]:
    """The examples, and where their labels came from."""
    requests = [_read(row, number) for number, row in enumerate(rows, 1)]
    unlabelled = [number for number, request in enumerate(requests, 1) if request.supported is None]
    if not unlabelled:
        return requests, "given"
    if len(unlabelled) < len(requests):
        raise InputError(f"Row {unlabelled[0]} has no 'supported' label, and others do. Label all rows, or none.")
    requests = [request._replace(supported=True) for request in requests]
    return [*requests, *_made_wrong(requests, reasoning, rng)], "made by rule"


def _supports(
    guard: Guard, requests: list[LoggedRequest], on_progress: Callable[[int, int], object] | None
) -> tuple[dict[bool, list[float]], str]:
    """The supports by label, and the kind of JSD behind them."""
    supports: dict[bool, list[float]] = {True: [], False: []}
    signal = ""
    for done, request in enumerate(requests, 1):
        verdict = guard.decide(Case.of(**request.arguments()))
        if verdict.status == Status.ERROR:
            raise ScoringError(f"Example {done} could not be scored: {verdict.reason}")
        if verdict.attribution:
            signal = signal_of(verdict.attribution)
        # No threshold changes a verdict without claims or sources, but a wrong answer that passes so is still a miss.
        if verdict.attribution or (verdict.passed and not request.supported):
            supports[bool(request.supported)].append(verdict.support)
        if on_progress:
            on_progress(done, len(requests))
    return supports, signal


def _threshold(supports: list[float], rate: float, supported: bool) -> float:
    _require(len(supports), rate, supported)
    rank = conformal_rank(len(supports), rate)
    threshold = sorted(supports)[rank - 1] if supported else math.nextafter(sorted(supports)[-rank], 2)
    if threshold == 0:
        raise InputError("Too many supported answers have a literal that no source has for any threshold to help.")
    if threshold > 1:
        raise InputError("Too many wrong answers have full support for any threshold to meet this miss rate.")
    return threshold


def _read(row: Mapping[str, Any], number: int) -> LoggedRequest:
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


def _made_wrong(requests: list[LoggedRequest], reasoning: bool | None, rng: random.Random) -> Iterator[LoggedRequest]:
    """One wrong example from each answer, so that they are as independent as the answers are."""
    names = names_in([request.answer for request in requests])
    for request in requests:
        context = Context(request.sources)
        answer = parse_answer(request.answer, context.texts, reasoning)
        changes = change_number(answer, context, rng), change_name(answer, context, rng, names), negate(answer, rng)
        options = [request._replace(answer=change) for change in changes if change]
        other = rng.choice(requests)
        if not set(context.texts) & {source.text for source in other.sources}:
            options.append(request._replace(sources=other.sources))
        if options:
            chosen = rng.choice(options)
            yield chosen._replace(supported=False)
