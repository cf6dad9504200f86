"""Choose a threshold from your own answers, with a conformal guarantee."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from decimal import ROUND_CEILING, Context
from typing import NamedTuple

from ..core.verdict import Verdict
from ..errors import InputError, SetupError
from ..gate.calibration import Calibration, gate_digest, model_key, signal_of

_DEFAULT_RATE = 0.1
_MOST_NAMED = 10


class Setup(NamedTuple):
    """What gives a support its meaning."""

    method: str
    model: str
    signal: str
    gate: str


class Example(NamedTuple):
    """`setup` is None for an answer that passed without being scored. `name` finds it in the user's files."""

    support: float
    supported: bool
    setup: Setup | None
    name: str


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

    def found_in(self, labels: Iterable[bool | None]) -> int:
        return sum(label is self.supported for label in labels)

    def require(self, labels: Iterable[bool | None]) -> None:
        if (count := self.found_in(labels)) < self.needed:
            raise InputError(
                f"Too few rows: a rate of {self.rate:g} needs at least {self.needed} "
                f"{self.kind} answers with claims and sources, and there are {count}."
            )


def conformal_rank(count: int, rate: float) -> int:
    """How many of `count` examples a new one may fall behind, so that it does with a chance of at most `rate`."""
    return math.floor(round(rate * (count + 1), 9))


def example_of(verdict: Verdict, supported: bool, name: str) -> Example | None:
    """No threshold changes a verdict without claims or sources, but a wrong answer that passes so is still a miss."""
    if not (how := verdict.attribution):
        missed = verdict.passed and verdict.text.strip() and not supported
        return Example(verdict.support, False, None, name) if missed else None
    require_fitted(verdict.gate)
    again = "Check them again with `rag-attrib check RESULTS -o NEW`; your labels fit the new results too."
    if verdict.gate is None or verdict.gate_digest != gate_digest(verdict.gate):
        raise InputError(f"The gate has changed since these results were made. {again}")
    if verdict.judge_status == "ruled" or any(claim.decided_by == "judge" for claim in verdict.claims):
        raise InputError(f"A judge decided some of these results, so they lack the gate's own supports. {again}")
    return Example(verdict.support, supported, Setup(how.method, how.model, signal_of(how), verdict.gate), name)


def calibration_from(examples: Sequence[Example], goal: Goal, **about: object) -> Calibration:
    """`about` says where the examples came from."""
    goal.require(example.supported for example in examples)
    right, wrong = ([one.support for one in examples if one.supported is label] for label in (True, False))
    threshold = _threshold([example for example in examples if example.supported is goal.supported], goal)
    method, model, signal, gate = _one_setup(example.setup for example in examples if example.setup)
    measured = {
        "supported": len(right),
        "unsupported": len(wrong),
        "observed_false_refusal_rate": _share([support < threshold for support in right]),
        "observed_miss_rate": _share([support >= threshold for support in wrong]),
    }
    about = {"guarantee": {goal.name: goal.rate}, **about, **measured}
    return Calibration(method, model, signal, threshold, gate, gate_digest(gate), about)


def require_fitted(gate: str | None) -> None:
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


def _threshold(examples: list[Example], goal: Goal) -> float:
    supports, rank = sorted(example.support for example in examples), conformal_rank(len(examples), goal.rate)
    threshold = supports[rank - 1] if goal.supported else math.nextafter(supports[-rank], 2)
    if not 0 < threshold <= 1:
        raise InputError(_out_of_reach(examples, goal))
    return threshold


def _out_of_reach(examples: list[Example], goal: Goal) -> str:
    """Names the answers that no threshold moves, and the lowest rate that has room for them."""
    stuck = [example.name for example in examples if example.support == (0 if goal.supported else 1)]
    why = (
        "refused at any threshold, for a link or an address that no source has"
        if goal.supported
        else "let through at any threshold, with full support or with no claim found"
    )
    names = ", ".join(stuck[:_MOST_NAMED]) + (f" and {len(stuck) - _MOST_NAMED} more" * (len(stuck) > _MOST_NAMED))
    lowest = Context(3, ROUND_CEILING).divide(len(stuck) + 1, len(examples) + 1)
    return (
        f"No threshold gives a {goal.name.replace('_', ' ')} of {goal.rate:g}. {len(stuck)} of the {len(examples)} "
        f"{goal.kind} answers would be {why}: {names}. Check those labels, "
        + (f"or ask for the lowest rate that works, which is {lowest}." if lowest < 1 else "or label more answers.")
    )


def _share(flags: Sequence[bool]) -> float | None:
    return sum(flags) / len(flags) if flags else None
