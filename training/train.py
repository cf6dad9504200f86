"""Train the verifier's adapter: `python -m training.train DATA`. Run it again to go on from its last checkpoint."""

import argparse
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import save_file
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn import functional

from benchmarks.data import CACHE, read
from rag_attrib.models.verifier.loading import load_base
from rag_attrib.models.verifier.names import ADAPTER, BASE_MODEL

from . import recipe
from .examples import FAILS, PASSES, Example, Unit
from .public import Reader

UNITS_A_STEP = 10
RATES = {"down": 2.5e-4, "up": 5e-4, "roles": 2e-3, "weight": 1e-3, "bias": 3e-3}  # by the end of a tensor's name
WARM_UP = 20
# Each cycle warms up after its first step, and its rates fall to nothing between the second and the third.
CYCLES = ((0, 380, 590), (585, 820, 1022), (1013, 950, 1074), (1069, 1060, 1101))
_LEARNED = 0.06  # a unit with less loss than this is not worth its backward pass


class Trainer:
    def __init__(self, base: str, checkpoint: Path) -> None:
        self.encoder, self.network = load_base(base)
        blank = self.network.blank_adapter(torch.Generator().manual_seed(0))
        self.adapter = {name: tensor.to(self.network.device).requires_grad_() for name, tensor in blank.items()}
        groups = [{"params": [t], "peak": RATES[name.rsplit(".")[-1]]} for name, t in self.adapter.items()]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0)
        self.checkpoint, self.steps, self.curve = checkpoint, 0, []
        # On a CPU, a unit on each core is faster than all cores on one unit.
        self.workers = ThreadPoolExecutor(os.cpu_count(), initializer=torch.set_num_threads, initargs=(1,))
        if checkpoint.exists():
            saved = torch.load(checkpoint)
            self.steps, self.curve = saved["steps"], saved["curve"]
            self.optimizer.load_state_dict(saved["optimizer"])
            for name, tensor in self.adapter.items():
                tensor.data.copy_(saved["adapter"][name])

    def save(self) -> None:
        state = {"steps": self.steps, "curve": self.curve, "adapter": self.adapter}
        torch.save({**state, "optimizer": self.optimizer.state_dict()}, self.checkpoint.with_suffix(".part"))
        self.checkpoint.with_suffix(".part").replace(self.checkpoint)

    def export(self, path: Path) -> None:
        save_file({name: tensor.detach().half().cpu() for name, tensor in self.adapter.items()}, path)

    def step(self, units: list[Unit]) -> float:
        longest_first = sorted(units, key=lambda unit: -sum(len("".join(example.statement)) for example in unit))
        results = list(self.workers.map(self._gradients, longest_first))
        for number, tensor in enumerate(self.adapter.values()):
            tensor.grad = sum((own[number] for _, own in results if own), torch.zeros_like(tensor)) / len(units)
        torch.nn.utils.clip_grad_norm_(self.adapter.values(), 3.0)
        self.steps += 1
        start, fall, end = next(cycle for cycle in reversed(CYCLES) if cycle[0] < self.steps)
        share = max(0, min(1, (self.steps - start) / WARM_UP, (end - self.steps) / (end - fall)))
        for group in self.optimizer.param_groups:
            group["lr"] = share * group["peak"]
        self.optimizer.step()
        return sum(loss for loss, _ in results) / len(units)

    def _gradients(self, unit: Unit) -> tuple[float, tuple[Tensor, ...]]:
        """Cross-entropy on each example, and a ranking loss on a contrast."""
        losses, margins = zip(*map(self._loss, unit), strict=True)
        loss = sum(losses) + (functional.softplus(margins[1] - margins[0]) if len(unit) == 2 else 0)
        if loss.item() < _LEARNED * len(unit):
            return loss.item(), ()
        return loss.item(), torch.autograd.grad(loss, list(self.adapter.values()), materialize_grads=True)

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

    def margin(self, example: Example) -> float:
        with torch.no_grad():
            return self._loss(example)[1].item()

    def measure(self, examples: list[Example], seen: int) -> None:
        """Add a point to the learning curve, and list the examples from worst to best beside the checkpoint."""
        margins = list(self.workers.map(self.margin, examples))
        self.curve.append({"examples": seen, "auroc": round(roc_auc_score([e.passes for e in examples], margins), 3)})
        print(self.curve[-1], flush=True)
        ranked = sorted(zip(margins, examples, strict=True), key=lambda pair: pair[0] if pair[1].passes else -pair[0])
        lines = [json.dumps([round(m, 1), e.passes, *e.statement], ensure_ascii=False) for m, e in ranked]
        self.checkpoint.with_name("development-errors.jsonl").write_text("\n".join(lines), "utf-8")
        self.save()


def development(data: Path, size) -> list[Example]:
    """Every wrong sentence of the development answers, and every other right one."""
    examples = [example for row in read(data, "development") for example in Reader(row, size).labelled(row)]
    return [e for e in examples if not e.passes] + [e for e in examples if e.passes][::2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of labelled JSON Lines files")
    parser.add_argument("--base", default=BASE_MODEL)
    parser.add_argument("--checkpoint", type=Path, default=CACHE / "verifier.pt")
    parser.add_argument("--output", type=Path, default=ADAPTER)
    options = parser.parse_args()
    options.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    trainer = Trainer(options.base, options.checkpoint)
    held_out = development(options.data, trainer.encoder.size)
    if not trainer.curve:
        trainer.measure(held_out, 0)
    steps, seen, started = 0, 0, time.monotonic()
    for number, units in enumerate(recipe.rounds(options.data, trainer.encoder.size), 1):
        for at in range(0, len(units), UNITS_A_STEP):
            batch = units[at : at + UNITS_A_STEP]
            steps, seen = steps + 1, seen + sum(map(len, batch))
            if steps > trainer.steps:
                loss = trainer.step(batch)
                print(f"step {steps}, {seen} examples, loss {loss:.2f}, {time.monotonic() - started:.0f} s", flush=True)
                if steps % 10 == 0:
                    trainer.save()
        if len(trainer.curve) == number:
            trainer.measure(held_out, seen)
        if steps == trainer.steps:
            trainer.export(options.output)
    print("The learning curve:", trainer.curve)


if __name__ == "__main__":
    main()
