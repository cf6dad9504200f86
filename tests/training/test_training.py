import random
from functools import partial

import pytest
import torch

from rag_attrib.core.entailment import Statement
from rag_attrib.models.verifier.names import BASE_MODEL
from training import twins
from training.examples import CONTRADICTED, SUPPORTED, Example
from training.train import Trainer


def test_every_block_is_well_formed():
    assert twins.count(twins.read_blocks()) >= 30_000


def test_a_contrast_differs_in_its_passage_alone():
    block = twins.Block(
        "mill", "en", [("Mill", ["It is {{red|blue}}."])], [twins.Line("X", "Colour?", "", "A {{red|blue}} one.")]
    )
    ((right, wrong),) = twins.units([block], random.Random(0))
    assert (right.passes, wrong.passes) == (True, False) and right.statement[1:] == wrong.statement[1:]
    fault = wrong.statement.claim[slice(*wrong.faults[0])]
    assert fault in ("red", "blue") and f"It is {fault}." in right.statement.evidence


@pytest.mark.model
def test_training_lowers_the_loss_and_resumes_where_it_stopped(tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    right, wrong = (Statement(f"It is {colour}.", "", "", "", "It is grey.") for colour in ("slate", "dull"))
    units = [(Example(right, SUPPORTED), Example(wrong, CONTRADICTED, ((6, 10),)))]
    trainer = Trainer(BASE_MODEL, tmp_path / "checkpoint.pt")
    losses = [trainer.step(units) for _ in range(3)]
    trainer.save()
    resumed = Trainer(BASE_MODEL, tmp_path / "checkpoint.pt")
    for _ in range(2):
        losses.append(trainer.step(units))
        assert resumed.step(units) == pytest.approx(losses[-1], abs=1e-4)
    assert losses[-1] < losses[0]
