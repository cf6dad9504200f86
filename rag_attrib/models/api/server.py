"""Requests through the user's own `openai` client, with its keys, retries and time-outs."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...errors import ScoringError, SetupError
from ...runtime import checkpoint
from ..logprobs import BadReplyError, PromptTooLongError
from ..meter import Meter
from .loops import Blocking

MAX_IN_FLIGHT = 64
_POLL = 0.05
_TOO_LONG = re.compile(
    r"context[ _](?:length|size|window)|too long|too many tokens|maximum.{0,40}(?:length|tokens)", re.I
)
# TGI's and Together's. Together may send it as a 403, so it counts whatever the status.
_OVER_LIMIT = re.compile(r"inputs\W{1,3}(?:tokens.{0,40}must be|must have less than)")


class ServerFaultError(ScoringError):
    """A 5xx that outlasted the client's retries."""


class KeyRefusedError(SetupError):
    """A 401 or a 403."""


class Server:
    def __init__(self, client: Any, model: str) -> None:
        import openai

        self.client, self.model = client, model
        self._sender = Blocking(client) if isinstance(client, openai.AsyncOpenAI) else client
        self._slots = threading.Semaphore(MAX_IN_FLIGHT)
        self.root = str(client.base_url).rstrip("/").removesuffix("/v1")

    def __reduce__(self) -> tuple[type, tuple[Any, str]]:
        return type(self), (self.client, self.model)

    @contextmanager
    def _slot(self) -> Iterator[None]:
        while not self._slots.acquire(timeout=_POLL):
            checkpoint()
        try:
            yield
        finally:
            self._slots.release()

    def post(self, path: str, meter: Meter, **body: Any) -> dict[str, Any]:
        """A reply's JSON. An error names the status alone: a server's own message may repeat a key or a prompt."""
        import openai

        try:
            with self._slot():
                meter.call()
                reply = self._sender.post(path, body={"model": self.model, **body}, cast_to=object)
        except openai.APIStatusError as error:
            failure = _failure(error.status_code, str(error.body))
        except openai.APITimeoutError:
            failure = ScoringError("The server timed out, after the client's retries.")
        except openai.APIConnectionError:
            failure = ScoringError("The server could not be reached, after the client's retries. Check base_url.")
        else:
            if not isinstance(reply, dict):
                raise BadReplyError("The server's reply is not a JSON object.")
            meter.read((reply.get("usage") or {}).get("total_tokens") or 0)
            return reply
        raise failure  # out here, so that the client's error is not chained to it

    def chat(self, prompt: str, prefix: str, meter: Meter, **body: Any) -> dict[str, Any]:
        messages = [
            {"role": "user", "content": prompt},
            *([{"role": "assistant", "content": prefix}] if prefix else []),
        ]
        return self.post("/chat/completions", meter, messages=messages, temperature=0, **body)


def _failure(status: int, message: str) -> Exception:
    too_long = PromptTooLongError("The prompt is longer than the served model's window.")
    if status == 413 or _OVER_LIMIT.search(message):
        return too_long
    if status in (401, 403):
        return KeyRefusedError(f"The server refused the client's key (HTTP {status}).")
    if status in (408, 409, 429):
        return ScoringError(f"The server answered HTTP {status}, after the client's retries.")
    if _TOO_LONG.search(message):
        return too_long
    if status >= 500 and status != 501:
        return ServerFaultError(f"The server answered HTTP {status}, after the client's retries.")
    return BadReplyError(f"The server answered HTTP {status}.")
