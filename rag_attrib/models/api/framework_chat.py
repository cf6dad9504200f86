"""Ask a judge that is a LangChain chat model or a LlamaIndex LLM, without importing either framework."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Mapping
from typing import Any

from ...errors import ScoringError
from ...runtime import checkpoint
from .rulings import Reply
from .server import UNKNOWN_MODEL, RefusedError, failure_of

_DEEPEST = 4
# What the providers call them, in lower case and without underscores. "reason" is in OpenAI's `incomplete_details`.
_REASONS = ("finishreason", "stopreason", "donereason", "reason")
_TOTALS, _PARTS = ("totaltokens", "totaltokencount"), ("inputtokens", "outputtokens")


class FrameworkChat:
    def __init__(self, model: Any) -> None:
        self._model = model

    def reply(self, prompt: str, schema: dict[str, Any], ends: float) -> Reply:
        """Neither framework has a way to pass a schema or a time-out that all of its models take."""
        checkpoint()
        model = _unheard(self._model)
        try:
            reply = model.invoke(prompt) if hasattr(model, "invoke") else model.complete(prompt)
        except Exception as error:
            failure = _failure(error)
        else:
            return _read(reply)
        raise failure  # out here, so that the provider's error is not chained to it


def _read(reply: Any) -> Reply:
    if isinstance(reply, str):  # nothing says why it ended, so text after the JSON may be a second thought, cut off
        return Reply(reply, cut_off="}" in reply and bool(reply.rpartition("}")[2].strip("` \r\n")))
    found = _fields(reply)
    total = next((found[name] for name in _TOTALS if name in found), None)
    tokens = total or sum(found[name] for name in _PARTS if isinstance(found.get(name), int))
    return Reply.of(str(getattr(reply, "text", reply)), tokens, [found.get(name) for name in _REASONS])


def _fields(reply: Any) -> dict[str, Any]:
    """The strings and numbers in a reply's metadata and in the provider's raw response. The outermost wins."""
    found: dict[str, Any] = {}
    waiting = deque([(reply, 0)])
    while waiting:
        value, depth = waiting.popleft()
        value = value[0] if isinstance(value, list) and value else value
        for name, inner in (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).items():
            if isinstance(inner, str | int):
                found.setdefault(str(name).replace("_", "").lower(), inner)
            elif depth < _DEEPEST:
                waiting.append((inner, depth + 1))
    return found


def _failure(error: Exception) -> Exception:
    """By the HTTP status, where the provider's error or its cause has one. Its message may repeat a key or a prompt."""
    for link in (error, error.__cause__):
        for holder in (link, getattr(link, "response", None)):
            status = getattr(holder, "status_code", None) or getattr(holder, "code", None)
            if isinstance(status, int) and 400 <= status < 600:
                return failure_of(status, str(link))
    if UNKNOWN_MODEL.search(str(error)):  # LlamaIndex looks the name up before it sends anything
        return RefusedError("Its framework doesn't know the model's name.")
    return ScoringError(f"It raised {type(error).__name__}.")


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
