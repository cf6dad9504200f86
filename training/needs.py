"""Fit an adapter's head for the evidence that a claim needs: `python -m training.needs DATA large`.

It is a logistic regression on the attention of the adapter as it is, so it changes no verdict. Run it again to resume.
"""

import argparse
import random
from collections.abc import Container, Iterator
from itertools import islice
from pathlib import Path

import torch
from rich.progress import track
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from benchmarks.data import gold_of_claim
from benchmarks.documents import version
from benchmarks.outputs import cached
from rag_attrib.core.entailment import Entailment, Statement
from rag_attrib.core.request import Request
from rag_attrib.guard.verifying import Inquiry
from rag_attrib.models.verifier.bases import Base
from rag_attrib.models.verifier.loading import digest
from rag_attrib.models.verifier.needs import Looks
from rag_attrib.models.verifier.reader import loaded
from rag_attrib.models.verifier.verifier import in_latin_script

from .real_documents import written_answers
from .train import BASES, logged

_RIDGE = 0.005  # on the mean loss, with each trace at unit variance
Labelled = tuple[Statement, dict[int, bool]]  # whether it needs each of its sentences, by their place


class Recorder:
    """A verifier that reads nothing. In place of log-odds it gives each sentence's number among all so far."""

    def __init__(self) -> None:
        self.shown: list[tuple[Statement, int]] = []

    def read(self, statement: Statement) -> Entailment:
        first = len(self.shown)
        self.shown += [(statement, place) for place in range(len(statement.sentences))]
        return Entailment(0, 0, 0, needs=tuple(range(first, len(self.shown))))


def labelled(row: dict) -> Iterator[Labelled]:
    """Each claim that has evidence, as the guard would put it to the verifier if it had no scorer."""
    request, recorder = Request.parse(row["question"], row["answer"], row["sources"]), Recorder()
    answer, found = request.answer, {}
    for segment, finding in zip(answer.segments, Inquiry.of(request, recorder).findings(answer, ()), strict=True):
        gold = gold_of_claim(row, *answer.original(*segment[:2]), request.context.sentences)
        for at, number in finding.needs.items() if any(gold) else ():
            statement, place = recorder.shown[int(number)]
            found.setdefault(statement, {})[place] = gold[at]
    yield from found.items()


def unseen(data: Path, model: str, seen: Container[str]) -> Iterator[Labelled]:
    answers = list(written_answers())
    random.Random(0).shuffle(answers)
    claims = (claim for written in answers for claim in labelled(version(data, written)))
    return (claim for claim in claims if claim[0].claim not in seen and (model == "small" or in_latin_script(claim[0])))


@torch.inference_mode()
def traces(base: Base, statement: Statement) -> Tensor:
    encoder, network, heads = loaded(base, None, True)
    encoded = encoder.encode(statement)
    network(encoded, heads, (looks := Looks(encoded, network.device)).add)
    return looks.traces().cpu()


def fitted(rows: Tensor, needed: list[bool]) -> dict[str, Tensor]:
    mean, spread = rows.mean(0), rows.std(0) + 1e-3
    fit = LogisticRegression(C=1 / (2 * _RIDGE * len(rows)), max_iter=500).fit((rows - mean) / spread, needed)
    weight = torch.tensor(fit.coef_[0]).float() / spread
    return {"needs.weight": weight, "needs.bias": torch.tensor(fit.intercept_).float() - weight @ mean}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of labelled JSON Lines files")
    parser.add_argument("model", choices=BASES)
    parser.add_argument("--claims", type=int, default=1200)
    options = parser.parse_args()
    base, rows, needed = BASES[options.model][0], [], []
    adapter, seen = load_file(base.adapter), {row[-1] for row in logged(options.model)}
    for statement, wanted in track(list(islice(unseen(options.data, options.model, seen), options.claims))):
        key = ["traces", digest(adapter["labels.weight"]), statement]
        rows.append(cached(key, lambda statement=statement: traces(base, statement))[list(wanted)])
        needed += wanted.values()
    body = {name: tensor for name, tensor in adapter.items() if not name.startswith("needs.")}
    save_file(body | fitted(torch.cat(rows), needed), base.adapter)


if __name__ == "__main__":
    main()
