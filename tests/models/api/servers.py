"""Real servers on loopback, for the tests and the benchmarks."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from rag_attrib.models.local.handle import DEFAULT_MODEL

TOOLS = Path(__file__).parents[3] / ".tools"
NAME = "smol"
# The model's chat template. It leaves a last assistant message open, which the one that Ollama guesses doesn't.
OLLAMA_TEMPLATE = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    '{{ range .Messages }}{{ if eq .Role "user" }}<|im_start|>user\n{{ .Content }}<|im_end|>\n<|im_start|>assistant\n'
    "{{ else }}{{ .Content }}{{ end }}{{ end }}"
)


def find_program(name):
    return shutil.which(name, path=os.pathsep.join([str(TOOLS / "bin"), os.environ.get("PATH", "")]))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def model_folder(model=DEFAULT_MODEL):
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def write_gguf(path, model=DEFAULT_MODEL):
    """Convert a SmolLM2 for llama.cpp, whose conda package has no converter."""
    import gguf
    from safetensors.torch import load_file

    folder = model_folder(model)
    config, tokenizer, settings = (
        json.loads((folder / f"{name}.json").read_text("utf-8")) for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(path, "llama")
    for add, key in (
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_bos_token_id, "bos_token_id"),
        (writer.add_eos_token_id, "eos_token_id"),
    ):
        add(config[key])
    vocabulary = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(vocabulary)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in vocabulary])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in load_file(folder / "model.safetensors").items():
        values = tensor.float().numpy()
        if "q_proj" in name or "k_proj" in name:  # rotary pairs go from half-split to interleaved
            values = values.reshape(-1, 2, head_size // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@contextmanager
def serving(command, port, health, log, environment=None, seconds=60):
    """Run a server until the block ends. Yields its OpenAI base URL."""
    with open(log, "wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env={**os.environ, **(environment or {})})
    try:
        deadline = time.monotonic() + seconds
        while not _answers(f"http://127.0.0.1:{port}{health}"):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{Path(log).read_text()[-3000:]}")
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        process.wait(60)


def _answers(url):
    try:
        with urllib.request.urlopen(url, timeout=2):
            return True
    except OSError:
        return False


def llama_server(gguf_path, context=2048):
    port = free_port()
    command = [
        find_program("llama-server"),
        "-m",
        str(gguf_path),
        "-a",
        NAME,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    command += ["-c", str(context), "-np", "1", "--no-webui", "--offline", "--cache-ram", "0"]
    command += ["-fa", "off", "-ctk", "f32", "-ctv", "f32"]
    return serving(command, port, "/health", f"{gguf_path}.log")


def vllm_server(python, folder):
    port = free_port()
    command = [
        python,
        "-m",
        "vllm.entrypoints.openai.api_server",
        "--model",
        str(model_folder()),
        "--served-model-name",
        NAME,
    ]
    command += [
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--dtype",
        "float32",
        "--max-model-len",
        "512",
        "--enforce-eager",
    ]
    environment = {
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_NO_USAGE_STATS": "1",
        "HF_HUB_OFFLINE": "1",
        "TORCHDYNAMO_DISABLE": "1",
    }
    return serving(command, port, "/health", folder / "vllm.log", environment, seconds=500)


@contextmanager
def ollama_server(program, gguf_path, context=512):
    port, folder = free_port(), gguf_path.parent
    environment = {
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "HOME": str(folder),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_CONTEXT_LENGTH": str(context),
    }
    with serving([program, "serve"], port, "/", folder / "ollama.log", environment) as url:
        (folder / "Modelfile").write_text(f'FROM {gguf_path}\nTEMPLATE """{OLLAMA_TEMPLATE}"""\n')
        create = [program, "create", NAME, "-f", str(folder / "Modelfile")]
        subprocess.run(create, env={**os.environ, **environment}, check=True, capture_output=True)
        yield url
