"""The fixed text of a system prompt: what is left once all that we have seen come from elsewhere is cut."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from ..adapters.fields import parts_of
from ..adapters.fixed import fixed_text, quoted_parts, says_something
from ..adapters.history import ASSISTANT_ROLES
from ..adapters.templates import lines_in
from ..adapters.written import letters
from ..core.verdict import METADATA_KEY
from . import outputs
from .messages import as_messages, chat_in, is_system, text_in
from .recorder import Generation, Recorder


def fixed(
    system: list[str], prompt: list[BaseMessage], reader: Generation | None, seen: set[Recorder], given: Any, read: Any
) -> list[str]:
    """`system` are texts of `prompt`, and `reader` its LLM call. `given` and the texts `read` may be in them."""
    until = reader.run.number if reader else math.inf  # what came after the prompt may quote it
    runs = [run for recorder in seen for run in recorder.runs if run.number < until]
    calls = [call for recorder in seen for call in recorder.generations if call.run.number < until]
    templates = [run for run in runs if run.template]
    values = list(leaves([given, prompt, [run.given for run in runs if outputs.fields_of(run.given)]], {}))
    turns = [value for value in values if isinstance(value, AIMessage)]

    said = [*fillings(values), *(call.text for call in calls if not all(text in call.prompt for text in system))]
    retrieved = [*read, *(document.page_content for run in runs for document, _ in run.found or ())]
    retrieved += [str(value.text) for value in values if isinstance(value, ToolMessage)]
    variables = [*fillings([run.given for run in templates]), *_pasted(turns, prompt, "\n".join(system))]
    # A template's own text is fixed whoever repeats it, as is a claim that has passed a check before.
    claims = [c for turn in turns for c in (turn.response_metadata.get(METADATA_KEY) or {}).get("claims", ())]
    own = [*outputs.texts_in([run.template for run in templates]), *(c["text"] for c in claims if c["supported"])]
    if reader and reader.own_texts is not None:
        opening = [str(message.text) for message in takewhile(is_system, chat_in(reader.state))]
        system = [_among(sorted({*reader.own_texts, *own, *opening}), text) for text in system]
    return fixed_text(system, said, retrieved, variables, own)


def _among(known: list[str], text: str) -> str:
    """What `text` has of some texts and templates. The rest may be what a user or a model had stored."""
    whole = [part for part in known if part in text and says_something(part)]
    parts = list(dict.fromkeys([*whole, *lines_in(known, text)]))
    longest = [part for part in parts if not any(part in other and part != other for other in parts)]
    return "\n".join(sorted(longest, key=text.find))


def _pasted(turns: list[AIMessage], prompt: list[BaseMessage], system: str) -> list[str]:
    """The assistant's words in `system`. Where the prompt has them as turns, it is the assistant who quoted."""
    parts = quoted_parts(system, {str(turn.text) for turn in turns}, cut_short=False)
    own = letters(text_in(message for message in prompt if isinstance(message, AIMessage))) if parts else ""
    return [part for part in parts if letters(part) not in own]


def fillings(value: Any) -> Iterator[str]:
    """Every text in a value that a user or a tool may have put there."""
    for leaf in leaves(value, {}):
        if isinstance(leaf, str) or not (isinstance(leaf, AIMessage) or is_system(leaf)):
            yield outputs.text_of(leaf)


def leaves(value: Any, seen: dict[int, Any]) -> Iterator[str | BaseMessage]:
    """The strings and messages in a value. `seen` holds each container, so that its id stays its own."""
    if isinstance(value, str | BaseMessage):
        yield value
    elif id(value) not in seen:
        seen[id(value)] = value
        role = value.get("role") if isinstance(value, dict) else value[0] if type(value) is tuple and value else None
        is_turn = isinstance(role, str) and role in ("system", "developer", *ASSISTANT_ROLES)
        for part in (is_turn and as_messages([value])) or (parts_of(value) or {}).values():
            yield from leaves(part, seen)
