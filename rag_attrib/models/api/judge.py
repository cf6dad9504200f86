"""An LLM that gives a second opinion: behind an `openai` client, or as a LangChain or LlamaIndex model."""

from __future__ import annotations

import math
import threading
import time
from contextvars import Context
from itertools import pairwise
from typing import Any, Literal

from ...core.request import Request
from ...errors import ScoringError, SetupError
from ...runtime import caller_loop, has_ended, spawn
from .client_chat import ClientChat
from .framework_chat import FrameworkChat
from .rulings import Reply, Sentence, prompt, read_rulings, schema
from .server import RefusedError, Slots

DEFAULT_BAND = (0.0, 0.937)  # from benchmarks/judge.py
SOURCE_BYTES = 10_000


class LlmJudge:
    """Reads every sentence of an answer against its sources, in one request.

    Args:
        model: The name that `client` serves, or a LangChain chat model or LlamaIndex LLM.
        client: An `openai` client, sync or async.
        claims: "unsure" sends the answers that have a claim whose support lies within `band`. "all" sends every one.
        timeout: Seconds after which the local verdict stands.
        source_bytes: Sources longer than this in all are narrowed to each claim's evidence and its surroundings.
        options: Further fields of the request to `client`, such as `reasoning_effort` or `max_tokens`.
    """

    def __init__(
        self,
        model: Any,
        *,
        client: Any = None,
        claims: Literal["unsure", "all"] = "unsure",
        band: tuple[float, float] = DEFAULT_BAND,
        timeout: float = 30,
        source_bytes: int = SOURCE_BYTES,
        options: dict[str, Any] | None = None,
    ) -> None:
        served = isinstance(model, str) and _is_openai(client)
        if not (served or (client is None and (hasattr(model, "invoke") or hasattr(model, "complete")))):
            raise SetupError(
                "A judge is LlmJudge(name, client=an_openai_client), a LangChain chat model or a LlamaIndex LLM. "
                "For another provider's client, pass that provider's LangChain or LlamaIndex model."
            )
        if options is not None and not (served and isinstance(options, dict)):
            raise SetupError("options must be a dict, and needs client=. A framework's model has its own settings.")
        if claims not in ("unsure", "all"):
            raise SetupError(f"claims must be 'unsure' or 'all', not {claims!r}.")
        if not (isinstance(band, tuple | list) and len(band) == 2 and _rising(0, *band, 1)):
            raise SetupError("band must be the lowest and the highest support to send, from 0 to 1.")
        if not (_rising(1e-9, timeout, threading.TIMEOUT_MAX) and isinstance(source_bytes, int) and source_bytes > 0):
            raise SetupError("timeout must be a positive number of seconds, and source_bytes a positive whole number.")
        self._chat = ClientChat(client, model, options or {}) if served else FrameworkChat(model)
        self.claims, self.band = claims, (0.0, 1.0) if claims == "all" else (band[0], band[1])
        self.timeout, self.source_bytes, self._slots = timeout, source_bytes, Slots()

    @property
    def in_flight(self) -> int:
        return self._slots.taken

    def ask(self, prompt: str, schema: dict[str, Any], seconds: float = math.inf) -> Reply:
        """The reply, within `seconds` and the time-out. A request that has no slot by then is never sent.

        It runs in a context of its own, so that no callback or stream of the app's run hears of it, nor any adapter.
        """
        ends, context, given_up = time.monotonic() + min(seconds, self.timeout), Context(), threading.Event()
        context.run(caller_loop.set, caller_loop.get())
        if seconds <= 0:
            raise ScoringError("The deadline left no time to ask it.")
        if not self._slots.take(ends):
            raise ScoringError("Too many earlier requests still wait for its reply.")

        def send() -> Reply:
            try:
                return self._chat.reply(prompt, schema, ends)
            finally:
                self._slots.give_back()

        try:
            future = spawn(send, given_up, context)
        except RuntimeError:  # the system has no thread to give
            self._slots.give_back()
            raise
        try:
            if not has_ended(future, ends):
                raise ScoringError("It did not reply in time.")
            return future.result()
        finally:
            given_up.set()

    def warm_up(self) -> None:
        """Ask for one small ruling. A server that refuses it raises `SetupError`: the key or the name is wrong.
        Any other failure raises `ScoringError`.
        """
        request = Request.parse("", "It is open.", ["It is open."])
        try:
            read_rulings(self.ask(prompt(request, [Sentence(request.draft)], [0]), schema(1)), 1, [0])
        except (SetupError, RefusedError) as error:
            raise SetupError(f"The judge can't be used. {error}") from None
        except ScoringError as error:
            raise ScoringError(f"The judge gave no ruling. {error}") from None


def _is_openai(client: Any) -> bool:
    import openai

    return isinstance(client, openai.OpenAI | openai.AsyncOpenAI)


def _rising(*values: Any) -> bool:
    return all(isinstance(value, int | float) for value in values) and all(a <= b for a, b in pairwise(values))
