"""Choose a threshold from your own answers, with a conformal guarantee."""

from __future__ import annotations

import logging
import math
import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..core.context import Context
from ..core.rows import LoggedRequest, read_request
from ..core.verdict import Status, Verdict
from ..errors import InputError, ScoringError, SetupError
from ..gate.calibration import Calibration, gate_digest, model_key, signal_of
from ..gate.corrupt import change_name, change_number, names_in, negate
from ..gate.support import GateName
from ..scorers.base import Scorer
from ..text.claims import parse_answer
from .case import Case
from .guard import Guard

logger = logging.getLogger("rag_attrib")

_DEFAULT_RATE = 0.1


class Setup(NamedTuple):
    """What gives a support its meaning."""

    method: str
    model: str
    signal: str
    gate: str


class Example(NamedTuple):
    """`setup` is None for an answer that passed without being scored."""

    support: float
    supported: bool
    setup: Setup | None


class Goal(NamedTuple):
    """The tolerated rate, and whether it is the supported answers whose errors it bounds."""

    rate: float
    supported: bool

    @classmethod
    def of(cls, false_refusal_rate: float | None, miss_rate: float | None) -> Goal:
        if false_refusal_rate is not None and miss_rate is not None:
            raise SetupError("Give false_refusal_rate or miss_rate, not both: one threshold can guarantee only one.")
        rate = next((given for given in (miss_rate, false_refusal_rate) if given is not None), _DEFAULT_RATE)
        if not isinstance(rate, int | float) or not 0 < rate < 1:
            raise SetupError(f"The tolerated rate must be between 0 and 1, not {rate!r}.")
        return cls(rate, miss_rate is None)

    @property
    def name(self) -> str:
        return "false_refusal_rate" if self.supported else "miss_rate"

    @property
    def kind(self) -> str:
        return "supported" if self.supported else "unsupported"

    @property
    def needed(self) -> int:
        return math.ceil(round(1 / self.rate - 1, 9))

    def found_in(self, examples: Iterable[Example | LoggedRequest]) -> int:
        return sum(example.supported is self.supported for example in examples)

    def require(self, examples: Iterable[Example | LoggedRequest]) -> None:
        if (count := self.found_in(examples)) < self.needed:
            raise InputError(
                f"Too few rows: a rate of {self.rate:g} needs at least {self.needed} "
                f"{self.kind} answers with claims and sources, and there are {count}."
            )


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
    goal = Goal.of(false_refusal_rate, miss_rate)
    _require_fitted(gate)
    guard = Guard(scorer, gate=gate, verifier=verifier, reasoning=reasoning)
    requests, labels = _labelled(rows, reasoning, random.Random(seed))
    goal.require(requests)
    calibration = calibration_from(list(_scored(guard, requests, on_progress)), goal, labels=labels)
    if calibration.warning:
        logger.warning(calibration.warning)
    return calibration


def example_of(verdict: Verdict, supported: bool) -> Example | None:
    """No threshold changes a verdict without claims or sources, but a wrong answer that passes so is still a miss."""
    if not (how := verdict.attribution):
        return (
            Example(verdict.support, False, None) if verdict.passed and verdict.text.strip() and not supported else None
        )
    _require_fitted(verdict.gate)
    again = "Check them again with `rag-attrib check RESULTS -o NEW`; your labels fit the new results too."
    if verdict.gate is None or verdict.gate_digest != gate_digest(verdict.gate):
        raise InputError(f"The gate has changed since these results were made. {again}")
    if any(claim.decided_by == "judge" for claim in verdict.claims):
        raise InputError(f"A judge decided some of these results, so they lack the gate's own supports. {again}")
    return Example(verdict.support, supported, Setup(how.method, how.model, signal_of(how), verdict.gate))


def calibration_from(examples: Sequence[Example], goal: Goal, **about: object) -> Calibration:
    """`about` says where the examples came from."""
    goal.require(examples)
    right, wrong = ([one.support for one in examples if one.supported is label] for label in (True, False))
    threshold = _threshold(right if goal.supported else wrong, goal)
    method, model, signal, gate = _one_setup(example.setup for example in examples if example.setup)
    measured = {
        "supported": len(right),
        "unsupported": len(wrong),
        "observed_false_refusal_rate": _share([support < threshold for support in right]),
        "observed_miss_rate": _share([support >= threshold for support in wrong]),
    }
    about = {"guarantee": {goal.name: goal.rate}, **about, **measured}
    return Calibration(method, model, signal, threshold, gate, gate_digest(gate), about)


def _require_fitted(gate: str | None) -> None:
    if gate == "paper":
        raise SetupError("The paper's gate takes no calibration.")


def _one_setup(setups: Iterable[Setup]) -> Setup:
    first, *others = {setup._replace(model=model_key(setup.model)): setup for setup in setups}.values()
    if others:
        raise InputError(
            f"The results mix set-ups, ({', '.join(first)}) and ({', '.join(others[0])}), and a threshold is for one. "
            "Calibrate on the results of each apart."
        )
    return first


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


def _scored(
    guard: Guard, requests: list[LoggedRequest], on_progress: Callable[[int, int], object] | None
) -> Iterator[Example]:
    for done, request in enumerate(requests, 1):
        verdict = guard.decide(Case.of(**request.arguments()))
        if verdict.status == Status.ERROR:
            raise ScoringError(f"Example {done} could not be scored: {verdict.reason}")
        if example := example_of(verdict, bool(request.supported)):
            yield example
        if on_progress:
            on_progress(done, len(requests))


def _threshold(supports: list[float], goal: Goal) -> float:
    rank = conformal_rank(len(supports), goal.rate)
    threshold = sorted(supports)[rank - 1] if goal.supported else math.nextafter(sorted(supports)[-rank], 2)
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
