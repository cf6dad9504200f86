"""Read questions and evidence out of LangChain messages, and write checked answers into them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.messages.content import create_citation
from langchain_core.prompt_values import PromptValue

from ..cite.markers import strip_markers
from ..core.sources import Source, as_source
from ..core.verdict import METADATA_KEY, Verdict

EVIDENCE_KEY = "rag_attrib_evidence"
_QUESTION_KEYS = ("question", "input", "query", "user_input", "message", "messages")
_REASONING = ("reasoning", "reasoning_content", "thinking", "redacted_thinking")
# Everything else may repeat the draft: log-probs do, and some providers put the whole reply there.
_SAFE_METADATA = (
    "model",
    "model_name",
    "model_provider",
    "finish_reason",
    "stop_reason",
    "done_reason",
    "token_usage",
    "usage",
    "system_fingerprint",
    "service_tier",
)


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


def user_turns(value: Any) -> list[str]:
    """What the user has said, oldest first, in a chain's input."""
    if not isinstance(value, Mapping):
        return [str(m.text) for m in as_messages(value) if isinstance(m, HumanMessage) or _has_role(m, "user")]
    texts = [key for key, item in value.items() if isinstance(item, str)]
    asked = next((key for key in _QUESTION_KEYS if key in value), texts[0] if len(texts) == 1 else None)
    history = [turn for key, item in value.items() if "history" in str(key) for turn in _history_turns(item)]
    return history + (user_turns(value[asked]) if asked else [])


def _history_turns(history: Any) -> list[str]:
    if not isinstance(history, list):
        return []
    pairs = [item[0] for item in history if isinstance(item, tuple) and isinstance(item[0], str)]
    return user_turns(history) if as_messages(history) else pairs


def _has_role(message: BaseMessage, role: str) -> bool:
    return isinstance(message, ChatMessage) and message.role == role


def without_markers(value: Any) -> Any:
    """An input with our markers and annotations taken out of the assistant's earlier turns."""
    if isinstance(value, AIMessage):
        if METADATA_KEY in value.response_metadata and not value.tool_calls:
            return value.model_copy(update={"content": strip_markers(value.text)})
        return value.model_copy(update={"content": _stripped(value.content)})
    if isinstance(value, PromptValue) and hasattr(value, "messages"):
        return value.model_copy(update={"messages": without_markers(value.to_messages())})
    if type(value) is list:
        return [without_markers(item) for item in value]
    if type(value) is tuple and len(value) == 2 and value[0] in ("ai", "assistant"):
        return value[0], _stripped(value[1])
    if isinstance(value, dict):
        if value.get("role") in ("ai", "assistant") and "content" in value:
            return {**value, "content": _stripped(value["content"])}
        return {key: _history(item) if "history" in str(key) else without_markers(item) for key, item in value.items()}
    return value


def _history(history: Any) -> Any:
    """History also comes as one string, or as (question, answer) pairs."""
    if type(history) is list and not as_messages(history):
        return [(item[0], _stripped(item[1])) if type(item) is tuple and len(item) == 2 else item for item in history]
    return without_markers(_stripped(history))


def _stripped(content: Any) -> Any:
    return strip_markers(content) if isinstance(content, str) else content


def has_reasoning(message: Any) -> bool:
    """Whether a provider sent reasoning apart from the text. Some send an empty field with every chunk."""
    if not isinstance(message, BaseMessage):
        return False
    kinds = [block.get("type") for block in message.content if isinstance(block, dict)]
    return any(name in kinds or message.additional_kwargs.get(name) for name in _REASONING)


def documents_in(value: Any) -> Iterator[Document]:
    """The documents at the top of a chain's input or output."""
    for item in value.values() if isinstance(value, Mapping) else [value]:
        if isinstance(item, list):
            yield from (document for document in item if isinstance(document, Document))


def tool_evidence(messages: Sequence[BaseMessage], tools: Collection[str] | None = None) -> list[Source]:
    """The results of tools, as their documents where those are known."""
    names = {call["id"]: call["name"] for m in messages if isinstance(m, AIMessage) for call in m.tool_calls}
    sources: list[Source] = []
    for message in messages:
        if not isinstance(message, ToolMessage) or message.status == "error":
            continue
        name = message.name or names.get(message.tool_call_id)
        if tools is not None and name not in tools:
            continue
        artifacts = message.artifact if isinstance(message.artifact, list) else []
        # A checkpoint turns documents into plain dicts.
        documents: list[Any] = [
            a for a in artifacts if isinstance(a, Document) or (isinstance(a, dict) and "page_content" in a)
        ]
        if EVIDENCE_KEY in message.response_metadata:
            documents = message.response_metadata[EVIDENCE_KEY]
        elif not documents:
            documents = [Source(str(message.text), id=message.tool_call_id, metadata={"source": name})]
        sources += map(as_source, documents)
    return sources


def checked_message(draft: BaseMessage, verdict: Verdict, message_id: str, annotate: bool) -> AIMessage:
    """A new message with the verdict's text. Of the draft it keeps the name, the usage and the model's details."""
    references = {reference.source: reference for reference in verdict.references}
    annotations = [
        create_citation(
            url=references[citation.source].url,
            title=references[citation.source].title,
            start_index=claim.shown[0],
            end_index=claim.shown[1],
            cited_text=citation.quote,
            marker=references[citation.source].number,
            page=references[citation.source].page,
            source=citation.source,
            source_start=citation.start,
            source_end=citation.end,
        )
        for claim in verdict.claims
        for citation in claim.citations
        if annotate and claim.shown and citation.source in references
    ]
    metadata = {key: draft.response_metadata[key] for key in _SAFE_METADATA if key in draft.response_metadata}
    metadata[METADATA_KEY] = verdict.to_dict()
    if annotations:
        metadata["output_version"] = "v1"  # or a provider's translator drops the annotations
    return AIMessage(
        content=[{"type": "text", "text": verdict.text, "annotations": annotations}] if annotations else verdict.text,
        id=message_id,
        name=draft.name,
        response_metadata=metadata,
        usage_metadata=getattr(draft, "usage_metadata", None),
    )


def with_prose(message: AIMessage, text: str) -> AIMessage:
    """A tool-calling message with other prose. Its other blocks stay, since providers want them back."""
    blocks = [] if isinstance(message.content, str) else message.content
    rest = [block for block in blocks if isinstance(block, dict) and block.get("type") != "text"]
    content: Any = [*rest[:-1], {"type": "text", "text": text}, rest[-1]] if rest and text else rest or text
    metadata = {key: value for key, value in message.response_metadata.items() if key not in ("logprobs", "message")}
    return message.model_copy(update={"content": content, "response_metadata": metadata})
