"""An LLM that gives a second opinion: behind an `openai` client, or as a LangChain or LlamaIndex model."""

from __future__ import annotations

import copy
import threading
from contextlib import suppress
from itertools import pairwise
from typing import Any, Literal

from ...errors import SetupError
from ..logprobs import BadReplyError
from ..meter import Meter
from .server import Server

DEFAULT_BAND = (0.21, 0.79)  # from benchmarks/judge.py


class LlmJudge:
    """Reads claims against their sources, in one request for an answer.

    Args:
        model: The name that `client` serves, or a LangChain chat model or LlamaIndex LLM.
        client: An `openai` client, sync or async.
        claims: "unsure" sends those whose support lies within `band`. "all" sends every claim.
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
        source_bytes: int = 10_000,
        options: dict[str, Any] | None = None,
    ) -> None:
        served = isinstance(model, str) and hasattr(client, "base_url") and hasattr(client, "post")
        if not (served or (client is None and (hasattr(model, "invoke") or hasattr(model, "complete")))):
            raise SetupError(
                "A judge is LlmJudge(name, client=an_openai_client), a LangChain chat model or a LlamaIndex LLM."
            )
        if options is not None and not (served and isinstance(options, dict)):
            raise SetupError("options must be a dict, and needs client=. A framework's model has its own settings.")
        if claims not in ("unsure", "all"):
            raise SetupError(f"claims must be 'unsure' or 'all', not {claims!r}.")
        if not (isinstance(band, tuple | list) and len(band) == 2 and _rising(0, *band, 1)):
            raise SetupError("band must be the lowest and the highest support to send, from 0 to 1.")
        if not (_rising(1e-9, timeout, threading.TIMEOUT_MAX) and isinstance(source_bytes, int) and source_bytes > 0):
            raise SetupError("timeout must be a positive number of seconds, and source_bytes a positive whole number.")
        self._model = Server(client, model) if served else model
        self.band = (0.0, 1.0) if claims == "all" else (band[0], band[1])
        self.timeout, self.source_bytes, self._options = timeout, source_bytes, options or {}
        self._strict = True

    def reply(self, prompt: str, schema: dict[str, Any]) -> str:
        if isinstance(self._model, Server):
            choice = self._chat(prompt, schema)["choices"][0]
            if choice.get("finish_reason") == "length":  # what is there may be a first thought
                raise BadReplyError("Its reply was cut off. Give the model a longer context, or more tokens.")
            content = choice["message"].get("content") or ""
            return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        model = _unheard(self._model)
        reply = model.invoke(prompt) if hasattr(model, "invoke") else model.complete(prompt)
        return str(getattr(reply, "text", reply))

    def _chat(self, prompt: str, schema: dict[str, Any]) -> dict[str, Any]:
        """Some servers refuse a temperature or a schema. Once one has answered without them, it is asked that way."""

        def ask(**fields: Any) -> dict[str, Any]:
            body = {**fields, **self._options, "messages": [{"role": "user", "content": prompt}]}
            return self._model.post("/chat/completions", Meter(1), **body)

        if self._strict:
            form = {"type": "json_schema", "json_schema": {"name": "rulings", "strict": True, "schema": schema}}
            with suppress(BadReplyError):
                return ask(temperature=0, response_format=form)
        reply = ask()
        self._strict = False
        return reply


def _rising(*values: Any) -> bool:
    return all(isinstance(value, int | float) for value in values) and all(a <= b for a, b in pairwise(values))


def _unheard(model: Any) -> Any:
    """The model, or a copy without callbacks, also inside LangChain's bindings, retries and fallbacks. It may be the
    app's own model, whose tokens go to a user.
    """
    changes: dict[str, Any] = {}
    for name, value in getattr(model, "__dict__", {}).items():
        if name in ("callbacks", "config_factories") and value:
            changes[name] = []
        elif name == "config" and isinstance(value, dict) and value.get("callbacks"):
            changes[name] = {**value, "callbacks": []}
        elif name == "callback_manager" and getattr(value, "handlers", None):
            changes[name] = type(value)([])
        elif name in ("fallbacks", "middle"):
            changes[name] = [_unheard(inner) for inner in value]
        elif name in ("bound", "default", "runnable", "first", "last"):
            changes[name] = _unheard(value)
    if changes:
        model = copy.copy(model)
        vars(model).update(changes)
    return model
