"""The text that the developer wrote into a workflow's code, and that therefore no model or user did."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

from llama_index.core.llms import ChatMessage

from ...adapters.fixed import says_something, without
from ...adapters.written import letters
from ..evidence.prompts import fixed_lines, system_text


def constants_in(workflow: Any, steps: Iterable[Any]) -> list[str]:
    """The strings in the steps' code and in the globals that they name, and the workflow's `system_prompt`."""
    functions = [function for function in map(inspect.unwrap, steps) if inspect.isfunction(function)]
    found = [value for function in functions for value in _values(function.__code__, function.__globals__)]
    found.append(getattr(workflow, "system_prompt", None))
    return list(dict.fromkeys(value for value in found if isinstance(value, str)))


def _values(code: CodeType, names: Mapping[str, Any]) -> Iterator[Any]:
    for value in (*code.co_consts, *map(names.get, code.co_names)):
        yield from _values(value, names) if isinstance(value, CodeType) else [value]


def in_system_prompt(constants: Iterable[str], prompt: Iterable[ChatMessage]) -> str:
    """The fixed text of a system prompt that a step has put together."""
    system = letters(" ".join(system_text(prompt)))
    lines = (line for constant in constants for line in fixed_lines(constant)) if system else ()
    return "\n".join(line for line in lines if says_something(line) and letters(line) in system)


def made_of(text: str, known: Iterable[str]) -> bool:
    """Whether `text` has no words but those of `known` strings, each whole. Figures may stand between them."""
    flat = letters(text)
    rest = without(text, [piece for piece in known if (own := letters(piece)) and own in flat])
    return rest != text and not any(character.isalpha() for character in rest)
