import hashlib
import json
import shutil
from itertools import accumulate, pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from transformers import DebertaV2Config, DebertaV2ForSequenceClassification

from rag_attrib import Guard, SetupError
from rag_attrib.core.entailment import Statement
from rag_attrib.gate.support import FITTED
from rag_attrib.models import int8
from rag_attrib.models._private import cpu_has_bfloat16
from rag_attrib.models.verifier.bases import LARGE, SMALL
from rag_attrib.models.verifier.encoding import Encoded, Encoder, Role
from rag_attrib.models.verifier.network import Network
from rag_attrib.models.verifier.reader import Reader
from tests.facts import GOOD, SOURCES

CPU = torch.device("cpu"), torch.float32
CONFIG = {
    **{"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 6, "num_attention_heads": 4, "intermediate_size": 48},
    **{"relative_attention": True, "position_biased_input": False, "share_att_key": True, "position_buckets": 16},
    **{"max_position_embeddings": 32, "pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm"},
    **{"layer_norm_eps": 1e-7, "pooler_hidden_size": 32, "initializer_range": 0.3},
    "label2id": {"entailment": 0, "neutral": 1, "contradiction": 2},
    "id2label": {0: "entailment", 1: "neutral", 2: "contradiction"},
}


@pytest.fixture
def stock():
    torch.manual_seed(0)
    return DebertaV2ForSequenceClassification(DebertaV2Config(**CONFIG)).eval().requires_grad_(False)


def encoded(length):
    ids, roles = [1 + 7 * n % 49 for n in range(length)], [n % len(Role) for n in range(length)]
    return Encoded(ids, roles, [(0, 1)] * 2, [])


@pytest.mark.parametrize("length", [5, 20, 70], ids=["near", "bucketed", "past the table"])
def test_without_an_adapter_it_is_transformers_deberta(stock, length):
    network = Network(CONFIG, stock.state_dict(), 4, torch.device("cpu"), torch.float32)
    labels, *_ = network(encoded(length), network.blank_adapter(torch.Generator()))
    expected = stock(torch.tensor([encoded(length).ids])).logits[0]
    assert labels[:3].log_softmax(0) == pytest.approx(expected.log_softmax(0), abs=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.3)])
def test_merging_an_adapter_keeps_what_it_learned(stock, dtype, tolerance):
    network = Network(CONFIG, stock.state_dict(), 4, torch.device("cpu"), dtype)
    blank = network.blank_adapter(torch.Generator().manual_seed(0))
    adapter = {name: tensor + 0.05 * torch.randn_like(tensor) for name, tensor in blank.items()}
    untuned, tuned = (torch.cat(network(encoded(20), own)) for own in (blank, adapter))
    network = Network(CONFIG, stock.state_dict(), 4, torch.device("cpu"), dtype)
    merged = torch.cat(network(encoded(20), network.merge(adapter)))
    assert merged == pytest.approx(tuned, abs=tolerance) and merged != pytest.approx(untuned, abs=tolerance)


def test_the_gate_was_fitted_to_the_shipped_adapters():
    weights = [base.adapter.read_bytes() for base in (SMALL, LARGE)]
    fitted_to = json.loads(FITTED.read_text())["calibrated"]["adapters"]
    assert [hashlib.sha256(adapter).hexdigest()[:12] for adapter in weights] == fitted_to
    assert sum(map(len, weights)) < 40e6


@pytest.mark.model
def test_a_short_reply_answers_the_last_turn_alone():
    encoder = Encoder(hf_hub_download(SMALL.name, "tokenizer.json"))
    alone, later = (encoder.encode(Statement("", f"{turns}Is it red?", "", "", "Yes!")) for turns in ("", "Old?\n"))
    leads = [[token for token, role in zip(e.ids, e.roles, strict=True) if role == Role.LEAD] for e in (alone, later)]
    assert leads[0] == leads[1] != [] and later.roles.count(Role.QUESTION) > alone.roles.count(Role.QUESTION)


@pytest.mark.model
def test_a_tick_in_a_cell_is_read_as_its_word():
    encoder = Encoder(hf_hub_download(LARGE.name, "tokenizer.json"))

    def ids(text):
        return encoder.encode(Statement(text, "", "", "", "")).ids

    assert ids("Wifi: ✅; GPS: ✔.") == ids("Wifi: yes; GPS: yes.") and ids("✅ Done") != ids("yes Done")
    assert set(ids("no")) <= set(ids("| ❌ |"))


@pytest.mark.model
def test_each_cell_of_a_row_is_read_after_its_columns_name():
    encoder, row = Encoder(hf_hub_download(LARGE.name, "tokenizer.json")), "| Oak \\| Elm |30|"
    cells = encoder.encode(Statement("", "", "", "Rooms: | Room | Seats |", row))
    assert cells.ids == encoder.encode(Statement("", "", "", "Rooms:", "Room: Oak \\| Elm; Seats: 30")).ids
    assert [row[slice(*span)] for span in cells.spans[-2:]] == ["30", "30"]
    uneven = encoder.encode(Statement("", "", "", "| Room | Seats | Floor |", row))
    assert uneven.roles.count(Role.LEAD) == 7
    assert encoder.encode(Statement("", "", "", "| Room | Seats |", f"{row} Free")).spans[-1][1] == len(row) + 5


