"""Tell a stream which LLM writes it, so that it need not be held as possible reasoning."""

from __future__ import annotations

from hashlib import sha256

from ..guard.streaming import AnswerStream
from ..text.reasoning import CLOSING_TAG, answer_start

_MOST_MODELS = 10_000  # an app that builds its client for each request gives a new key every time


def model_key(*settings: object) -> bytes:
    """Any setting may switch reasoning on, so all count. They are hashed, since they may hold an API key."""
    return sha256(ascii(settings).encode()).digest()


def tell(stream: AnswerStream, model: bytes | None, reasons_apart: bool = False) -> None:
    """`reasons_apart` is whether the provider has sent reasoning in a field of its own. The guard's setting wins."""
    known, told = stream.guard.plain_models, stream.guard.reasoning
    stream.model = model if model in known or len(known) < _MOST_MODELS else None
    stream.reasoning = False if reasons_apart and told is None else told


def note_reply(stream: AnswerStream, reply: str) -> None:
    """For a stream that gets only a part of the LLM's reply, and so may never see the closing tag."""
    if stream.model is not None and CLOSING_TAG.search(reply, answer_start(reply, False)):
        stream.guard.plain_models[stream.model] = False
