"""Loading by hub name, against a hub on loopback."""

import hashlib
import io
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import torch
from huggingface_hub import constants, hf_api
from tokenizers import Tokenizer, models
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DebertaV2Config,
    DebertaV2ForSequenceClassification,
    PreTrainedTokenizerFast,
)
from transformers.utils import logging as transformers_logging

from rag_attrib import SetupError
from rag_attrib.models import hub
from rag_attrib.models.local import loading
from rag_attrib.models.pins import PINS, SCORER, Pin
from rag_attrib.models.verifier.bases import LARGE, SMALL
from rag_attrib.models.verifier.loading import digest, load_base
from tests.models.fake_hub import FakeHub, checksum
from tests.models.verifier.test_verifier import CONFIG
from tests.tiny import tiny_model

OWN = "someone/own-model"
WORDS = {word: n for n, word in enumerate(["[UNK]", "[CLS]", "[SEP]", "bridge"])}
NAMES = pytest.mark.parametrize("name", [SCORER, OWN, SMALL.name, LARGE.name])
PINNED = pytest.mark.parametrize("name", list(PINS))
needs_the_hook = pytest.mark.skipif(not hasattr(transformers_logging, "set_tqdm_hook"), reason="an old transformers")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A causal model's folder, a verifier base's folder, and that base."""
    causal, base = tmp_path_factory.mktemp("causal"), tmp_path_factory.mktemp("base")
    tiny_model("llama", WORDS).save_pretrained(causal)
    deberta = DebertaV2ForSequenceClassification(DebertaV2Config(**CONFIG)).half().requires_grad_(False)
    deberta.save_pretrained(base)
    words = Tokenizer(models.WordLevel(WORDS, "[UNK]"))
    PreTrainedTokenizerFast(tokenizer_object=words, chat_template="ours").save_pretrained(causal)
    words.add_special_tokens(list(WORDS)[:3])
    words.save(str(base / "tokenizer.json"))
    return {SCORER: causal, OWN: causal, SMALL.name: base, LARGE.name: base}, deberta


@pytest.fixture
def server(tiny, tmp_path, monkeypatch):
    """It has the tiny models under the default names, and the pins are theirs. The cache is empty."""
    with FakeHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings = {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_ASSETS_CACHE": str(tmp_path / "assets"),
            "HF_HUB_ETAG_TIMEOUT": 10,
            "HF_HUB_DOWNLOAD_TIMEOUT": 10,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for key, value in settings.items():
            monkeypatch.setattr(constants, key, value)
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None, raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, folder in tiny[0].items():
            commit = server.publish(name, folder)
            if name in PINS:
                monkeypatch.setitem(PINS, name, Pin(commit, {file.name: checksum(file) for file in folder.iterdir()}))
        jobs, spawn = [], hub.spawn
        monkeypatch.setattr(hub, "spawn", lambda work: jobs.append(spawn(work)) or jobs[-1])
        yield server
        server.released.set()
        wait(jobs)  # or a stalled one would go on with the real hub
        server.shutdown()


@pytest.fixture
def load(tiny):
    """Loads a scorer with its tokenizer, or a verifier's base, and says whether it is the tiny one."""

    def load(name, source=None):
        for base in (SMALL, LARGE):
            if name == base.name:
                base = base._replace(name=source or name, digest=digest(tiny[1].classifier.weight), frozen=4)
                return load_base(base, "cpu")[1].device.type == "cpu"
        model, tokenizer = loading.load(name, "cpu", "float32", False), loading.load_tokenizer(name, False)
        same = torch.equal(model.lm_head.weight, tiny_model("llama", WORDS).lm_head.weight)
        return same and (model.name_or_path, tokenizer.get_vocab(), tokenizer.chat_template) == (name, WORDS, "ours")

    return load


@pytest.fixture
def impatient(monkeypatch):
    return lambda seconds: monkeypatch.setattr(hub, "_patience", lambda: seconds)


def changed_copy(folder, tmp_path, file):
    """It would still load."""
    copy = shutil.copytree(folder, tmp_path / "changed")
    data = (copy / file).read_bytes()
    (copy / file).write_bytes(data[:-1] + bytes([data[-1] ^ 1]) if file.endswith("safetensors") else data + b"\n")
    return copy


