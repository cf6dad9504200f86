"""The fixed text of a system prompt: what is left once all that we have seen come from elsewhere is cut."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from ..adapters.fields import parts_of
from ..adapters.fixed import quoted_parts, says_something, without
from ..adapters.written import letters
from ..core.sources import Source
from ..core.verdict import METADATA_KEY
from . import outputs
from .collector import Collector, Generation
from .messages import ASSISTANT_ROLES, as_messages, is_system, text_in


def standing(
    system: list[str],
    prompt: list[BaseMessage],
    reader: Generation | None,
    seen: Sequence[Collector],
    given: Any,
    evidence: list[Source],
) -> list[str]:
    """`system` are texts of `prompt`, and `reader` its LLM call. `given` is whatever else may have been filled in."""
    until = reader.run.number if reader else math.inf  # what came after the prompt may quote it
    runs = [run for collector in seen for run in collector.runs.values() if run.number < until]
    templates = [run for run in runs if run.template]
    inputs = [run.given for run in runs if run.is_node or not run.parent or isinstance(run.given, Mapping)]
    values = list(_leaves([given, prompt, inputs, [collector.recalled.values() for collector in seen]], {}))
    turns = [value for value in values if isinstance(value, AIMessage)]

    calls = [call for collector in seen for call in collector.generations.values() if call.run.number < until]
    replies = [call.text for call in calls if not all(text in call.prompt for text in system)]
    retrieved = {text for collector in seen for text in collector.retrieved_texts()}
    retrieved |= {source.text for source in evidence}
    retrieved |= {str(value.text) for value in values if isinstance(value, ToolMessage)}
    said, whole = {*fillings(values), *replies} - retrieved, "\n".join(system)

    filled = {*filter(says_something, retrieved), *quoted_parts(whole, said), *_pasted(turns, prompt, whole)}
    filled |= set(fillings([run.given for run in templates]))  # of a variable, even a single word
    # A template's own text is fixed whoever repeats it, as is a claim that has passed a check before.
    known = letters(" ".join([*outputs.texts_in([run.template for run in templates]), *_supported(turns)]))
    filled = {text for text in filled if letters(text[:200]) not in known}
    return [text for text in (without(text, filled) for text in system) if letters(text)]


def _pasted(turns: list[AIMessage], prompt: list[BaseMessage], system: str) -> list[str]:
    """The assistant's words in `system`. Where the prompt has them as turns, it is the assistant who quoted."""
    parts = quoted_parts(system, {str(turn.text) for turn in turns}, cut_short=False)
    own = letters(text_in(message for message in prompt if isinstance(message, AIMessage))) if parts else ""
    return [part for part in parts if letters(part) not in own]


def _supported(turns: list[AIMessage]) -> set[str]:
    verdicts = (turn.response_metadata.get(METADATA_KEY) or {} for turn in turns)
    return {claim["text"] for verdict in verdicts for claim in verdict.get("claims", ()) if claim["supported"]}


def fillings(value: Any) -> Iterator[str]:
    """Every text in a value that a user or a tool may have put there."""
    for leaf in _leaves(value, {}):
        if isinstance(leaf, str) or not (isinstance(leaf, AIMessage) or is_system(leaf)):
            yield outputs.text_of(leaf)


def _leaves(value: Any, seen: dict[int, Any]) -> Iterator[str | BaseMessage]:
    """The strings and messages in a value. `seen` holds each container, so that its id stays its own."""
    if isinstance(value, str | BaseMessage):
        yield value
    elif id(value) not in seen:
        seen[id(value)] = value
        role = value.get("role") if isinstance(value, dict) else value[0] if type(value) is tuple and value else None
        is_turn = isinstance(role, str) and role in ("system", "developer", *ASSISTANT_ROLES)
        for part in (is_turn and as_messages([value])) or (parts_of(value) or {}).values():
            yield from _leaves(part, seen)
