"""Requests through the user's own `openai` client, with its keys, retries and time-outs."""

from __future__ import annotations

import math
import re
import threading
import time
from collections.abc import Iterable, Mapping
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
UNKNOWN_MODEL = re.compile(r"(?:invalid|unknown|not a valid)[ _]model|model.{0,80}(?:not.found|not exist)", re.I)
_WRONG_KEY = re.compile(r"api.key.(?:not valid|invalid)|(?:invalid|incorrect).api.key", re.I)  # Gemini's is a 400


class UnavailableError(ScoringError):
    """The server can't be reached, or can't answer now. `retry_after` is the seconds that it asks us to wait."""

    retry_after: float | None = None


class ServerFaultError(UnavailableError):
    """A 5xx that outlasted the client's retries."""


class KeyRefusedError(SetupError):
    """A 401 or a 403."""


class RefusedError(BadReplyError):
    """The server won't take the request as it is."""

    status, _said = 400, ""

    @classmethod
    def of(cls, status: int, said: str) -> RefusedError:
        hint = " Check the model's name and base_url." if status == 404 or UNKNOWN_MODEL.search(said) else ""
        error = cls(f"The server answered HTTP {status}.{hint}")
        error.status, error._said = status, said.lower()
        return error

    def mentions(self, words: Iterable[str]) -> bool:
        return any(word in self._said for word in words)


class Slots:
    """Bounds the requests in flight. A copy has slots of its own."""

    def __init__(self) -> None:
        self._freed, self.taken = threading.Condition(), 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def take(self, ends: float = math.inf) -> bool:
        """False if none is free when the monotonic clock reaches `ends`. Raises once this work is stopped."""
        while True:
            checkpoint()
            with self._freed:
                if self._freed.wait_for(lambda: self.taken < MAX_IN_FLIGHT, min(_POLL, ends - time.monotonic())):
                    self.taken += 1
                    return True
            if time.monotonic() >= ends:
                return False

    def give_back(self) -> None:
        with self._freed:
            self.taken -= 1
            self._freed.notify()


class Server:
    def __init__(self, client: Any, model: str) -> None:
        import openai

        self.client, self.model = client, model
        self._sender = Blocking(client) if isinstance(client, openai.AsyncOpenAI) else client
        self._slots = Slots()
        self.root = str(client.base_url).rstrip("/").removesuffix("/v1")

    def __reduce__(self) -> tuple[type, tuple[Any, str]]:
        return type(self), (self.client, self.model)

    def post(self, path: str, meter: Meter, **body: Any) -> dict[str, Any]:
        self._slots.take()
        try:
            reply = self.send(path, meter, body)
        finally:
            self._slots.give_back()
        meter.read((reply.get("usage") or {}).get("total_tokens") or 0)
        return reply

    def send(self, path: str, meter: Meter, body: dict[str, Any], options: Any = None) -> dict[str, Any]:
        """A reply's JSON. An error names the status alone: a server's own message may repeat a key or a prompt."""
        import openai

        meter.call()
        more = {"options": options} if options else {}
        try:
            reply = self._sender.post(path, body={"model": self.model, **body}, cast_to=object, **more)
        except openai.APIStatusError as error:
            failure = failure_of(error.status_code, str(error.body))
            if isinstance(failure, UnavailableError):
                failure.retry_after = _retry_after(error.response.headers)
        except openai.APITimeoutError:
            failure = UnavailableError("The server timed out, after the client's retries.")
        except openai.APIConnectionError:
            failure = UnavailableError("The server could not be reached, after the client's retries. Check base_url.")
        else:
            if not isinstance(reply, dict):
                raise BadReplyError("The server's reply is not a JSON object.")
            return reply
        raise failure  # out here, so that the client's error is not chained to it

    def chat(self, prompt: str, prefix: str, meter: Meter, **body: Any) -> dict[str, Any]:
        messages = [
            {"role": "user", "content": prompt},
            *([{"role": "assistant", "content": prefix}] if prefix else []),
        ]
        return self.post("/chat/completions", meter, messages=messages, temperature=0, **body)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    return None


def failure_of(status: int, message: str) -> Exception:
    too_long = PromptTooLongError("The prompt is longer than the served model's window.")
    if status == 413 or _OVER_LIMIT.search(message):
        return too_long
    if status in (401, 403) or _WRONG_KEY.search(message):
        return KeyRefusedError(f"The server refused the client's key (HTTP {status}).")
    if status in (408, 409, 429):
        return UnavailableError(f"The server answered HTTP {status}, after the client's retries.")
    if _TOO_LONG.search(message):
        return too_long
    if status >= 500 and status != 501:
        return ServerFaultError(f"The server answered HTTP {status}, after the client's retries.")
    return RefusedError.of(status, message)