@NAMES
def test_a_cached_model_loads_with_no_network_call(name, server, load):
    assert load(name) and server.requests
    server.requests.clear()
    assert load(name) and not server.requests


@pytest.mark.parametrize("name", [SCORER, OWN])
def test_so_does_one_that_transformers_cached(name, server, load):
    AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    server.requests.clear()
    assert load(name) and not server.requests


@pytest.mark.parametrize("name", [SCORER, OWN])
@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_cache_that_lacks_a_file_is_completed(name, file, server, load, tmp_path):
    load(name)
    next(tmp_path.glob(f"cache/*/snapshots/*/{file}")).unlink()
    assert load(name)


def test_only_the_weights_that_are_used_are_downloaded(server, load, tiny, tmp_path):
    folder = shutil.copytree(tiny[0][OWN], tmp_path / "sharded", ignore=shutil.ignore_patterns("*.safetensors"))
    tiny_model("llama", WORDS).save_pretrained(folder, max_shard_size="50KB")
    needed = {file.name for file in folder.iterdir()}
    for other in ("pytorch_model.bin", "consolidated.safetensors", "model.onnx"):
        (folder / other).write_text(other)
    server.publish(OWN, folder)
    assert load(OWN) and server.downloads() == needed and "model.safetensors.index.json" in needed
    next(tmp_path.glob("cache/*/snapshots/*/model-00002-*")).unlink()
    assert load(OWN)


def test_a_models_own_code_is_fetched_or_refused_before_its_weights(server, tiny, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny[0][OWN], tmp_path / "coded")
    model = tiny_model("llama", WORDS)
    model.config.auto_map = {"AutoModelForCausalLM": "own.Own"}
    model.save_pretrained(folder)
    (folder / "own.py").write_text("from .part import Part\nclass Own(Part): ...")
    (folder / "part.py").write_text("from transformers import LlamaForCausalLM as Part")
    server.publish(OWN, folder)
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(AutoModelForCausalLM, "register", lambda *_, **__: None)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "transformers_modules", raising=False)
    assert type(loading.load(OWN, "cpu", "float32", True)).__name__ == "Own"
    del sys.modules["transformers_modules"]

    unknown = shutil.copytree(folder, tmp_path / "unknown")
    (unknown / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    server.publish("someone/unknown", unknown)
    server.requests.clear()
    with pytest.raises(SetupError, match="trust_remote_code=True"):
        loading.load("someone/unknown", "cpu", "float32", False)
    assert "model.safetensors" not in server.downloads()


def test_a_name_that_the_hub_lacks_is_an_error(server):
    with pytest.raises(SetupError, match=r"'someone/absent' \(404.*Check the name"):
        loading.load("someone/absent", "cpu", "float32", False)


@NAMES
@pytest.mark.parametrize("stalled", ["", "GET safetensors"], ids=["from the start", "on the weights"])
def test_a_stalled_download_is_an_error_with_the_offline_step(name, stalled, server, load, impatient):
    impatient(0.3)
    server.stalls = lambda method, path: stalled in ("", f"{method} {path.rsplit('.')[-1]}")
    with pytest.raises(SetupError, match=r"stalled for 0.3 seconds.*HF_HUB_DOWNLOAD_TIMEOUT.*hf download"):
        load(name)


@pytest.mark.parametrize("sign", ["the bar", "the disk"])
def test_a_slow_download_is_no_stall(sign, server, load, impatient, monkeypatch):
    impatient(2)
    server.delay = 0.3
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 10_000)
    if sign == "the disk":
        monkeypatch.setattr(hub, "_TAKES_A_BAR", False)
    elif hub._TAKES_A_BAR:
        monkeypatch.setattr(hub, "_size_on_disk", lambda name: 0)
    assert load(SCORER)


