"""Read what the user said out of a chain's input, and take our markers out of what the assistant said."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, SystemMessage
from langchain_core.messages.utils import convert_to_messages
from langchain_core.prompt_values import PromptValue

from ..adapters.fields import map_parts
from ..cite.markers import strip_markers
from ..core.verdict import METADATA_KEY
from .outputs import fields_of
from .replies import blocks_of, restored, with_text

_QUESTION_KEYS = ("question", "input", "query", "user_input", "message", "messages")
ASSISTANT_ROLES = ("ai", "assistant")
_SPEAKER = re.compile(r"^(Human|User|AI|Assistant|System|Tool): ", re.M)  # as LangChain writes a history as text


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
    return (isinstance(message, HumanMessage) or _role(message) == "user") and not is_summary(message)


def is_system(message: BaseMessage) -> bool:
    return isinstance(message, SystemMessage) or _role(message) in ("system", "developer")


def _role(message: BaseMessage) -> str | None:
    return message.role if isinstance(message, ChatMessage) else None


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


def for_the_model(value: Any) -> Any:
    """An input whose assistant turns are as the LLM wrote them. All else in it is the very same object."""
    if isinstance(value, AIMessage):
        return _unmarked(restored(value))
    if isinstance(value, PromptValue) and hasattr(value, "messages"):
        return value.model_copy(update={"messages": for_the_model(value.to_messages())})
    if type(value) is tuple and len(value) == 2 and isinstance(value[0], str) and value[0] in ASSISTANT_ROLES:
        return value[0], _stripped(value[1])
    if type(value) is list:
        return map_parts(value, for_the_model)
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("role"), str) and value["role"] in ASSISTANT_ROLES and "content" in value:
        return {**value, "content": _stripped(value["content"])}
    fields = {key: _history(item) if "history" in str(key) else for_the_model(item) for key, item in value.items()}
    return value if all(fields[key] is item for key, item in value.items()) else fields


def _unmarked(message: AIMessage) -> AIMessage:
    text, verdict = str(message.text), message.response_metadata.get(METADATA_KEY)
    bare = strip_markers(text, verdict) if isinstance(verdict, Mapping) else _stripped(text)
    if verdict and any(map(_has_our_notes, blocks_of(message))):
        return message.model_copy(update={"content": [{"type": "text", "text": bare}]})
    return message if bare == text else with_text(message, bare)


def _has_our_notes(block: Any) -> bool:
    """Older releases put them into `content`, as does an app that stores `content_blocks`."""
    return any("marker" in n.get("extras", ()) for n in block.get("annotations") or [])


def _history(history: Any) -> Any:
    """History also comes as one string, or as (question, answer) pairs."""
    if isinstance(history, str):
        head, *parts = _SPEAKER.split(history)
        turns = zip(parts[::2], parts[1::2], strict=True)
        bare = [f"{who}: {_stripped(text) if who.lower() in ASSISTANT_ROLES else text}" for who, text in turns]
        return head + "".join(bare) if parts else history
    if type(history) is list and not as_messages(history):
        return [(item[0], _stripped(item[1])) if type(item) is tuple and len(item) == 2 else item for item in history]
    return for_the_model(history)


def _stripped(content: Any) -> Any:
    """Without a verdict to go by. Our markers always count from one."""
    return strip_markers(content) if isinstance(content, str) and "[1]" in content else content


def documents_in(value: Any) -> Iterator[Document]:
    """The documents at the top of a chain's input or output, or of a graph's state."""
    for item in (fields_of(value) or {"": value}).values():
        for entry in item if isinstance(item, list | tuple) else [item]:
            document = entry[0] if isinstance(entry, tuple) and entry else entry  # with its score
            if isinstance(document, Document):
                yield document
