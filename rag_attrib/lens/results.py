"""What the lens finds."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from ..core.verdict import Citation


@dataclass(frozen=True)
class LensResult:
    """Lists are by layer, and then by head or by answer token. JSDs are sums over the answer's tokens, in nats."""

    sentence: Citation  # the top sentence, whose removal the JSDs measure
    heads: list[list[float]]
    mlps: list[float]
    head_gain: list[list[float]]
    attention_gain: list[float]
    mlp_gain: list[float]
    correlation: dict[str, float | None]  # Spearman over the layers, of gain against JSD
    tokens: list[str]
    decoded: list[list[str]]  # the residual's top token after each layer
    words: list[tuple[str, int]]  # the answer in pieces of whole characters, each with the number of its tokens

    def top_heads(self, count: int = 10) -> list[tuple[int, int]]:
        places = [(layer, head) for layer, row in enumerate(self.heads) for head in range(len(row))]
        return sorted(places, key=lambda place: -self.heads[place[0]][place[1]])[:count]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class MaskingResult(NamedTuple):
    """How far the output moves, as JSD summed over the answer, when heads are masked."""

    top: float
    random: float
