"""Find the answer in a chain's output, and put the checked text in its place."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import AddableDict
from pydantic import BaseModel

from ..adapters.written import repeats
from ..errors import SetupError

ANSWER_KEYS = ("answer", "result", "output", "output_text", "response", "generation", "text")


def fields_of(output: Any) -> Mapping[str, Any] | None:
    if isinstance(output, BaseModel) and not isinstance(output, BaseMessage):
        return dict(output)
    if dataclasses.is_dataclass(output) and not isinstance(output, type):
        return {field.name: getattr(output, field.name) for field in dataclasses.fields(output) if field.init}
    return output if isinstance(output, Mapping) else None


def answer_key(output: Any, named: str | None) -> str | None:
    fields = fields_of(output)
    if fields is None:
        return None
    if named or not isinstance(output, Mapping):
        return named if named in fields else None
    return next((key for key in ANSWER_KEYS if isinstance(fields.get(key), str | BaseMessage)), None)


def find_answer(output: Any, named: str | None) -> str | BaseMessage | None:
    fields, key = fields_of(output), answer_key(output, named)
    answer = fields[key] if fields and key else output
    return answer if isinstance(answer, str | BaseMessage) else None


def text_of(answer: str | BaseMessage | None) -> str:
    return str(answer.text) if isinstance(answer, BaseMessage) else answer or ""


def added(output: Any, chunk: Any, named: str | None) -> tuple[Any, str]:
    """A streamed output with one more chunk, and that chunk's answer text."""
    if not isinstance(chunk, str | BaseMessage | AddableDict):  # a parser's dicts each repeat the ones before
        return chunk, ""
    if isinstance(chunk, AddableDict) and "messages" in chunk and chunk.keys() & {"actions", "steps", "output"}:
        # An AgentExecutor streams its working, which is no part of its output.
        chunk = AddableDict({key: value for key, value in chunk.items() if key not in ("messages", "actions", "steps")})
    return chunk if output is None else output + chunk, text_of(find_answer(chunk, named))


def texts_in(value: Any) -> Iterator[str]:
    """Every string in a value, documents aside."""
    if isinstance(value, str | BaseMessage):
        yield text_of(value)
        yield from texts_in([call["args"] for call in getattr(value, "tool_calls", [])])
    elif not isinstance(value, Document):
        fields = fields_of(value)
        for item in fields.values() if fields else value if isinstance(value, list | tuple) else ():
            yield from texts_in(item)


def written_fields(output: Any, key: str | None, written: str, given: Any) -> list[str]:
    """The fields beside the answer that hold text which the LLM wrote in its reply, and wasn't `given`."""
    inputs, others = " ".join(texts_in(given)), {k: v for k, v in (fields_of(output) or {}).items() if k != key}
    return [name for name, value in others.items() if any(repeats(t, written, inputs) for t in texts_in(value))]


def require_answer(output: Any, named: str | None) -> str | BaseMessage:
    answer = find_answer(output, named)
    if answer is None:
        fields = fields_of(output)
        what = type(output).__name__ + (f" with the fields {list(fields)}" if fields else "")
        raise SetupError(f"No answer to check was found in the output, a {what}. Name its text field with answer_key=.")
    return answer


def with_fields(output: Any, changes: dict[str, Any]) -> Any:
    if isinstance(output, Mapping):
        return type(output)({**output, **changes})  # type: ignore[call-arg]
    return (
        output.model_copy(update=changes) if isinstance(output, BaseModel) else dataclasses.replace(output, **changes)
    )


def same_kind(answer: str | BaseMessage, shown: AIMessage) -> str | AIMessage:
    return shown if isinstance(answer, BaseMessage) else str(shown.text)
