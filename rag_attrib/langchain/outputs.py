"""Find the answer in a chain's output, and put the checked text in its place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import AddableDict

from ..adapters import fields
from ..adapters.written import repeats
from ..errors import SetupError

ANSWER_KEYS = ("answer", "result", "output", "output_text", "response", "generation", "text")


def fields_of(value: Any) -> Mapping[str, Any]:
    """Empty for a value that has none. A message counts as one piece of text."""
    return {} if isinstance(value, BaseMessage) else fields.fields_of(value) or {}


def answer_key(output: Any, named: str | None) -> str | None:
    if named or not isinstance(output, Mapping):
        return named if named in fields_of(output) else None
    return next((key for key in ANSWER_KEYS if isinstance(output.get(key), str | BaseMessage)), None)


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
        for item in (fields.parts_of(value) or {}).values():
            yield from texts_in(item)


def written_fields(output: Any, key: str | None, written: str, given: Any) -> list[str]:
    """The fields beside the answer that hold text which the LLM wrote in its reply, and wasn't `given`."""
    inputs, others = " ".join(texts_in(given)), {k: v for k, v in fields_of(output).items() if k != key}
    return [name for name, value in others.items() if any(repeats(t, written, inputs) for t in texts_in(value))]


def require_answer(output: Any, named: str | None) -> str | BaseMessage:
    answer = find_answer(output, named)
    if answer is None:
        names = list(fields_of(output))
        what = type(output).__name__ + (f" with the fields {names}" if names else "")
        raise SetupError(f"No answer to check was found in the output, a {what}. Name its text field with answer_key=.")
    return answer


def same_kind(answer: str | BaseMessage, shown: AIMessage) -> str | AIMessage:
    return shown if isinstance(answer, BaseMessage) else str(shown.text)
