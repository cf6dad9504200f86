"""One of the verifier's models: loaded on first use, once for all the guards of a process."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from typing import TYPE_CHECKING

from ...core.entailment import Entailment, Statement
from ...runtime import checkpoint, model_thread
from ..memory import release_freed
from .bases import Base

if TYPE_CHECKING:
    from .encoding import Encoder
    from .network import Network, Weights

_CLOSE = 0.5  # in log-odds
# Text of the usual kinds, on which the layers' ranges are measured.
SAMPLE = Statement(
    "§ Returns: Unused items can be returned within 30 days, unless they were on sale. Refunds take 5 to 7 working "
    "days. … Plan: Basic; Price: €12.50 a month. § Öffnungszeiten: Sonntags bleibt das Lager geschlossen. "
    "§ 配送は通常三営業日以内です。 § Доставка не входит в цену. § name: Lamp, in_stock: false.",
    "Can I send back a lamp that I bought last week?",
    "Sorry to hear that!",
    "",
    "Yes, you can return it within 30 days, and the **refund** is always paid on the same day.",
)


@dataclass(frozen=True)
class Reader:
    """A base model with our adapter. `int8` allows 8-bit products where they are faster."""

    base: Base
    device: str | None = None
    int8: bool = True

    def read(self, statement: Statement) -> Entailment:
        """Each statement takes its own turn on the model thread, so other checks can go in between."""
        return model_thread.submit(partial(self._read, statement)).result()

    def _read(self, statement: Statement) -> Entailment:
        import torch

        from .needs import Looks

        checkpoint()
        encoder, network, heads = loaded(self.base, self.device, self.int8)
        encoded = encoder.encode(statement)
        # Right before the claim, the evidence's last sentence gets attention for its place alone, and seems unneeded.
        is_apart = statement.question.strip() or statement.previous.strip()
        with torch.inference_mode():
            looks = Looks(encoded, network.device) if encoded.sentences and encoded.spans and is_apart else None
            labels, faults = (values.tolist() for values in network(encoded, heads, looks.add if looks else None))
            needs = (looks.traces() @ heads["needs.weight"] + heads["needs.bias"]).tolist() if looks else []
        return Entailment._make([*labels, tuple(_at_fault(encoded.spans, faults)), tuple(needs)])


def _at_fault(spans: list[tuple[int, int]], logits: list[float]) -> Iterator[tuple[int, int]]:
    """The tokens that are likely wrong, or else the likeliest. A fault runs on through neighbours that come close."""
    bar = min(0, max(logits, default=0) - math.log(2))
    for _, group in groupby(zip(spans, logits, strict=True), lambda token: token[1] >= bar - _CLOSE):
        run = list(group)
        if any(logit >= bar for _, logit in run):
            yield from (span for span, _ in run)


@cache
def loaded(base: Base, device: str | None, int8: bool) -> tuple[Encoder, Network, Weights]:
    """Only called on the model thread, so never twice at once."""
    from safetensors.torch import load_file

    from ..int8 import Int8Linear, usable_operators
    from .loading import load_base

    encoder, network = load_base(base, device)
    heads = network.merge(load_file(base.adapter))
    if int8 and (operators := usable_operators(network.device, network.dtype)):
        network.product = partial(Int8Linear, operators=operators)
    network(encoder.encode(SAMPLE), heads)
    release_freed()
    return encoder, network, heads
