"""Ask a judge through an `openai` client. No request outlives the wait for it, and none is sent after that."""

from __future__ import annotations

import time
from concurrent.futures import Future
from typing import Any

from ...errors import ScoringError
from ...runtime import has_ended
from ..meter import Meter
from .rulings import Reply
from .server import RefusedError, Server, UnavailableError

_FIRST_PAUSE = 0.5
_LEFT_OUT_SECONDS = 600  # the server may have refused only that one schema, or be replaced by another
_WORDS = {"temperature": ("temperature",), "response_format": ("response_format", "schema")}


class ClientChat:
    def __init__(self, client: Any, model: str, options: dict[str, Any]) -> None:
        self._server, self._options = Server(client, model), options
        self._left_out: dict[str, float] = {}  # a field that the server refused by name, and until when

    def reply(self, prompt: str, schema: dict[str, Any], ends: float) -> Reply:
        body = self._agreed({**self._options, "messages": [{"role": "user", "content": prompt}]}, schema, ends)
        tokens = (body.get("usage") or {}).get("total_tokens") or 0
        try:
            content, reason = body["choices"][0]["message"].get("content"), body["choices"][0].get("finish_reason")
            text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())
        except (LookupError, TypeError, AttributeError):
            return Reply.of("", tokens)
        return Reply.of(text, tokens, reason)

    def _agreed(self, body: dict[str, Any], schema: dict[str, Any], ends: float) -> dict[str, Any]:
        """Some servers refuse a temperature or a schema. What an error names is left out for a while, once that has
        helped. An error that names neither costs both, for that request alone.
        """
        form = {"type": "json_schema", "json_schema": {"name": "rulings", "strict": True, "schema": schema}}
        wanted, now, refused = {"temperature": 0, "response_format": form}, time.monotonic(), set[str]()
        fields = {name: value for name, value in wanted.items() if self._left_out.get(name, now) <= now}
        fields = {name: value for name, value in fields.items() if name not in body}
        while True:
            try:
                reply = self._retried({**fields, **body}, ends)
            except RefusedError as error:
                if not fields or error.status == 404:
                    raise
                refused |= (named := {name for name in fields if error.mentions(_WORDS[name])})
                fields = {name: value for name, value in fields.items() if named and name not in named}
            else:
                self._left_out.update(dict.fromkeys(refused, now + _LEFT_OUT_SECONDS))
                return reply

    def _retried(self, body: dict[str, Any], ends: float) -> dict[str, Any]:
        """As often as the client would. Its own retries would go on after the check has given up."""
        client, tries = self._server.client, 0
        while (left := ends - time.monotonic()) > 0:
            timeout = min(left, client.timeout) if isinstance(client.timeout, int | float) else left
            try:
                return self._server.send("/chat/completions", Meter(1), body, {"timeout": timeout, "max_retries": 0})
            except UnavailableError as error:
                pause = _FIRST_PAUSE * 2**tries if error.retry_after is None else error.retry_after
                if (tries := tries + 1) > client.max_retries or time.monotonic() + pause >= ends:
                    raise
            has_ended(Future(), time.monotonic() + pause)  # a sleep that ends when the check is cancelled
        raise ScoringError("It did not reply in time.")
