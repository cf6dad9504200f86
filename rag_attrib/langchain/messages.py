"""Read what the user said out of a chain's input, and take our markers out of what the assistant said."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set, ValuesView
from functools import partial
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.messages.utils import convert_to_messages
from langchain_core.prompt_values import PromptValue

from ..adapters.history import unmarked, unmarked_turns
from ..adapters.keys import QUESTION_KEYS
from ..core.verdict import METADATA_KEY
from ..guard.guard import Guard
from .outputs import fields_of
from .replies import blocks_of, restored, with_text

_QUESTION_KEYS = ("question", "input", "query", "user_input", *QUESTION_KEYS, "messages")


def as_messages(value: Any) -> list[BaseMessage]:
    """`value` as messages, or nothing if it is something else."""
    if isinstance(value, PromptValue):
        return value.to_messages()
    if isinstance(value, str | BaseMessage):
        value = [value]
    try:
        return convert_to_messages(value) if isinstance(value, list | tuple) else []
    except (ValueError, NotImplementedError, KeyError, TypeError):
        return []


def chat_in(state: Any) -> list[BaseMessage]:
    messages = fields_of(state).get("messages")
    return as_messages(messages) if isinstance(messages, list | tuple) else []


def text_in(messages: Iterable[BaseMessage]) -> str:
    return " ".join(str(message.text) for message in messages)


def is_summary(message: BaseMessage) -> bool:
    """`SummarizationMiddleware` puts a model's text in the user's role."""
    return message.additional_kwargs.get("lc_source") == "summarization"


def is_users(message: BaseMessage) -> bool:
    return (isinstance(message, HumanMessage) or getattr(message, "role", None) == "user") and not is_summary(message)


def is_system(message: BaseMessage) -> bool:
    return isinstance(message, SystemMessage) or getattr(message, "role", None) in ("system", "developer")


def user_turns(value: Any) -> list[str]:
    """What the user has said, oldest first, in a chain's input or a graph's state."""
    if not (fields := fields_of(value)) or isinstance(value, PromptValue):
        return [str(message.text) for message in as_messages(value) if is_users(message)]
    texts = [key for key, item in fields.items() if isinstance(item, str)]
    asked = next((key for key in _QUESTION_KEYS if key in fields), texts[0] if len(texts) == 1 else None)
    history = [turn for key, item in fields.items() if "history" in str(key) for turn in _history_turns(item)]
    return history + (user_turns(fields[asked]) if asked else [])


def _history_turns(history: Any) -> list[str]:
    if not isinstance(history, list):
        return []
    pairs = [item[0] for item in history if isinstance(item, tuple) and item and isinstance(item[0], str)]
    return user_turns(history) if as_messages(history) else pairs


def for_the_model(value: Any, guard: Guard) -> Any:
    """An input whose assistant turns are as the LLM wrote them. All else in it is the very same object."""
    if isinstance(value, AIMessage):
        return _unmarked(restored(value), guard)
    if isinstance(value, PromptValue) and hasattr(value, "messages"):
        return value.model_copy(update={"messages": for_the_model(value.to_messages(), guard)})
    return unmarked_turns(value, guard, partial(for_the_model, guard=guard), is_chat=lambda v: bool(as_messages(v)))


def _unmarked(message: AIMessage, guard: Guard) -> AIMessage:
    text, verdict = str(message.text), message.response_metadata.get(METADATA_KEY)
    bare = guard.unmarked(text, verdict) if isinstance(verdict, Mapping) else unmarked(text, guard)
    # Our annotations are in `content` where an app has stored `content_blocks`.
    notes = [note for block in blocks_of(message) for note in block.get("annotations") or []]
    if verdict and any("marker" in note.get("extras", ()) for note in notes):
        return message.model_copy(update={"content": [{"type": "text", "text": bare}]})
    return message if bare == text else with_text(message, bare)


def entries(value: Any) -> list[Any]:
    """What a key holds: one item or several, each perhaps with a search's score."""
    several = isinstance(value, Sequence | Set | ValuesView) and not isinstance(value, str | bytes)
    return [item[0] if isinstance(item, tuple) and item else item for item in value] if several else [value]


def system_in(state: Any) -> list[str]:
    """The texts of the system messages that a graph's state holds, under any key."""
    held = (item for value in fields_of(state).values() for item in entries(value))
    return [str(item.text) for item in held if isinstance(item, BaseMessage) and is_system(item)]


def documents_in(value: Any) -> list[Document]:
    """The documents at the top of a chain's input or output, or of a graph's state."""
    held = (item for part in (fields_of(value) or {"": value}).values() for item in entries(part))
    return [item for item in held if isinstance(item, Document)]
