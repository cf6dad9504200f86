"""A gate's weights and threshold, as a small versioned JSON file."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ..core.attribution import Attribution
from ..errors import SetupError
from .heads import Head, Heads

FORMAT = "rag-attrib-calibration"
FORMAT_VERSION = 1
DEFAULT_THRESHOLD = 0.5  # the shipped gates are shifted so that the threshold set from data falls here
FITTED = Path(__file__).parent / "fitted"


@dataclass(frozen=True)
class Calibration:
    """It holds its own weights, so it means the same after the shipped ones are refitted.

    `model` is None for a gate that fits any model. `signal` is what its JSD is: "full", "bound" or "chat".
    """

    method: str
    model: str | None
    signal: str
    threshold: float
    heads: Heads = field(repr=False)
    citation_weights: Mapping[str, float] = field(repr=False)
    about: Mapping[str, Any] = field(default_factory=dict)

    def check_fits(self, method: str, model: str) -> None:
        if method != self.method or (self.model is not None and model_key(model) != model_key(self.model)):
            raise SetupError(
                f"This calibration was made for {self.method} on {self.model or 'any model'}, and the scorer is "
                f"{method} on {model}. Run `rag-attrib calibrate` with this scorer."
            )

    def check_signal(self, attribution: Attribution) -> None:
        if signal_of(attribution) != self.signal:
            raise SetupError(f"This calibration was made on another kind of route than {attribution.path!r}.")

    def save(self, path: str | os.PathLike[str]) -> None:
        data = {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            **{name: getattr(self, name) for name in ("method", "model", "signal", "threshold")},
            "about": dict(self.about),
            "citation_weights": dict(self.citation_weights),
            "heads": {name: head.to_dict() for name, head in self.heads.items()},
        }
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in data.items())
        Path(path).write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Calibration:
        try:
            data = json.loads(Path(path).read_bytes())
        except (OSError, ValueError) as error:
            raise SetupError(f"Could not read the calibration {os.fspath(path)}: {error}") from error
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise SetupError(f"{os.fspath(path)} is not a calibration. `rag-attrib calibrate` writes one.")
        if data.get("version") != FORMAT_VERSION:
            raise SetupError(f"{os.fspath(path)} has format {data.get('version')!r}. Upgrade rag-attrib to read it.")
        try:
            heads = {name: Head.from_dict(data["heads"][name]) for name in ("claim", *data["heads"])}
            threshold = float(data["threshold"])
            if not 0 <= threshold <= 1:
                raise ValueError("the threshold must be from 0 to 1")
            weights = {name: float(weight) for name, weight in data["citation_weights"].items()}
            return cls(data["method"], data["model"], data["signal"], threshold, heads, weights, data["about"])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise SetupError(f"The calibration {os.fspath(path)} is damaged ({error!r}).") from error


def model_key(name: str) -> str:
    """The same for a hub name, a folder named after it, and its place in the hub's cache."""
    path = re.sub(r"/snapshots/\w+$", "", name.replace("\\", "/").rstrip("/"))
    return re.split(r"/|--", path)[-1].lower()


def signal_of(attribution: Attribution) -> str:
    return "full" if attribution.method == "arc-jsd" else "chat" if attribution.path == "chat" else "bound"


@cache
def shipped(name: str) -> Calibration:
    return Calibration.load(FITTED / f"{name}.json")


def default_calibration(attribution: Attribution) -> Calibration:
    """The one fitted for this very model, if there is one, and otherwise the one for its kind of signal."""
    fitted, signal = shipped("default"), signal_of(attribution)
    if signal == fitted.signal and model_key(attribution.model) == model_key(fitted.model or ""):
        widths = [{name: rows.shape[1] for name, rows in (c.internals or {}).items()} for c in attribution.claims]
        if all(own.get(name) == len(probe) for own in widths for name, probe in fitted.heads["claim"].probes.items()):
            return fitted
    return shipped(signal)
