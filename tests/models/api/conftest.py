import os

import pytest
import torch
from transformers import AutoModelForCausalLM

from rag_attrib.models.local.handle import DEFAULT_MODEL
from tests.models.api.servers import find_program, llama_server, write_gguf


@pytest.fixture(scope="session")
def gguf_path(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("gguf") / "smol.gguf")


@pytest.fixture(scope="module")
def llama_url(request):
    if not find_program("llama-server"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("llama-server is not installed; .ci/run installs it")
    with llama_server(request.getfixturevalue("gguf_path"), context=512) as url:
        yield url


@pytest.fixture(scope="session")
def reference(tokenizer):
    """The log-probs that transformers gives an answer in float32."""
    model = AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)

    @torch.no_grad()
    def logprobs(prompt, answer, chat=True):
        turn = [{"role": "user", "content": prompt}]
        text = (
            tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
            if chat
            else f"{prompt}\nAnswer:\n"
        )
        written = tokenizer(answer).input_ids
        logits = model(torch.tensor([tokenizer(text).input_ids + written])).logits[0, -len(written) - 1 : -1]
        return logits.log_softmax(-1)[range(len(written)), written].tolist()

    return logprobs
