"""The fixed text that the developer wrote into a synthesizer's prompt."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from llama_index.core.chat_engine import condense_plus_context, context
from llama_index.core.llms import ChatMessage, MessageRole
from llama_index.core.prompts import (
    ChatPromptTemplate,
    PromptTemplate,
    SelectorPromptTemplate,
    chat_prompts,
    default_prompts,
)
from llama_index.core.query_engine import citation_query_engine

from ...adapters.templates import fixed_lines, lines_in
from .._private import llm_of


def standing_text(synthesizer: Any) -> list[str]:
    llm = llm_of(synthesizer)
    templates = [t for name, t in synthesizer.get_prompts().items() if not re.search("refine|chat_content", name)]
    texts = [getattr(llm, "system_prompt", None) or "", *(text for t in templates for text in _instructions(t, llm))]
    return ["\n".join(lines) for lines in map(own_lines, texts) if lines]


def workflow_text(workflow: Any, prompt: Iterable[ChatMessage]) -> str:
    """What a system message has of a workflow's `system_prompt`, and of the constants of the module that defines it."""
    names = dict(getattr(inspect.getmodule(type(workflow).__bases__[-1]), "__dict__", {}))
    texts = [
        getattr(workflow, "system_prompt", None),
        *(value for name, value in names.items() if name.isupper()),
    ]
    found = lines_in([text for text in texts if isinstance(text, str)], " ".join(system_text(prompt)))
    return "\n".join(own_lines("\n".join(found)))


def own_lines(template: str) -> list[str]:
    """A template's text between its variables. LlamaIndex's instructions and examples are no facts, even in a copy."""
    return [line for line in fixed_lines(template) if line not in _library_lines()]


def system_text(messages: Iterable[ChatMessage]) -> list[str]:
    return [m.content or "" for m in messages if m.role in (MessageRole.SYSTEM, MessageRole.DEVELOPER)]


def _instructions(template: Any, llm: Any) -> list[str]:
    """A template without roles is the developer's from end to end."""
    if isinstance(template, SelectorPromptTemplate):
        template = template.select(llm)
    if not isinstance(template, ChatPromptTemplate):
        return [template.get_template(llm)]
    messages = template.message_templates
    # In a chat engine's template the history comes next, and a system message there may be made of the user's words.
    if len(messages) > 1 and messages[-1].content == "{query_str}":
        return system_text(messages[:1])
    return system_text(messages)


@cache
def _library_lines() -> frozenset[str]:
    modules = default_prompts, chat_prompts, context, condense_plus_context, citation_query_engine
    values = [value for module in modules for name, value in vars(module).items() if name.isupper()]
    return frozenset(line for value in values for text in _texts(value) for line in fixed_lines(text))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | PromptTemplate):
        yield value if isinstance(value, str) else value.template
    elif isinstance(value, ChatPromptTemplate):
        yield from system_text(value.message_templates)
