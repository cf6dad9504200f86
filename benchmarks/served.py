"""Real servers whose replies are cached on disk, so that a run can resume."""

from contextlib import contextmanager

from openai import OpenAI

from tests.models.api.servers import find_program, llama_server, ollama_server, write_gguf

from .data import CACHE
from .outputs import cached


@contextmanager
def served(program: str):
    """A client of "llama-server" or "ollama", which serves the default model."""

    class CachedClient(OpenAI):
        def post(self, path, *, body, **options):
            send = super().post
            return cached([program, path.rpartition("/")[2], body], lambda: send(path, body=body, **options))

    if not find_program(program):
        raise SystemExit(f"{program} is not on PATH. conda-forge has it.")
    CACHE.mkdir(parents=True, exist_ok=True)
    path = CACHE / "smol.gguf" if (CACHE / "smol.gguf").exists() else write_gguf(CACHE / "smol.gguf")
    with ollama_server(find_program(program), path, 2048) if program == "ollama" else llama_server(path) as url:
        yield CachedClient(base_url=url, api_key="none")