@pytest.mark.model
@pytest.mark.parametrize(
    ("lead", "right", "wrong"),
    [
        (
            "It is a calm crossing that most people enjoy, and there is little to plan:",
            "It leaves at noon.",
            "It is free.",
        ),
        ("For the sake of the other passengers, please make sure that you never do this:", "Smoke.", "Bring a dog."),
    ],
    ids=["needs no evidence again", "still says what its items mean"],
)
def test_a_long_lead_in(lead, right, wrong):
    evidence = "§ Ferry: It leaves at noon. A ticket costs 8 euros. You may bring a dog. You must not smoke."
    passes = [
        Reader(LARGE).read(Statement(evidence, "Any tips?", "", lead, item)).margin > 0 for item in (right, wrong)
    ]
    assert passes == [True, False]


@pytest.mark.model
@pytest.mark.parametrize("base", [SMALL, LARGE], ids=["small", "large"])
def test_a_claim_needs_the_sentences_that_bear_it_out(base):
    sentences = [
        "The ferry leaves at noon.",
        " Its café sells soup.",
        " Dogs must be on a lead.",
        " A ticket costs 8 euros.",
    ]
    ends = list(accumulate(map(len, sentences), initial=0))
    claim = "You pay 8 euros, and the boat departs at midday."
    statement = Statement("".join(sentences), "When, and how much?", "", "", claim, tuple(pairwise(ends)))
    times, soup, dogs, price = Reader(base).read(statement).needs
    assert min(times, price) > 0 > max(soup, dogs)
    assert Reader(base).read(statement._replace(sentences=())).needs == ()
    assert Reader(base).read(statement._replace(question="")).needs == ()


@pytest.mark.model
def test_control_tokens_in_text_stay_text():
    encoder, text = Encoder(hf_hub_download(SMALL.name, "tokenizer.json")), "a [SEP] b [CLS] \ud800"
    ids, roles, *_ = encoder.encode(Statement(*[text] * 5))
    marks = {token for token, role in zip(ids, roles, strict=True) if role == Role.MARK}
    assert sum(token in marks for token in ids) == roles.count(Role.MARK) == 3


def test_a_folder_gives_the_same_verdict_and_another_model_is_refused(scorer, tmp_path):
    copy, other = tmp_path / "copy", tmp_path / "other"
    copy.mkdir()
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (copy / name).symlink_to(Path(hf_hub_download(SMALL.name, name)).resolve())
    by_name, by_folder = (Guard(scorer, verifier=v).check(answer=GOOD, sources=SOURCES) for v in (SMALL.name, copy))
    assert by_folder.passed and by_folder.support == pytest.approx(by_name.support)

    shutil.copytree(copy, other, symlinks=True)
    (other / "model.safetensors").unlink()
    with pytest.raises(SetupError, match="hf download"):
        Guard(scorer, verifier=other).warm_up()
    save_file({"classifier.weight": torch.ones(3, 768)}, other / "model.safetensors")
    with pytest.raises(SetupError, match="is not a copy of"):
        Guard(scorer, verifier=other).check(answer=GOOD, sources=SOURCES)


@pytest.mark.skipif(not int8.usable_operators(*CPU), reason="this CPU has no fast 8-bit products")
@pytest.mark.parametrize("dtype", [torch.float32, *[torch.bfloat16] * cpu_has_bfloat16()], ids=str)
def test_eight_bits_follow_float32_though_one_channel_dwarfs_the_rest(dtype):
    generator = torch.Generator().manual_seed(0)
    weight, sample, rows = torch.randn(3, 61, 61, generator=generator)
    sample[:, 7], rows[:, 7] = 300 + 9 * sample[:, 7], 300 + 9 * rows[:, 7]
    rows = rows.to(dtype).float()
    result = int8.Int8Linear(weight, torch.ones(61), sample.to(dtype), int8.usable_operators(*CPU))(rows.to(dtype))
    exact = rows @ weight.T + 1
    error, rounding = ((own - exact).abs().mean() for own in (result, exact.to(dtype)))
    assert result.dtype == dtype and error < rounding + 0.03 * rows[:, 8:].mm(weight[:, 8:].T).std()


@pytest.mark.parametrize("name", ["qlinear_prepack", "qlinear_pointwise"])
@pytest.mark.parametrize("fate", ["gone", "takes other arguments"])
def test_without_torchs_private_operators_it_stays_in_float32(name, fate, monkeypatch):
    operators = {n: getattr(torch.ops.onednn, n, None) for n in ("qlinear_prepack", "qlinear_pointwise") if n != name}
    monkeypatch.setattr(torch.ops, "onednn", SimpleNamespace(**operators, **({} if fate == "gone" else {name: tuple})))
    assert int8.usable_operators(*CPU) is None
