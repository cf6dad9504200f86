"""With any private name of torch or transformers gone, the scores are the same."""

import types

import pytest
import torch
from transformers import LlamaForCausalLM

from rag_attrib import ArcJsd
from tests.facts import BRIDGE, GOOD

ONE_DNN = ["_reorder_linear_weight", "_linear_pointwise", "_is_mkldnn_bf16_supported"]


def scores(folder, dtype="float32"):
    attribution = ArcJsd(folder, exact=True, dtype=dtype).attribute(answer=GOOD, sources=[BRIDGE])
    return attribution.path, pytest.approx(attribution.claims[0].scores, abs=1e-4)


@pytest.fixture(scope="module")
def expected(tiny_folder):
    return scores(tiny_folder)[1].expected


@pytest.mark.parametrize("name", ONE_DNN)
def test_without_a_one_dnn_operator(name, tiny_folder, expected, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    rest = {other: getattr(torch.ops.mkldnn, other) for other in ONE_DNN if other != name}
    monkeypatch.setattr(torch.ops, "mkldnn", types.SimpleNamespace(**rest))
    assert scores(tiny_folder) == ("prefix-cache", expected)


def test_without_the_bfloat16_probe(tiny_folder, expected, monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert scores(tiny_folder, dtype=None) == ("prefix-cache", expected)


def test_without_the_flag_for_other_attention_functions(tiny_folder, expected, monkeypatch):
    for owner in LlamaForCausalLM.__mro__:
        if "_supports_attention_backend" in vars(owner):
            monkeypatch.delattr(owner, "_supports_attention_backend")
    assert scores(tiny_folder) == ("recompute", expected)


def test_if_setting_the_attention_function_does_nothing(tiny_folder, expected, monkeypatch):
    monkeypatch.setattr("rag_attrib.models.local.model.set_attention", lambda model, name: None)
    assert scores(tiny_folder) == ("recompute", expected)
