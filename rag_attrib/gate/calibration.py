"""A threshold that was set from the user's own answers, as a small versioned JSON file."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.attribution import Attribution
from ..core.files import replace_file
from ..errors import SetupError
from .support import DEFAULT_THRESHOLD, Gate, fitted

logger = logging.getLogger("rag_attrib.calibration")

FORMAT = "rag-attrib-calibration"
FORMAT_VERSION = 2
_ERRORS = {"false_refusal_rate": ("supported", "refused"), "miss_rate": ("unsupported", "let through")}
_FIELDS_1 = {"method", "model", "signal", "threshold", "about", "citation_weights", "heads"}
_HEADS_1 = {"claim", "clause", "contradiction", "dropped_negation", "name", "negation", "new_name", "number"}


@dataclass(frozen=True)
class Calibration:
    """`signal` is what the scorer's JSD is: "full", "bound" or "chat".

    `gate_digest` names the version of the gate that `threshold` is for. A file from another version has its stated
    rate mapped onto this one, and `earlier` keeps what that replaced.
    """

    method: str
    model: str | None
    signal: str
    threshold: float
    gate: str
    gate_digest: str
    about: Mapping[str, Any] = field(default_factory=dict)
    earlier: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def check_fits(self, method: str, model: str, gate: str) -> None:
        if method != self.method or (self.model is not None and model_key(model) != model_key(self.model)):
            raise SetupError(
                f"This calibration was made for {self.method} on {self.model or 'any model'}, and the scorer is "
                f"{method} on {model}. Run `rag-attrib calibrate` with this scorer."
            )
        if gate != self.gate:
            raise SetupError(f"This calibration was made for gate={self.gate!r}, and the guard has gate={gate!r}.")

    def check_signal(self, attribution: Attribution) -> None:
        if signal_of(attribution) != self.signal:
            raise SetupError(f"This calibration was made on another kind of route than {attribution.path!r}.")

    def rate(self, name: str) -> float:
        """The "false_refusal_rate" or "miss_rate" among the user's examples, or on our own data if they had none."""
        if (observed := self.about.get(f"observed_{name}")) is not None:
            return observed
        refused = float(np.mean(np.less(getattr(fitted(self.gate), _ERRORS[name][0]), self.threshold)))
        return 1 - refused if name == "miss_rate" else refused

    def describe_rates(self) -> list[str]:
        lines = []
        for name, (kind, verb) in _ERRORS.items():
            among = (
                f"of these {count} {kind} answers" if (count := self.about.get(kind)) else f"of our own {kind} answers"
            )
            why = "" if count else " None of yours was labelled so."
            lines.append(f"{name.replace('_', ' ').capitalize()}: {self.rate(name):.1%} {among} are {verb}.{why}")
        return lines

    @property
    def warning(self) -> str | None:
        """Set if the error rate that was not asked about is over a half."""
        for name, (kind, verb) in _ERRORS.items():
            if name not in self.about.get("guarantee", {}) and self.rate(name) > 0.5:
                return (
                    f"At this threshold most {kind} answers, {self.rate(name):.0%}, would be {verb}. "
                    "Tolerate a higher rate, or check the labels."
                )
        return None

    def save(self, path: str | os.PathLike[str]) -> None:
        """The old file stays if writing fails."""
        data = {"format": FORMAT, "version": FORMAT_VERSION, **asdict(self)}
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in data.items())
        replace_file(path, [f"{{\n{lines}\n}}\n".encode()])

    @staticmethod
    def is_file(path: Path) -> bool:
        """Whether `path` holds a calibration, of whatever version."""
        with path.open("rb") as file:
            return f'"{FORMAT}"'.encode() in file.read(1 << 20)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Calibration:
        name = os.fspath(path)
        try:
            data = json.loads(Path(path).read_bytes())
        except (OSError, ValueError) as error:
            raise SetupError(f"Could not read the calibration {name}: {error}") from error
        if not isinstance(data, dict) or data.pop("format", None) != FORMAT:
            raise SetupError(f"{name} is not a calibration. `rag-attrib calibrate` writes one.")
        if (version := data.pop("version", None)) not in (1, FORMAT_VERSION):
            raise SetupError(f"{name} has format {version!r}. Upgrade rag-attrib to read it.")
        try:
            stored = _read(_from_format_1(data) if version == 1 else data)
            gate = fitted(stored.gate)
            if stored.gate_digest == gate.digest:
                return stored
            moved = stored._onto(gate)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise SetupError(f"The calibration {name} is damaged ({error!r}).") from error
        logger.warning(
            "The calibration %s was made for an earlier gate. Its rate was carried over to this one on our own data, "
            "as a threshold of %.3f. Calibrate again to restore the guarantee on yours.",
            name,
            moved.threshold,
        )
        return moved

    def _onto(self, gate: Gate) -> Calibration:
        rates, threshold = self.about.get("guarantee", {}), DEFAULT_THRESHOLD
        if "false_refusal_rate" in rates:
            threshold = float(np.quantile(gate.supported, rates["false_refusal_rate"]))
        elif "miss_rate" in rates:
            threshold = float(np.quantile(gate.unsupported, 1 - rates["miss_rate"]))
        earlier = {"threshold": self.threshold, "gate_digest": self.gate_digest, **self.earlier}
        return replace(self, threshold=threshold, gate_digest=gate.digest, earlier=earlier)


def _read(data: dict[str, Any]) -> Calibration:
    _require_fields(data, {own.name for own in fields(Calibration)})
    if not (isinstance(data["threshold"], int | float) and 0 <= data["threshold"] <= 1):
        raise ValueError("the threshold must be a number from 0 to 1")
    if not all(isinstance(data[name], dict) for name in ("about", "earlier")):
        raise ValueError("'about' and 'earlier' must be objects")
    return Calibration(**data)


def _from_format_1(data: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held the weights of a gate that counted words. They are kept, and no longer used."""
    _require_fields(data, _FIELDS_1)
    if unknown := data["heads"].keys() - _HEADS_1:
        raise ValueError(f"unknown heads: {sorted(unknown)}")
    earlier = {name: data.pop(name) for name in ("citation_weights", "heads")}
    return {**data, "gate": "calibrated", "gate_digest": "format 1", "earlier": earlier}


def _require_fields(data: dict[str, Any], names: set[str]) -> None:
    for kind, wrong in (("unknown", data.keys() - names), ("missing", names - data.keys())):
        if wrong:
            raise ValueError(f"{kind} fields: {sorted(wrong)}")


def gate_digest(name: str) -> str:
    """Changes with the gate's weights and the verifier's. The paper's rule has none."""
    return name if name == "paper" else fitted(name).digest


def model_key(name: str) -> str:
    """The same for a hub name, a folder named after it, and its place in the hub's cache."""
    path = re.sub(r"/snapshots/\w+$", "", name.replace("\\", "/").rstrip("/"))
    return re.split(r"/|--", path)[-1].lower()


def signal_of(attribution: Attribution) -> str:
    return "full" if attribution.method == "arc-jsd" else "chat" if attribution.path == "chat" else "bound"
