import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoModelForCausalLM, PreTrainedModel

from rag_attrib import ArcJsd, Camab, Guard
from rag_attrib.errors import ScoringError
from rag_attrib.models.local import loading
from rag_attrib.runtime import stopped_by
from tests.facts import BRIDGE, GOOD
from tests.tiny import CONFIGS, tiny_model

REQUEST = {"answer": GOOD, "sources": [BRIDGE]}
VOCABULARY = range(64)


def tensors(model):
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", CONFIGS)
def test_a_model_is_loaded_as_transformers_loads_it(kind, dtype, tmp_path):
    tiny_model(kind, VOCABULARY).save_pretrained(tmp_path)
    ours, stock = (
        loading.load(tmp_path, "cpu", dtype, False),
        AutoModelForCausalLM.from_pretrained(tmp_path, dtype=dtype),
    )
    assert type(ours) is type(stock) and ours.config.to_dict() == stock.config.to_dict()
    assert ours.config._attn_implementation == stock.config._attn_implementation
    torch.testing.assert_close(tensors(ours), tensors(stock), rtol=0, atol=0)


def test_other_threads_see_nothing_of_the_loading(tmp_path):
    tiny_model("llama", VOCABULARY).save_pretrained(tmp_path)

    def look():
        made = torch.empty(1)
        patchable = torch.linspace, torch.nn.init.normal_, torch.nn.Module.register_parameter
        return torch.get_default_dtype(), made.dtype, made.device, PreTrainedModel.tie_weights, *patchable

    seen, before, random_state = [], look(), torch.get_rng_state()
    with ThreadPoolExecutor(1) as watcher:  # it looks each time that a part of the model is made
        hook = torch.nn.modules.module.register_module_module_registration_hook
        with hook(lambda *_: seen.append(watcher.submit(look).result())):
            model = loading.load(tmp_path, "cpu", "bfloat16", False)
    assert model.dtype == torch.bfloat16 and len(seen) > 20 and set(seen) == {before}
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_model_with_its_own_code_is_loaded(tmp_path):
    model = tiny_model("llama", VOCABULARY)
    model.config.auto_map = {"AutoModelForCausalLM": "own.Own"}
    model.save_pretrained(tmp_path)
    (tmp_path / "own.py").write_text("from transformers import LlamaForCausalLM\nclass Own(LlamaForCausalLM): ...")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
        patch.setattr(AutoModelForCausalLM, "register", lambda *_, **__: None)
        patch.setattr(sys, "path", list(sys.path))
        loaded = loading.load(str(tmp_path), "cpu", "float32", True)
    assert type(loaded).__name__ == "Own"
    torch.testing.assert_close(tensors(loaded), tensors(model))


def test_a_check_that_is_stopped_doesnt_lose_the_loading(tiny_folder, monkeypatch):
    scorer, stop, load, loads = ArcJsd(tiny_folder), threading.Event(), loading.load, []

    def slow(*options):
        loads.append(stop.set())
        return load(*options)

    monkeypatch.setattr(loading, "load", slow)
    with stopped_by(stop), pytest.raises(ScoringError, match="cancelled"):
        scorer.attribute(**REQUEST)
    assert scorer.attribute(**REQUEST).claims and len(loads) == 1


def test_used_guards_work_in_another_process(tiny_folder, tokenizer):
    models = [(tiny_folder, None), (tiny_model("llama", tokenizer), tokenizer)]
    scorers = [ArcJsd(m, tokenizer=t) for m, t in models] + [Camab(m, tokenizer=t, budget=4) for m, t in models]
    guards = [Guard(scorer, gate="jsd") for scorer in scorers]
    expected = [guard.check(**REQUEST).attribution.claims[0].scores for guard in guards]
    assert len(pickle.dumps(guards[0])) < 10_000  # a name, and no weights
    program = (
        "import pickle, sys; guards, request = pickle.load(sys.stdin.buffer);"
        "pickle.dump([guard.check(**request).attribution.claims[0].scores for guard in guards], sys.stdout.buffer)"
    )
    done = subprocess.run([sys.executable, "-c", program], input=pickle.dumps((guards, REQUEST)), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert pickle.loads(done.stdout) == [pytest.approx(scores, abs=1e-4) for scores in expected]
