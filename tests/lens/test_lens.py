import json

import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from scipy.stats import spearmanr

from rag_attrib import SetupError
from rag_attrib.cli import main
from rag_attrib.lens import Component, Lens, choose_gates, gate_components, mask_heads
from rag_attrib.lens.components import Anatomy, trace
from rag_attrib.lens.inspection import spearman
from tests.facts import QUESTION, SOURCES
from tests.tiny import tiny_model

IDS = list(range(100, 124))
REQUEST = {"question": QUESTION, "answer": "In 1932.", "sources": SOURCES}


@pytest.mark.parametrize("kind", ["llama", "qwen2", "gemma2", "gpt2", "qwen3", "mistral"])
@torch.no_grad()
def test_heads_sum_to_attention_and_components_to_the_final_residual(kind, tokenizer):
    model = tiny_model(kind, tokenizer)
    for name, parameter in model.named_parameters():  # biases start at 0 and norms at 1, which would hide mistakes
        if "bias" in name or "norm" in name:
            parameter.add_(0.2 * torch.randn_like(parameter))
    anatomy, attention, final = Anatomy(model), [], []
    for projection, norm in zip(anatomy.projections, anatomy.norms, strict=True):
        (norm or projection).register_forward_hook(lambda _, __, output: attention.append(output[0]))
    anatomy.final_norm.register_forward_pre_hook(lambda _, inputs: final.append(inputs[0][0]))
    run = trace(anatomy, IDS, len(IDS))
    heads = [anatomy.head_writes(layer, merged).sum(0) for layer, merged in enumerate(run.merged)]
    torch.testing.assert_close(heads, attention, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(run.before[0] + sum(heads) + sum(run.mlps), final[0], atol=1e-3, rtol=1e-4)


@torch.no_grad()
def test_scores_and_gains_follow_their_definitions(tokenizer):
    model = tiny_model("llama", tokenizer)
    lens, anatomy = Lens(model, tokenizer=tokenizer), Anatomy(model)
    result, prompts = lens.inspect(**REQUEST), lens._prompts(**REQUEST)
    full, ablated = (trace(anatomy, ids, len(prompts.written)) for ids in (prompts.full, prompts.ablated))
    assert result.sentence.quote in tokenizer.decode(prompts.full) and result.sentence.quote not in tokenizer.decode(
        prompts.ablated
    )

    def decoded(vectors):
        return model.lm_head(model.model.norm(vectors)).double().softmax(-1)

    def closeness(vectors):
        rows = model.lm_head.weight
        return torch.cosine_similarity(rows[decoded(vectors).argmax(-1)], rows[prompts.written]).mean().item()

    for score, vectors in (
        (result.mlps[1], [run.mlps[1] for run in (full, ablated)]),
        (result.heads[2][3], [anatomy.head_writes(2, run.merged[2])[3] for run in (full, ablated)]),
    ):
        assert score == pytest.approx((jensenshannon(*map(decoded, vectors), axis=1) ** 2).sum(), rel=1e-3)
    gain = closeness(full.before[2]) - closeness(full.before[1])
    assert result.attention_gain[1] + result.mlp_gain[1] == pytest.approx(gain, abs=1e-4)
    assert result.decoded[-1] == [tokenizer.decode(t) for t in model.lm_head(full.final).argmax(-1)]
    assert all(moved > 0 for moved in lens.masking_test(**REQUEST, heads=result.top_heads(3)))
    assert all(0.7 < scale < 0.85 for scale in choose_gates([result]).values()) and len(choose_gates([result], 2)) == 2


@torch.no_grad()
def test_gating_equals_scaled_weights_and_leaves_the_model_as_it_was(tokenizer):
    model, scaled, ids = tiny_model("llama", tokenizer), tiny_model("llama", tokenizer), torch.tensor([IDS])
    scaled.model.layers[1].self_attn.o_proj.weight[:, 16:24] *= 0.5
    scaled.model.layers[0].mlp.down_proj.weight *= 0.7
    before = model(ids).logits
    with gate_components(model, {Component(1, 2): 0.5, Component(0): 0.7}):
        torch.testing.assert_close(model(ids).logits, scaled(ids).logits, atol=1e-4, rtol=1e-4)
        assert torch.equal(*(m.generate(ids, max_new_tokens=4, do_sample=False) for m in (model, scaled)))
    with pytest.raises(SetupError, match="3 layers of 4 heads"), mask_heads(model, [(0, 0), (0, 9)]):
        pass
    assert torch.equal(model(ids).logits, before)


def test_spearman_equals_scipys():
    a, b = np.random.default_rng(0).integers(0, 5, (2, 30))
    assert spearman(a, b) == pytest.approx(spearmanr(a, b)[0]) and spearman([1, 1], [1, 2]) is None


def test_an_unknown_architecture_gets_a_clear_error(tokenizer):
    with pytest.raises(SetupError, match="doesn't know the architecture 'mamba'"):
        Lens(tiny_model("mamba", tokenizer), tokenizer=tokenizer)


def test_the_command_prints_an_object_for_each_row(tmp_path, tiny_folder, capsys):
    (tmp_path / "rows.jsonl").write_text(json.dumps(REQUEST) + "\n{}\n")
    assert (
        main(
            [
                "lens",
                str(tmp_path / "rows.jsonl"),
                "--model",
                tiny_folder,
                "--json",
                "--html",
                str(tmp_path / "lens.html"),
            ]
        )
        == 3
    )
    good, bad = map(json.loads, capsys.readouterr().out.splitlines())
    assert (np.shape(good["heads"]), len(good["mlps"]), bad["line"]) == ((3, 4), 3, 2)
    assert '"head_gain"' in (tmp_path / "lens.html").read_text("utf-8")


def test_parts_of_characters_are_told_apart_and_shown_under_their_characters(tokenizer):
    answer = "图书馆在 Dremmen。"
    result = Lens(tiny_model("llama", tokenizer), tokenizer=tokenizer).inspect(answer=answer, sources=SOURCES)
    assert "\ufffd" not in "".join(result.tokens) and any("\\x" in token for token in result.tokens)
    assert len(set(result.tokens)) == len(set(tokenizer.encode(answer, add_special_tokens=False)))
    texts, counts = zip(*result.words, strict=True)
    assert "".join(texts) == answer and sum(counts) == len(result.tokens) > len(texts)
