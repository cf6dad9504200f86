"""Train one of the verifier's adapters: `python -m training.train DATA large`. Run it again to resume."""

import argparse
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional

from benchmarks.data import CACHE
from benchmarks.documents import read_lines
from rag_attrib.models.int8 import usable_operators
from rag_attrib.models.verifier.bases import LARGE, SMALL, Base
from rag_attrib.models.verifier.loading import load_base
from rag_attrib.models.verifier.reader import SAMPLE

from . import recipe
from .examples import FAILS, PASSES, Example, Unit
from .int8 import TrainableInt8

BASES = {"small": (SMALL, 1.0), "large": (LARGE, 0.7)}  # each with its share of the rates
UNITS_A_STEP = 8
# By the end of a tensor's name
RATES = {"down": 2.5e-4, "up": 5e-4, "roles": 2e-3, "weight": 1e-3, "bias": 3e-3}
WARM_UP = 12  # steps
FALLING = 0.45  # the share of a stage in which the rates fall to nothing
_LEARNED = 0.08  # a unit with less loss than this is not worth its backward pass


class Trainer:
    def __init__(self, base: Base, checkpoint: Path, shipped: bool = False) -> None:
        """It starts from the checkpoint if there is one, or else from the `shipped` adapter or a blank one."""
        self.encoder, self.network = load_base(base)
        first = load_file(base.adapter) if shipped else self.network.blank_adapter(torch.Generator().manual_seed(0))
        self.adapter = {name: t.to(self.network.device, torch.float32).requires_grad_() for name, t in first.items()}
        if operators := usable_operators(self.network.device, self.network.dtype):
            self.network.product = partial(TrainableInt8, operators=operators)
        self.network(self.encoder.encode(SAMPLE), self.adapter)
        groups = [{"params": [t], "peak": RATES[name.rsplit(".")[-1]]} for name, t in self.adapter.items()]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0)
        self.checkpoint, self.steps = checkpoint, 0
        # On a CPU, a unit on each core is faster than all cores on one unit.
        self.workers = ThreadPoolExecutor(os.cpu_count(), initializer=torch.set_num_threads, initargs=(1,))
        if checkpoint.exists():
            saved = torch.load(checkpoint)
            self.steps = saved["steps"]
            self.optimizer.load_state_dict(saved["optimizer"])
            for name, tensor in self.adapter.items():
                tensor.data.copy_(saved["adapter"][name])

    def save(self) -> None:
        state = {"steps": self.steps, "adapter": self.adapter}
        torch.save({**state, "optimizer": self.optimizer.state_dict()}, self.checkpoint.with_suffix(".part"))
        self.checkpoint.with_suffix(".part").replace(self.checkpoint)

    def export(self, path: Path, kept: float = 0) -> None:
        """`kept` is the share of the adapter at `path` that stays, so that a short stage undoes no earlier one."""
        new = {name: tensor.detach().cpu() for name, tensor in self.adapter.items()}
        old = load_file(path) if kept else new
        save_file({name: tensor.lerp(old[name].float(), kept).half() for name, tensor in new.items()}, path)

    def step(self, units: list[Unit], share: float = 1.0) -> list[list[float]]:
        """Learn at a `share` of the peak rates. Returns how far on the right side each example was before that."""
        units.sort(key=lambda unit: -sum(len(str(example.statement)) for example in unit))
        results = list(self.workers.map(self._gradients, units))
        for number, tensor in enumerate(self.adapter.values()):
            tensor.grad = sum((own[number] for _, own in results if own), torch.zeros_like(tensor)) / len(units)
        torch.nn.utils.clip_grad_norm_(self.adapter.values(), 3.0)
        self.steps += 1
        for group in self.optimizer.param_groups:
            group["lr"] = share * group["peak"]
        self.optimizer.step()
        return [margins for margins, _ in results]

    def _gradients(self, unit: Unit) -> tuple[list[float], tuple[Tensor, ...]]:
        """Cross-entropy on each example, and a ranking loss on a contrast."""
        losses, margins = zip(*map(self._loss, unit), strict=True)
        loss = sum(losses) + (functional.softplus(margins[1] - margins[0]) if len(unit) == 2 else 0)
        leads = [margin.item() * (1 if example.passes else -1) for margin, example in zip(margins, unit, strict=True)]
        if loss.item() < _LEARNED * len(unit):
            return leads, ()
        return leads, torch.autograd.grad(loss, list(self.adapter.values()), materialize_grads=True)

    def _loss(self, example: Example) -> tuple[Tensor, Tensor]:
        """Passing or failing matters most. The exact reading and the words at fault count for less."""
        encoded = self.encoder.encode(example.statement)
        labels, faults = self.network(encoded, self.adapter)
        passes, fails, exact = (labels[list(side)].logsumexp(0) for side in (PASSES, FAILS, example.readings))
        loss = -0.6 * (passes if example.passes else fails) - 0.4 * exact
        if encoded.spans and (example.passes or example.faults):
            wrong = [any(a < end and start < b for a, b in example.faults) for start, end in encoded.spans]
            loss = loss + 0.4 * functional.binary_cross_entropy_with_logits(faults, torch.tensor(wrong).to(faults))
        return loss, passes - fails


def logged(model: str, stages: str = "[0-9]") -> list[list]:
    """Each example that was trained on in the `stages`: its step, its lead, its label and its statement."""
    return [row for path in CACHE.glob(f"{model}-{stages}.jsonl") for row in read_lines(path)]


def learned_claims(model: str, stage: int) -> set[str]:
    """Those that the logs of earlier stages show were read rightly. Time is better spent on others."""
    rows = [row for number in range(stage) for row in logged(model, str(number))]
    return {row[-1] for row in rows} - {row[-1] for row in rows if row[1] < -1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of labelled JSON Lines files")
    parser.add_argument("model", choices=BASES)
    parser.add_argument("--stage", type=int, default=0, help="after the first, it starts from the shipped adapter")
    parser.add_argument("--keep", type=float, default=0, help="the shipped adapter's share of the result")
    options = parser.parse_args()
    (base, rate), stage = BASES[options.model], recipe.STAGES[options.model][options.stage]
    CACHE.mkdir(parents=True, exist_ok=True)
    trainer = Trainer(base, CACHE / f"{options.model}-{options.stage}.pt", shipped=options.stage > 0)
    learned = learned_claims(options.model, options.stage)
    units = chain.from_iterable(recipe.rounds(options.data, options.model, options.stage, learned))
    last, started = sum(sum(counts.values()) for counts in stage) // UNITS_A_STEP, time.monotonic()
    with open(trainer.checkpoint.with_suffix(".jsonl"), "a", 1, "utf-8") as log:
        for step, batch in enumerate(iter(lambda: list(islice(units, UNITS_A_STEP)), []), 1):
            if trainer.steps < step <= last:
                leads = trainer.step(batch, rate * min(1, step / WARM_UP, (last + 1 - step) / (FALLING * last)))
                for lead, example in zip(chain(*leads), chain(*batch), strict=True):
                    print(json.dumps([step, round(lead, 2), example.passes, *example.statement[:5]]), file=log)
                print(f"step {step} of {last}, {time.monotonic() - started:.0f} s", flush=True)
                trainer.save()
    trainer.export(base.adapter, options.keep)


if __name__ == "__main__":
    main()
