import threading

import accelerate
import numpy as np
import pytest
import torch
from torch.nn.modules.module import register_module_forward_pre_hook, register_module_module_registration_hook
from transformers import AutoModelForCausalLM

from rag_attrib import AnswerStream, ArcJsd, Camab, Guard, SetupError
from rag_attrib.lens import Lens, mask_heads
from rag_attrib.models.local import attention, loading
from rag_attrib.models.local.devices import usable_device
from rag_attrib.runtime import model_thread
from tests.facts import ALSO_GOOD, BRIDGE, GOOD
from tests.tiny import tiny_model

REQUEST = {"answer": "In 1932.", "sources": [BRIDGE]}
IDS = torch.arange(100, 110)[None]


def all_on_disk(model, folder):
    model.save_pretrained(folder)
    places = dict.fromkeys(dict(model.named_children()), "disk")
    return AutoModelForCausalLM.from_pretrained(
        folder, device_map=places, offload_folder=folder / "offload", attn_implementation="eager"
    )


def one_layer_on_disk(model, folder):
    parts = ["model.embed_tokens", "model.layers.0", "model.layers.2", "model.norm", "model.rotary_emb", "lm_head"]
    return accelerate.dispatch_model(
        model, {**dict.fromkeys(parts, "cpu"), "model.layers.1": "disk"}, offload_dir=folder
    )


def in_memory(model, folder):
    return accelerate.cpu_offload(model, "cpu")


def findings(model, tokenizer):
    scorers = [ArcJsd(model, tokenizer=tokenizer), ArcJsd(model, tokenizer=tokenizer, exact=True)]
    attributions = [s.attribute(**REQUEST) for s in (*scorers, Camab(model, tokenizer=tokenizer, budget=3))]
    assert [a.path for a in attributions] == ["masked", "prefix-cache", "local"] and scorers[0].device == "cpu"
    lens = Lens(model, tokenizer=tokenizer)
    result = lens.inspect(**REQUEST)
    with mask_heads(lens.model, [(1, 0)]):
        written = lens.model.generate(IDS, max_new_tokens=2, do_sample=False)
    moved = lens.masking_test(**REQUEST, heads=[(1, 1)], draws=1)
    found = [*(a.claims[0].scores for a in attributions), result.heads, result.mlps, result.head_gain, moved, written]
    return np.concatenate([np.ravel(np.asarray(values)) for values in found])


@pytest.mark.parametrize(
    ("kind", "offload"), [("gemma2", all_on_disk), ("llama", one_layer_on_disk), ("gpt2", in_memory)]
)
def test_an_offloaded_model_scores_as_a_plain_one_and_is_left_as_it_was(kind, offload, tokenizer, tmp_path):
    plain, model = (tiny_model(kind, tokenizer, tie_word_embeddings=kind == "gpt2") for _ in range(2))
    model = offload(model, tmp_path)
    weights = dict(model.named_parameters())
    assert any(weight.is_meta for weight in weights.values())
    assert findings(model, tokenizer) == pytest.approx(findings(plain, tokenizer), abs=1e-4)
    assert all(weight is weights[name] for name, weight in model.named_parameters())
    assert model.config._attn_implementation == "eager"
    torch.testing.assert_close(model(IDS).logits, plain(IDS).logits)


def test_offloaded_weights_are_not_copied():
    model = in_memory(tiny_model("llama", range(64)), None)
    ours, theirs = (m.lm_head._hf_hook for m in (loading.twin(model), model))
    assert ours is not theirs and ours.weights_map["weight"] is theirs.weights_map["weight"]


def test_a_model_without_weights_gets_a_clear_error(tokenizer):
    with pytest.raises(SetupError, match="no weights"):
        ArcJsd(tiny_model("llama", tokenizer).to("meta"), tokenizer=tokenizer)


def test_only_the_model_thread_builds_and_runs_models(tiny_folder):
    threads = set()

    def note(*_):
        threads.add(threading.current_thread().name)

    with register_module_forward_pre_hook(note), register_module_module_registration_hook(note):
        Lens(tiny_folder).masking_test(**REQUEST, draws=1)
        Camab(tiny_folder, budget=4, concurrency=2).attribute(**REQUEST)
    assert threads == {"rag-attrib-model"}


def test_mps_is_not_picked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert usable_device(None).type == "cpu"


@pytest.mark.parametrize("policy", ["refuse", "trim", "flag"])
def test_on_mps_nothing_runs_while_the_apps_model_writes(policy, tokenizer, monkeypatch):
    monkeypatch.setattr("rag_attrib.models.local.handle._device_of", lambda model: "mps:0")
    guard = Guard(ArcJsd(tiny_model("llama", tokenizer), tokenizer=tokenizer), gate="jsd", on_ungrounded=policy)
    passes = []
    with register_module_forward_pre_hook(lambda *_: passes.append(1)):
        stream = AnswerStream(guard, sources=[BRIDGE], reasoning=False)
        for word in f"{GOOD} {ALSO_GOOD} {GOOD}".split():
            stream.feed(f"{word} ")
            model_thread.finish()
        assert not passes and stream._ahead is None
        stream.close()
    assert passes and stream.verdict.status != "error"


def test_off_the_cpu_the_fused_kernel_gets_no_grouped_heads(tiny_scorer, monkeypatch):
    expected, fused, calls = tiny_scorer.attribute(**REQUEST), attention.scaled_dot_product_attention, []

    def watched(query, key, value, mask, **options):
        calls.append(query.shape[1] == key.shape[1] == value.shape[1])
        return fused(query, key, value, mask, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", watched)
    monkeypatch.setattr(attention, "_UNFUSED", set())
    assert tiny_scorer.attribute(**REQUEST).claims[0].scores == pytest.approx(expected.claims[0].scores, abs=1e-5)
    assert set(calls) == {True}
