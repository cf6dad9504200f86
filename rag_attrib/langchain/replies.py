"""Write checked text into a model's message, in a way that its provider takes back on the next turn."""

from __future__ import annotations

import json
from itertools import accumulate, pairwise
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk

from ..adapters.recent import Recent
from ..adapters.written import moves
from ..core.verdict import METADATA_KEY, Verdict

M = TypeVar("M", bound=BaseMessage)

_REASONING = ("reasoning", "reasoning_content", "thinking", "redacted_thinking")
_SIGNATURES = ("signature", "thought_signature", "data")
_OPAQUE = ("type", "id", "index", "status", "encrypted_content")
_OLD_TIES = ("reasoning", "__openai_function_call_ids__")
_COPIES = ("logprobs", "message")  # of the whole reply, inline reasoning included
# Everything else may repeat a draft, or, as a response's id does, let the provider go on from it.
_SAFE_METADATA: tuple[str, ...] = ("model", "model_name", "model_provider", "system_fingerprint", "service_tier")
_SAFE_METADATA += ("finish_reason", "stop_reason", "done_reason", "token_usage", "usage")

_withheld: Recent[tuple[Any, ...], AIMessage] = Recent(1000)


def blocks_of(message: BaseMessage) -> list[dict[str, Any]]:
    return [] if isinstance(message.content, str) else [block for block in message.content if isinstance(block, dict)]


def has_reasoning(message: Any) -> bool:
    """Whether a provider sent reasoning apart from the text. Some send an empty field with every chunk."""
    if not isinstance(message, BaseMessage):
        return False
    kinds = [block.get("type") for block in blocks_of(message)]
    return any(name in kinds or message.additional_kwargs.get(name) for name in _REASONING)


def in_place_of(draft: BaseMessage, text: str) -> AIMessage:
    """A message with `text`, and nothing of `draft` that its model wrote."""
    metadata = {key: draft.response_metadata[key] for key in _SAFE_METADATA if key in draft.response_metadata}
    usage = getattr(draft, "usage_metadata", None)
    return AIMessage(text, name=draft.name, usage_metadata=usage, response_metadata=metadata)


def checked_message(draft: BaseMessage, verdict: Verdict, text: str) -> AIMessage:
    """`draft` with `text` in its place. Unless it passed at first try, all else that the model wrote is left out."""
    message = in_place_of(draft, text)
    metadata = message.response_metadata
    if verdict.passed and not verdict.repairs:
        metadata = {key: value for key, value in draft.response_metadata.items() if key not in _COPIES}
        message.id, message.content = draft.id, with_text(_sealed(draft), text).content
        message.additional_kwargs = _paired(draft)
    if isinstance(message.content, str):
        metadata.pop("output_version", None)  # it promises a list of blocks
    message.response_metadata = {**metadata, METADATA_KEY: verdict.to_dict()}
    return message


def _sealed(message: M) -> M:
    """Nobody checked the reasoning, so only what a provider wants back stays: an item's id, or a signed block,
    which can't be edited. Standard blocks repeat an item's id for each paragraph of its summary."""
    blocks: list[Any] = []
    content: Any = [] if isinstance(message.content, str) else message.content
    for block in content:
        if not _is_reasoning(block) or _is_signed(block):
            blocks.append(block)
        elif _has_item_id(block) and not any(_is_reasoning(b) and b.get("id") == block["id"] for b in blocks):
            blocks.append(_unreadable(block))
    return message if isinstance(message.content, str) else message.model_copy(update={"content": blocks})


def _is_signed(block: Any) -> bool:
    return any(block.get(key) or block.get("extras", {}).get(key) for key in _SIGNATURES)


