import json
import random
from functools import partial

import pytest
import torch

from benchmarks import documents
from rag_attrib.core.entailment import Statement
from rag_attrib.models.verifier.bases import SMALL
from training import needs, real_documents, twins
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


def test_no_repository_is_in_two_of_training_development_and_test():
    repository = {chunk["id"]: chunk["repository"] for chunk in documents.read_lines(documents.FOLDER / "chunks.jsonl")}
    parts = [documents.read_lines(documents.FOLDER / f"{name}.jsonl") for name in ("development", "test")]
    parts.append(list(real_documents.written_answers()))
    used = [{repository[chunk] for written in part for chunk in written["chunks"]} for part in parts]
    assert all(used) and sum(map(len, used)) == len(set().union(*used))


def test_an_edit_gives_a_contrast_over_the_evidence_that_it_needs(tmp_path):
    chunk = {"id": "a", "genre": "manual", "language": "en", "title": "Mill", "text": "It is old. The door is red."}
    (tmp_path / "documents.jsonl").write_text(json.dumps(chunk))
    edit = {"text": " It has a red door.", "wrong": " It has a blue door.", "label": "contradicted", "kind": "flipped"}
    pieces = [{"text": "Sure!"}, {**edit, "evidence": [[0, 11, 27]]}]
    written = {"id": "1", "chunks": ["a"], "style": "plain", "question": "Door?", "pieces": pieces}
    right, wrong = next(u for u in real_documents.units(tmp_path, [written], random.Random(0)) if len(u) == 2)
    assert (right.readings, wrong.readings) == (SUPPORTED, CONTRADICTED) and "is red" in wrong.statement.evidence
    assert [wrong.statement.claim[start:end].strip() for start, end in wrong.faults] == ["blue"]
    ((statement, wanted),) = needs.labelled(documents.version(tmp_path, written))
    shown = {statement.evidence[slice(*statement.sentences[place])]: needed for place, needed in wanted.items()}
    assert shown == {" It is old.": False, " The door is red.": True}


@pytest.mark.model
def test_training_widens_the_margin_and_resumes_where_it_stopped(tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    right, wrong = (Statement(f"It is {colour}.", "", "", "", "It is grey.") for colour in ("slate", "dull"))
    units = [(Example(right, SUPPORTED), Example(wrong, CONTRADICTED, ((6, 10),)))]
    trainer = Trainer(SMALL, tmp_path / "checkpoint.pt")
    leads = [sum(trainer.step(units, 0.2)[0]) for _ in range(2)]
    trainer.save()
    resumed = Trainer(SMALL, tmp_path / "checkpoint.pt")
    for _ in range(2):
        leads.append(sum(trainer.step(units, 0.2)[0]))
        assert sum(resumed.step(units, 0.2)[0]) == pytest.approx(leads[-1], abs=1e-3)
    assert leads[-1] > leads[0]
