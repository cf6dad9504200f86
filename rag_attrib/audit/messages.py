"""Chat messages, in the forms in which frameworks, providers and tracers save them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..adapters.passages import SEARCH_CALLS, passages
from ..core.sources import Source
from .cells import documents_in, read_sources
from .printed import decoded

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "chatbot"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_TEXTS = ("text", "input_text", "output_text", "refusal")
_CALLS = ("tool_call", "tool_use", "function_call", "server_tool_call", "server_tool_use")
_RESULTS = ("tool_result", "tool_call_response", "function_call_output")
_PASSAGES = ("document", "search_result", "text-plain", "server_tool_result", *SEARCH_CALLS)
_CALL_ID = ("tool_call_id", "tool_use_id", "call_id", "id")


class Call(NamedTuple):
    id: str
    name: str
    arguments: Mapping[str, Any]


class Result(NamedTuple):
    """What a tool returned for the call `id`. Its `documents`, if it has any, stand for its text."""

    id: str
    name: str
    text: str
    documents: list[Source]


class Message(NamedTuple):
    """`role` is "user", "assistant", "system", "tool", or empty where the export lost it."""

    role: str
    text: str
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    sources: tuple[Source, ...] = ()


def read_chat(value: Any) -> list[Message] | None:
    """A list of messages. None for any other value."""
    if isinstance(value, list | tuple) and len(value) == 1 and isinstance(value[0], list):
        value = value[0] if read_message(value[0]) is None else value  # LangChain traces a model's input as a batch
    messages = [read_message(item) for item in value] if isinstance(value, list | tuple) else [None]
    return None if None in messages or not messages else [message for message in messages if message]


def read_message(value: Any) -> Message | None:
    fields = _fields(decoded(value))
    if fields is None:
        return None
    content, role = _first(fields, "content", "parts", "blocks"), _role(fields)
    if fields.get("type") in (*_CALLS, *_RESULTS, *SEARCH_CALLS, "reasoning"):  # the items of OpenAI's Responses
        content, role = [fields], "tool" if fields["type"] in _RESULTS else "assistant"
    elif "content" not in fields and not (role and (content is not None or "tool_calls" in fields)):
        return None
    blocks, extra = _blocks(content), _mapping(fields.get("additional_kwargs"))
    if extra.get("lc_source") == "summarization":  # a model's text, in the user's role
        role = "assistant"
    called = _objects(_first(fields, "tool_calls") or extra.get("tool_calls"))
    calls = [*map(_call, called), *(_call(block) for block in blocks if _kind(block) in _CALLS)]
    outputs = [block for block in blocks if _kind(block) in _RESULTS]
    if role == "tool" and not outputs:
        outputs, blocks = [{**extra, **fields, "content": content}], []
    more_calls, more_results, retrieved = turn_evidence(fields)
    return Message(
        "tool" if outputs and not text_of(blocks) else role,
        text_of(blocks),
        (*calls, *more_calls),
        (*(_result(output) for output in outputs if not _failed(output)), *more_results),
        (*_attached(blocks), *retrieved),
    )


def turn_evidence(fields: Mapping[str, Any]) -> tuple[list[Call], list[Result], list[Source]]:
    """DeepEval keeps a turn's tools and what it retrieved beside its text, as LlamaIndex does a response's nodes."""
    used = _objects(decoded(_first(fields, "tools_called", "toolsCalled")))
    used = [{**tool, "id": f"called {number}"} for number, tool in enumerate(used)]
    retrieved = _first(fields, "retrieval_context", "retrievalContext", "source_nodes")
    return [*map(_call, used)], [*map(_result, used)], list(read_sources(retrieved, "", False))


def read_blocks(value: Any) -> str | None:
    """The text of a message's content, where that is a list of blocks. None for any other value."""
    return text_of(value) if _are_blocks(value) else None


def _are_blocks(value: Any) -> bool:
    """Records that merely have a `text` are not, and would lose their other fields."""
    kinds = [_first(_mapping(item), "type", "block_type") for item in value] if isinstance(value, list) else []
    return all(kinds) and any(kind in _TEXTS + _PASSAGES for kind in kinds)


def text_of(blocks: list[Mapping[str, Any]]) -> str:
    """What a reader is shown: neither reasoning nor calls."""
    texts = (_first(block, "text", "content", "refusal") for block in blocks if _kind(block) in _TEXTS)
    return "".join(text for text in texts if isinstance(text, str))


def _fields(value: Any) -> Mapping[str, Any] | None:
    """Without what `dumpd`, `messages_to_dict`, a generation or a completion's choice wraps a message in."""
    if isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[0], str):
        return {"role": value[0], "content": value[1]} if value[0] in _ROLES else None
    if not isinstance(value, Mapping):
        return None
    if isinstance(value.get("kwargs"), Mapping) and isinstance(value.get("id"), list):
        return {"type": "".join(map(str, value["id"][-1:])), **value["kwargs"]}
    if isinstance(value.get("data"), Mapping):
        return {"type": value.get("type"), **value["data"]}
    if "response" in value and "source_nodes" in value:
        return {**value, "role": "assistant", "content": value["response"]}
    return _fields(value["message"]) if isinstance(value.get("message"), Mapping) else value


def _role(fields: Mapping[str, Any]) -> str:
    name = str(_first(fields, "role", "type")).lower().removesuffix("chunk").removesuffix("message")
    return _ROLES.get(name) or ("tool" if "tool_call_id" in fields else "assistant" if "tool_calls" in fields else "")


def _blocks(content: Any) -> list[Mapping[str, Any]]:
    items = [] if content is None else content if isinstance(content, list | tuple) else [content]
    return [item if isinstance(item, Mapping) else {"type": "text", "text": str(item)} for item in items]


def _kind(block: Mapping[str, Any]) -> str | None:
    """Gemini's parts have no type."""
    kind = _first(block, "type", "block_type") or ("text" if block.get("text") and not block.get("thought") else None)
    return kind if isinstance(kind, str) else None


def _attached(blocks: list[Mapping[str, Any]]) -> Iterator[Source]:
    for block in blocks:
        if _kind(block) in _PASSAGES:
            yield from passages(block)


def _call(fields: Mapping[str, Any]) -> Call:
    fields = {**fields, **_mapping(fields.get("function"))}
    arguments = _first(fields, "args", "arguments", "input", "tool_kwargs", "inputParameters", "input_parameters")
    name = _first(fields, "name", "tool_name")
    return Call(str(_first(fields, *_CALL_ID)), str(name or ""), _mapping(decoded(arguments)))


def _result(fields: Mapping[str, Any]) -> Result:
    output = _first(fields, "content", "response", "output")
    documents = documents_in(fields.get("artifact")) or documents_in(output)
    if _are_blocks(output):
        documents, output = (
            documents or list(_attached(output)),
            "\n\n".join(filter(None, (text_of([b]) for b in output))),
        )
    if not isinstance(output, str):
        output = "" if output in (None, []) else json.dumps(output, ensure_ascii=False, default=str)
    return Result(str(_first(fields, *_CALL_ID)), str(fields.get("name") or ""), output, documents)


def _failed(result: Mapping[str, Any]) -> bool:
    return result.get("status") == "error" or bool(result.get("is_error"))


def _first(fields: Mapping[str, Any], *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _objects(value: Any) -> list[Mapping[str, Any]]:
    return [item for item in value if isinstance(item, Mapping)] if isinstance(value, list) else []
