"""The evidence in a chat's messages: tools' results, and the cited passages in our notes on its answers."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from llama_index.core.llms import ChatMessage, MessageRole

from ...core.sources import Source
from ..memory import NOTE_KEY
from ..messages import calls_in, documents_in
from .recording import HANDOFF, result_of

_OBSERVATION = re.compile(r"^Action: (.*)\nAction Input: (.*)\nObservation: ", re.M)


def from_history(
    messages: Sequence[ChatMessage], tools: Collection[str] | None = (), written: Collection[str] = ()
) -> Iterator[Source]:
    """The evidence in a history that we didn't see being made, oldest first.

    Results count if they are of `tools`, where None means all, and not of those that a model has `written`.
    """
    calls = {call.tool_call_id: call for message in messages for call in calls_in(message)}
    results: list[Source] = []
    for message in messages:
        if message.role == MessageRole.TOOL:
            call = calls.get(message.additional_kwargs.get("tool_call_id"))
            name, arguments = (call.tool_name, _arguments(call.tool_kwargs)) if call else ("", {})
            if (tools is None or name in tools) and (name not in written if call else not written):
                yield from documents_in(message.blocks)
                results += result_of(name, arguments, message.content or "")
        elif message.role == MessageRole.ASSISTANT and not calls_in(message):
            note = message.additional_kwargs.get(NOTE_KEY, {})
            observed = [s for s in _observations(message.content or "") if tools is None or s.title in tools]
            results += [source for source in observed if source.title not in written]
            yield from (source for source in results if source.title not in (HANDOFF, *note.get("skipped", ())))
            yield from (Source(**source) for source in note.get("sources", ()))
            results = []
        elif message.role == MessageRole.USER:
            yield from documents_in(message.blocks)
    yield from (source for source in results if source.title != HANDOFF)


def _arguments(given: Mapping[str, Any] | str) -> Mapping[str, Any]:
    """OpenAI's are kept as JSON text, and ReAct's as Python's."""
    for parse in (json.loads, ast.literal_eval) if isinstance(given, str) else ():
        with suppress(ValueError, SyntaxError, TypeError):
            return dict(parse(str(given)))
    return {} if isinstance(given, str) else given


def _observations(text: str) -> Iterator[Source]:
    """A ReAct agent saves its whole turn as one message."""
    for step in text.split("\nThought: ") if text.startswith("Thought: ") else ():
        if found := _OBSERVATION.search(step):
            yield from result_of(found[1], _arguments(found[2]), step[found.end() :])