@pytest.mark.parametrize("variable", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_the_limit_is_a_minute_unless_the_user_set_a_longer_one(variable, server, load, monkeypatch):
    assert hub._patience() == 60
    monkeypatch.setattr(constants, variable, 1_500_000_000)
    assert hub._patience() == 1_500_000_000 and load(OWN)


@PINNED
def test_a_change_upstream_moves_no_default_model(name, server, load, tiny, tmp_path):
    later = shutil.copytree(tiny[0][name], tmp_path / "later")
    (later / "model.safetensors").write_text("weights that would not load")
    server.publish(name, later)
    hub.download(name, PINS[name].checksums)  # as another app on the machine would
    assert load(name)


@pytest.mark.parametrize("status", [403, 404])
def test_a_mirror_with_only_the_main_branch_will_do(status, server, load, tiny, tmp_path):
    server.commits.clear()
    server.unknown_revision = status
    server.publish(SCORER, shutil.copytree(tiny[0][SCORER], tmp_path / "another commit"))
    assert load(SCORER)
    server.requests.clear()
    assert load(SCORER) and not server.requests


@PINNED
@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_other_files_under_a_default_name_are_refused(name, file, server, load, tiny, tmp_path):
    server.commits.clear()
    server.publish(name, changed_copy(tiny[0][name], tmp_path, file))
    with pytest.raises(SetupError, match=rf"fitted on: {file}\. .*delete .*cache.*hf download .* --revision \w{{40}}"):
        load(name)


def test_a_file_is_hashed_only_where_it_is_no_link_and_then_once(server, load, tmp_path, monkeypatch):
    read, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda file, kind: read.append(file) or file_digest(file, kind))
    assert load(SMALL.name) and not read
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(shutil.copytree(tmp_path / "cache", tmp_path / "no links")))
    assert load(SMALL.name) and load(SMALL.name) and len(read) == 3
    with next(tmp_path.glob("no links/*/snapshots/*/config.json")).open("a") as config:
        config.write("\n")
    with pytest.raises(SetupError, match=r"fitted on: config\.json"):
        load(SMALL.name)


def test_the_verifiers_folder_may_be_saved_again_in_float32(server, load, tiny, tmp_path):
    folder = shutil.copytree(tiny[0][SMALL.name], tmp_path / "again")
    DebertaV2ForSequenceClassification.from_pretrained(folder, dtype=torch.float32).save_pretrained(folder)
    assert checksum(folder / "model.safetensors") not in PINS[SMALL.name].checksums.values()
    assert load(SMALL.name, str(folder)) and not server.requests


@pytest.mark.parametrize("base", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("fault", ["no hub", "an empty folder", "another model"])
def test_the_verifiers_error_puts_each_base_in_its_place(base, fault, server, tiny, tmp_path):
    server.commits.clear()
    name = {"no hub": base.name, "an empty folder": tmp_path, "another model": tiny[0][base.name]}[fault]
    step = (
        f"`hf download {SMALL.name} [^`]* FOLDER` and `hf download {LARGE.name} [^`]* FOLDER/large`.*verifier=FOLDER\\."
    )
    with pytest.raises(SetupError, match=step) as raised:
        load_base(base._replace(name=str(name)), "cpu")
    assert (f"not a copy of {base.name}" in str(raised.value)) == (fault == "another model")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@needs_the_hook
@NAMES
def test_a_download_shows_progress_and_loading_is_quiet(name, server, load, monkeypatch):
    def shown():
        monkeypatch.setattr(sys, "stderr", Terminal())
        assert load(name)
        return sys.stderr.getvalue()

    first = shown()
    assert "model.safetensors: 100%" in first and "Loading weights" not in first
    assert shown() == ""


@needs_the_hook
@pytest.mark.parametrize("hook_set", ["before", "meanwhile"])
def test_the_apps_own_bars_and_hook_are_left_alone(hook_set, tiny):
    def theirs(factory, args, kwargs):
        return factory(*args, **kwargs) if args else "their bar"

    def meanwhile(*_):
        if hook_set == "meanwhile":
            transformers_logging.set_tqdm_hook(theirs)
        seen.add(app.submit(transformers_logging.tqdm).result())

    seen = set()
    transformers_logging.set_tqdm_hook(theirs if hook_set == "before" else None)
    try:
        with ThreadPoolExecutor(1) as app, torch.nn.modules.module.register_module_module_registration_hook(meanwhile):
            loading.load(tiny[0][OWN], "cpu", "float32", False)
    finally:
        left = transformers_logging.set_tqdm_hook(None)
    assert seen == {"their bar"} and left is theirs and transformers_logging.is_progress_bar_enabled()
