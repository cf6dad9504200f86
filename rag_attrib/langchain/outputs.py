"""Find the answer in a chain's output, and put the checked text in its place."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from langchain_core.agents import AgentAction
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, message_chunk_to_message
from langchain_core.runnables import AddableDict
from pydantic_core import to_jsonable_python

from ..adapters import fields
from ..adapters.structured import ANSWER_FIELDS, Filled, Form
from ..adapters.written import Reply, repeats
from ..core.verdict import METADATA_KEY, Verdict
from ..errors import SetupError
from .replies import checked_message, renamed, with_prose

_HALF_A_PAIR = re.compile("[\ud800-\udbff]$")
_UNPARSED = "_Exception"  # the tool that an AgentExecutor names for a reply that it could not read


def fields_of(value: Any) -> Mapping[str, Any]:
    """Empty for a value that has none. A message counts as one piece of text."""
    return {} if isinstance(value, BaseMessage) else fields.fields_of(value) or {}


def answer_key(output: Any, named: str | None) -> str | None:
    if named or not isinstance(output, Mapping):
        return named if named in fields_of(output) else None
    return next((key for key in ANSWER_FIELDS if isinstance(output.get(key), str | BaseMessage)), None)


def find_answer(output: Any, named: str | None) -> str | BaseMessage | None:
    key = answer_key(output, named)
    answer = fields_of(output)[key] if key else output
    return answer if isinstance(answer, str | BaseMessage) else None


def with_answer(output: Any, named: str | None, answer: Any, emptied: Iterable[str] = ()) -> Any:
    """`output` with another answer, and None in the fields `emptied`."""
    key = answer_key(output, named)
    return fields.with_parts(output, {**dict.fromkeys(emptied), key: answer}) if key else answer


def text_of(answer: str | BaseMessage | None) -> str:
    return str(answer.text) if isinstance(answer, BaseMessage) else answer or ""


def added(output: Any, chunk: Any, named: str | None) -> tuple[Any, str]:
    """A streamed output with one more chunk, and that chunk's answer text."""
    if type(chunk) is dict and isinstance(output, dict) and not _repeats_all(chunk, output, named):
        unread = text_of(find_answer(output, named)) if type(output) is dict else ""
        return AddableDict(output) + AddableDict(chunk), unread + text_of(find_answer(chunk, named))
    if not isinstance(chunk, str | BaseMessage | AddableDict):
        return chunk, ""
    if isinstance(chunk, AddableDict) and "messages" in chunk and chunk.keys() & {"actions", "steps", "output"}:
        # An AgentExecutor streams its working, which is no part of its output.
        chunk = AddableDict({key: value for key, value in chunk.items() if key not in ("messages", "actions", "steps")})
    return chunk if output is None else output + chunk, text_of(find_answer(chunk, named))


def _repeats_all(chunk: dict[str, Any], output: dict[str, Any], named: str | None) -> bool:
    """A parser's dicts each repeat the one before, which may end in half an escape. A generator's are pieces."""
    old, new = (text_of(find_answer(value, named)) for value in (output, chunk))
    return type(output) is dict and output.keys() <= chunk.keys() and new.startswith(_HALF_A_PAIR.sub("", old).rstrip())


def texts_in(value: Any) -> Iterator[str]:
    """Every string in a value, documents aside."""
    if isinstance(value, str | BaseMessage):
        yield text_of(value)
        yield from texts_in([call["args"] for call in getattr(value, "tool_calls", [])])
    elif not isinstance(value, Document):
        for item in (fields.parts_of(value) or {}).values():
            yield from texts_in(item)


def written_fields(output: Any, key: str | None, written: str, given: Any) -> list[str]:
    """The fields beside the answer that hold text which the LLM wrote in its reply, and wasn't `given`."""
    inputs, others = " ".join(texts_in(given)), {k: v for k, v in fields_of(output).items() if k != key}
    return [name for name, value in others.items() if any(repeats(t, written, inputs) for t in texts_in(value))]


def with_checked(value: Any, replies: list[Reply], given: str, check: Callable[[str], str]) -> Any:
    """`value` with `check` made to each text in it that repeats one of `replies`, and not what was `given`."""
    if isinstance(value, str | BaseMessage):
        text = text_of(value)
        written = any(repeats(text, reply, f"{prompt} {given}") for reply, prompt in replies)
        return retold(value, check(text)) if written else value
    if isinstance(value, AgentAction) and value.tool != _UNPARSED:  # a tool call's arguments are not checked
        given = f"{given} {value.tool_input}"
    return fields.map_parts(value, lambda part: with_checked(part, replies, given, check))


def retold(value: Any, text: str) -> Any:
    """A string or a message with another text, and without the extras that may repeat the old one."""
    if isinstance(value, str) or value.text == text:
        return text if isinstance(value, str) and value != text else value
    return value.model_copy(update={"content": text, "additional_kwargs": {}, "response_metadata": {}})


def require_answer(output: Any, named: str | None) -> str | BaseMessage:
    answer = find_answer(output, named)
    if answer is None:
        names = list(fields_of(output))
        what = type(output).__name__ + (f" with the fields {names}" if names else "")
        raise SetupError(
            f"No answer to check was found in the output, a {what}. Name its text field with answer_key=. "
            "If that lies within another field, guard the part of the chain that fills it."
        )
    return answer


def same_kind(answer: str | BaseMessage, shown: AIMessage) -> str | AIMessage:
    return shown if isinstance(answer, BaseMessage) else str(shown.text)


def calls_tools(answer: Any) -> bool:
    return isinstance(answer, AIMessage) and bool(answer.tool_calls or answer.invalid_tool_calls)


def filled(form: Form | None, answer: Any) -> Filled | None:
    """A structured answer is parsed already, or JSON text, or the arguments of a call to a tool that never runs."""
    if not form or not isinstance(answer, AIMessage):
        return form.read(to_jsonable_python(answer, fallback=str)) if form else None
    found = [call["args"] for call in answer.tool_calls if form.is_answer(call["name"])]
    with suppress(ValueError):
        found = found if answer.tool_calls else [json.loads(answer.text)]
    return form.read(found[0] if len(found) == 1 else found) if found else None


def with_form(form: Form, output: Any, verdict: Verdict) -> Any:
    """A parsed structured answer as it may be shown."""
    key = verdict.passed and form.read(to_jsonable_python(output, fallback=str)).key
    return (
        fields.with_parts(output, {key: verdict.text} if key else {}) if verdict.passed else form.refusal(verdict.text)
    )


def checked(form: Form | None, answer: Any, verdict: Verdict, message_id: str) -> AIMessage:
    """The message to show for an answer. A structured one that passed keeps its form."""
    message: Any = answer if isinstance(answer, BaseMessage) else AIMessage("")
    found = verdict.passed and filled(form, message)
    if not (form and found):
        return checked_message(message, verdict, verdict.text)
    cited = {found.key: verdict.text} if found.key else {}
    if not message.tool_calls:
        text = json.dumps({**json.loads(message.text), **cited}, ensure_ascii=False) if cited else str(message.text)
        return checked_message(message, verdict, text)
    whole = with_prose(renamed(message_chunk_to_message(message), message_id), "")  # type: ignore[arg-type]
    calls = [{**c, "args": {**c["args"], **cited}} if form.is_answer(c["name"]) else c for c in whole.tool_calls]
    metadata = {**whole.response_metadata, METADATA_KEY: verdict.to_dict()}
    return whole.model_copy(update={"tool_calls": calls, "response_metadata": metadata})
