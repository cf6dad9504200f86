"""Refuse a guard's wrong options, with the cause."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, get_args

from ..core.entailment import Verifier
from ..core.sources import Source, Sources
from ..errors import SetupError
from ..gate.calibration import Calibration
from ..gate.support import DEFAULT_THRESHOLD, PAPER_THRESHOLD, GateName
from ..models.verifier.own import OwnVerifier
from ..models.verifier.verifier import TwoModelVerifier
from ..scorers.base import Scorer


def require(condition: object, message: str) -> None:
    if not condition:
        raise SetupError(message)


def one_of(name: str, value: object, choices: object) -> None:
    require(value in get_args(choices), f"{name} must be one of {get_args(choices)}.")


def within(value: object, low: float, high: float) -> bool:
    return value is None or (isinstance(value, int | float) and low <= value <= high)


def is_line(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and value.splitlines() == [value]


def as_facts(facts: Iterable[Any]) -> tuple[Source, ...]:
    """A fact with no name or link has nothing for a marker to stand for."""
    return tuple(fact if fact.name else replace(fact, standing=True) for fact in Sources(facts, "facts"))


def as_verifier(verifier: object, device: str | None) -> Verifier:
    if verifier is None or isinstance(verifier, str | os.PathLike):
        return TwoModelVerifier.of(os.fspath(verifier) if verifier else None, device)
    if not isinstance(verifier, Verifier):
        kind = type(verifier).__name__
        raise SetupError(f"verifier must be a folder, or an object with a method read(statement), not {kind}.")
    return OwnVerifier(verifier)


def fitting_calibration(calibration: object, scorer: Scorer | None, gate: GateName) -> Calibration | None:
    """A server's scorer is not known yet, so that is compared with each of its replies."""
    if gate == "paper" and ((scorer and not scorer.leaves_one_out) or calibration):
        raise SetupError("gate='paper' needs ArcJsd's sentence scores, and takes no calibration.")
    if calibration is None:
        return None
    loaded = Calibration.load(calibration) if isinstance(calibration, str | os.PathLike) else calibration
    if not isinstance(loaded, Calibration):
        raise SetupError("calibration must be a Calibration or the path of one.")
    if scorer:
        loaded.check_fits(scorer.method, scorer.model_name, gate)
    return loaded


def chosen_threshold(threshold: float | None, calibration: Calibration | None, gate: GateName) -> float:
    require(within(threshold, 0, 1), f"threshold must be a number from 0 to 1, not {threshold!r}.")
    if threshold is not None:
        return threshold
    return calibration.threshold if calibration else PAPER_THRESHOLD if gate == "paper" else DEFAULT_THRESHOLD
