"""A model's first pass, over a made-up request. It shows which of its attention heads look at a claim's evidence.

In any model a few heads do (Wu et al., arXiv 2404.15574), and they find it far more often than the mean of all.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .attention import Watcher
from .layout import Layout
from .model import Cache, Effort, LocalModel

# Source sentences, each with a claim that rests on it. They are also the sample that 8-bit layers are set by.
_PAIRS = (
    ("Returns are accepted within 30 days, unless the item was on sale.", " Sale items can't be sent back."),
    (" The Basic plan costs €12.50 a month and has three seats.\n", " Three people can use Basic, for €12.50 monthly."),
    ("Run `lamp sync --all` to copy every folder.", " To copy all folders, use `lamp sync --all`."),
    (" Our warehouse in Graz is shut on Sundays.", " On Sundays the Graz warehouse stays closed."),
    (" Managers must approve leave before it is booked.", "You need your manager's approval before booking time off."),
    (" 配送は三日。 Logs are deleted after a week.\n\n", ""),
)
_ANSWER = (4, 0, 3, 1, 2)  # out of order, so that no head does well by position
_SHARE, _FEWEST = 0.04, 4


class _Aim:
    """Each head's attention to the right sentence, less that to the others."""

    def __init__(self, gains: Tensor) -> None:
        self._gains = gains  # [answer tokens, tokens up to the sources' end]
        self.of: dict[tuple[int, int], float] = {}

    def begin(self, rows: int) -> Watcher:
        def see(layer: int, weights: Tensor) -> None:
            totals = (weights[:, -rows:, : self._gains.shape[1]].float().cpu() * self._gains).sum((1, 2))
            self.of |= {(layer, head): total for head, total in enumerate(totals.tolist())}

        return see


@torch.inference_mode()
def probe(model: LocalModel, layout: Layout) -> Cache:
    """Sets the model's `heads`, and returns the pass's cache. Where it doesn't fit, they are the upper half."""
    sources = [(token, number) for number, pair in enumerate(_PAIRS) for token in layout.encode(pair[0])[0]]
    answer = [(token, number) for number in _ANSWER for token in layout.encode(_PAIRS[number][1])[0]]
    (read, owners), (written, wanted) = (zip(*part, strict=True) for part in (sources, answer))
    ids = [*layout.head, *read, *layout.tail("")[0], *written[:-1]]
    gains = 2.0 * (torch.tensor(wanted)[:, None] == torch.tensor(owners)) - 1
    aim = _Aim(torch.nn.functional.pad(gains, (len(layout.head), 0)))
    share = _SHARE
    if len(ids) > layout.limit:
        ids, written, aim, share = ids[: layout.limit], written[: layout.limit // 4], _Aim(torch.zeros(1, 1)), 0.5
    effort = Effort(step=8 * len(ids))  # so that it is all one call
    states, cache = model.read(ids, len(ids) - len(written), Cache(), effort, aim.begin)
    model.logits(states)
    for layer, head in sorted(aim.of, key=aim.of.__getitem__)[-max(_FEWEST, round(share * len(aim.of))) :]:
        model.heads.setdefault(layer, []).append(head)
    return cache
