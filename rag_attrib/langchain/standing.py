"""The fixed text of a system prompt: what is left once all that we have seen come from elsewhere is cut."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from ..adapters.fields import parts_of
from ..adapters.fixed import says_something, without
from ..adapters.written import letters
from . import outputs
from .collector import Collector, Generation, Run
from .messages import is_summary, is_system, is_users


def standing(prompt: list[BaseMessage], reader: Generation | None, seen: Sequence[Collector], given: Any) -> list[str]:
    """`reader` is the LLM call with this prompt. `given` is whatever else may have been filled in."""
    system = [str(message.text) for message in prompt if is_system(message)]
    if not system:
        return []
    # What came after the prompt may quote it, as may an earlier reply to the same prompt.
    until = reader.run.number if reader else math.inf
    runs = [run for collector in seen for run in collector.runs.values() if run.number < until]
    values = [given, prompt, [r.given for r in runs if r.is_node or not r.parent or isinstance(r.given, Mapping)]]
    for collector in seen:
        replies = [
            g.text for g in collector.generations.values() if g.run.number < until and g.messages[:1] != prompt[:1]
        ]
        found = [
            d.page_content for r in (*collector.retrievals.values(), *collector.searches.values()) for d in r.documents
        ]
        values += [replies, found, collector.recalled.values()]
    filled = {*filter(says_something, set(fillings(values))), *_variables(runs)}
    return [text for text in (without(text, filled) for text in system) if letters(text)]


def _variables(runs: list[Run]) -> Iterator[str]:
    """Even a single word was filled in, if it is a template's variable and no template has it."""
    prompts = [run for run in runs if run.template]
    fixed = letters(" ".join(outputs.texts_in([run.template for run in prompts])))
    return (text for run in prompts for text in fillings(run.given) if letters(text[:200]) not in fixed)


def fillings(value: Any, seen: dict[int, Any] | None = None) -> Iterator[str]:
    """Every text in a value that a user or a tool may have put there. The assistant may have quoted the prompt."""
    seen = {} if seen is None else seen
    if id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, str):
        yield value
    elif isinstance(value, BaseMessage):
        yield from [str(value.text)] if is_users(value) or is_summary(value) or value.type == "tool" else []
    elif not _is_others_turn(value):
        for item in (parts_of(value) or {}).values():
            yield from fillings(item, seen)


def _is_others_turn(value: Any) -> bool:
    role = value.get("role") if isinstance(value, dict) else value[0] if type(value) is tuple and value else None
    return isinstance(role, str) and role in ("system", "developer", "ai", "assistant")
