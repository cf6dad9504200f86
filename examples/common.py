"""What the examples share: a few documents, a small local LLM, and a retriever's embeddings. None needs a key."""

from functools import cache
from pathlib import Path

import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

WRITER = "HuggingFaceTB/SmolLM2-360M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
DOCUMENTS = {path.name: path.read_text("utf-8") for path in sorted((Path(__file__).parent / "documents").iterdir())}


@cache
def _load(loader, name):
    return loader.from_pretrained(name, dtype=torch.float32), AutoTokenizer.from_pretrained(name)


@torch.inference_mode()
def generate(turns: list[dict[str, str]]) -> str:
    """The model's reply to [{"role": ..., "content": ...}], up to its first line break."""
    model, tokenizer = _load(AutoModelForCausalLM, WRITER)
    prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
    output = model.generate(**prompt, max_new_tokens=48, do_sample=False, stop_strings=["\n"], tokenizer=tokenizer)
    return tokenizer.decode(output[0, prompt.input_ids.shape[1] :], skip_special_tokens=True).strip()


@torch.inference_mode()
def embed(text: str) -> list[float]:
    model, tokenizer = _load(AutoModel, EMBEDDER)
    return model(**tokenizer(text, return_tensors="pt", truncation=True)).last_hidden_state[0].mean(0).tolist()
