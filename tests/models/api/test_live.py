"""Opt-in runs against a real vLLM and a real Ollama. Each rewrites the recording that test_replayed.py plays."""

import os

import pytest

from tests.models.api import scenarios
from tests.models.api.replay import recorded
from tests.models.api.servers import ollama_server, vllm_server


def test_vllm(request, tmp_path):
    python = os.environ.get("RAG_ATTRIB_VLLM_PYTHON") or pytest.skip("set RAG_ATTRIB_VLLM_PYTHON to a python with vLLM")
    with vllm_server(python, tmp_path) as real, recorded("vllm", real) as url:
        scenarios.vllm(url, request.getfixturevalue("reference"))


def test_ollama(request):
    program = os.environ.get("RAG_ATTRIB_OLLAMA") or pytest.skip("set RAG_ATTRIB_OLLAMA to the ollama program")
    with ollama_server(program, request.getfixturevalue("gguf_path")) as real, recorded("ollama", real) as url:
        scenarios.ollama(url, request.getfixturevalue("reference"))