def _is_reasoning(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in _REASONING


def _has_item_id(block: Any) -> bool:
    return isinstance(block, dict) and not str(block.get("id") or "lc_").startswith("lc_")


def _unreadable(item: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in item.items() if key in _OPAQUE}
    if "extras" in item:
        kept["extras"] = {key: value for key, value in item["extras"].items() if key in _OPAQUE}
    return {**kept, "summary": []} if "summary" in item else kept


def _paired(message: BaseMessage) -> dict[str, Any]:
    """OpenAI's older format keeps the reasoning item here, and the id of the message that follows it in `id`."""
    item = message.additional_kwargs.get("reasoning")
    return {"reasoning": _unreadable(item)} if isinstance(item, dict) and _has_item_id(item) else {}


def _text_in(block: Any) -> str | None:
    return block if isinstance(block, str) else block.get("text") if block.get("type") == "text" else None


def with_text(message: M, text: str) -> M:
    """Each text block keeps its place, id and signature. Where `text` only adds or drops characters, as markers do, it
    also keeps its part of the text and the provider's own citations. Otherwise all goes into the last."""
    if isinstance(message.content, str) or not message.text:
        return message.model_copy(update={"content": text} if isinstance(message.content, str) else {})
    blocks = list(message.content)
    places = [n for n, block in enumerate(blocks) if _text_in(block)]
    moved = moves(str(message.text), text)
    edges = [0, *accumulate(len(_text_in(blocks[n]) or "") for n in places)]
    for n, (start, end) in zip(places, pairwise(edges), strict=True):
        piece = text[moved[start] : moved[end]] if moved else text * (n == places[-1])
        blocks[n] = piece if isinstance(blocks[n], str) else _rewritten(blocks[n], piece, moved[start : end + 1])
    kept = [block for block in blocks if _text_in(block) != ""]
    return message.model_copy(update={"content": kept if moved and kept == blocks else _detached(kept)})


def _detached(blocks: list[Any]) -> list[Any]:
    """OpenAI ties a response's items to each other by their ids. So where one goes, its reasoning and all ids do."""

    def loose(block: Any) -> Any:
        if isinstance(block, dict) and "item_id" in block.get("extras", ()):
            return {**block, "extras": {key: value for key, value in block["extras"].items() if key != "item_id"}}
        tied = isinstance(block, dict) and block.get("type") in ("text", "function_call")
        return {key: value for key, value in block.items() if key != "id"} if tied else block

    return [loose(block) for block in blocks if not (_is_reasoning(block) and _has_item_id(block))]


def renamed(message: AIMessage, message_id: str) -> AIMessage:
    """In OpenAI's older format, a message's id is an item's too."""
    tied = _OLD_TIES if _paired(message) and message.id != message_id else ()
    rest = {key: value for key, value in message.additional_kwargs.items() if key not in tied}
    return message.model_copy(update={"id": message_id, "additional_kwargs": rest})


def _rewritten(block: Any, text: str, moved: list[int]) -> dict[str, Any]:
    if not moved:
        return {**{k: v for k, v in block.items() if k not in ("annotations", "citations", "logprobs")}, "text": text}

    def shifted(key: str, value: Any) -> Any:
        fits = key in ("start_index", "end_index") and isinstance(value, int) and value < len(moved)
        return moved[value - (key == "end_index" and value > 0)] + (key == "end_index") - moved[0] if fits else value

    notes = [{key: shifted(key, value) for key, value in note.items()} for note in block.get("annotations") or []]
    return {**block, "text": text, **({"annotations": notes} if notes else {})}


def last_chunk(kind: type[AIMessageChunk], shown: AIMessage, text: str, begun: bool) -> AIMessageChunk:
    """The chunk that completes `shown`. After text that went out as plain strings, blocks would be out of order."""
    calls = [
        tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=index)
        for index, call in enumerate(shown.tool_calls)
    ]
    own = {name: getattr(shown, name) for name in ("id", "name", "usage_metadata", "content", "additional_kwargs")}
    metadata = {key: value for key, value in shown.response_metadata.items() if key != "output_version" or not begun}
    own |= {"content": text, "additional_kwargs": {}} if begun else {}
    return kind(**own, response_metadata=metadata, tool_call_chunks=calls, chunk_position="last")


def with_prose(message: AIMessage, text: str) -> AIMessage:
    """A tool-calling message whose prose was cut. Its reasoning may say the same, and so is withheld."""
    hidden = (*_COPIES, "id")
    metadata = {key: value for key, value in message.response_metadata.items() if key not in hidden}
    content = with_text(message, text).content
    content = content if isinstance(content, str) else _detached(content)
    withhold(whole := message.model_copy(update={"content": content, "response_metadata": metadata}))
    blocks = content if isinstance(content, str) else [block for block in content if not _is_reasoning(block)]
    rest = {key: value for key, value in whole.additional_kwargs.items() if key not in _REASONING}
    return whole.model_copy(update={"content": blocks, "additional_kwargs": rest})


def withhold(message: AIMessage) -> None:
    """Providers want a tool call's reasoning back with its result. This process keeps it, for them alone."""
    _withheld[_call_key(message)] = message


def restored(message: AIMessage) -> AIMessage:
    whole = _withheld.get(_call_key(message)) if message.tool_calls else None
    if whole is None or whole.text != message.text:
        return message
    names = ("content", "additional_kwargs", "response_metadata")
    return message.model_copy(update={name: getattr(whole, name) for name in names})


def _call_key(message: AIMessage) -> tuple[Any, ...]:
    return message.id, *(call["id"] for call in message.tool_calls)
