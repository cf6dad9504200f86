"""Tiny random-weight models of several architectures."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

_COMMON = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}
CONFIGS = {
    "llama": _COMMON,
    "qwen2": _COMMON,
    "qwen3": {**_COMMON, "head_dim": 8},
    "mistral": {**_COMMON, "sliding_window": 48},
    "gemma2": {
        **_COMMON,
        "head_dim": 8,
        "sliding_window": 16,
        "final_logit_softcapping": 3.0,
        "attn_logit_softcapping": 0.5,
    },
    "gpt2": {"n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": 1024},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "mamba": {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4},
    "lfm2": {**_COMMON, "layer_types": ["conv", "full_attention", "conv"]},
}
CACHING = ["llama", "qwen2", "qwen3", "gemma2", "mistral", "gpt2"]


def tiny_model(kind, tokenizer, **changes):
    """Its weights are large enough for the context to move its predictions."""
    torch.manual_seed(0)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = AutoConfig.for_model(kind, **{**CONFIGS[kind], **ids, "initializer_range": 0.3, **changes})
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
