"""Take what a guard added out of the assistant's earlier turns, in the plain forms that apps keep a chat in."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ..guard.guard import Guard
from .fields import map_parts

ASSISTANT_ROLES = ("ai", "assistant")
_SPEAKER = re.compile(r"^(Human|User|AI|Assistant|System|Tool): ", re.M)


def unmarked(content: Any, guard: Guard) -> Any:
    """Without a verdict to go by. Our markers always count from one, so other brackets alone are the reply's own."""
    signs = filter(None, ("[1]", guard.notation.mark, guard.notation.trim_notice))
    return guard.unmarked(content) if isinstance(content, str) and any(s.strip() in content for s in signs) else content


def unmarked_turns(value: Any, guard: Guard, within: Callable[[Any], Any], is_chat: Callable[[Any], bool]) -> Any:
    """A turn as a pair or a dict, or a list or dict that may hold some. `within` does the same for each part."""
    if type(value) is tuple and len(value) == 2 and isinstance(value[0], str) and value[0] in ASSISTANT_ROLES:
        return value[0], unmarked(value[1], guard)
    if not isinstance(value, dict):
        return map_parts(value, within) if type(value) is list else value
    if isinstance(value.get("role"), str) and value["role"] in ASSISTANT_ROLES and "content" in value:
        return {**value, "content": unmarked(value["content"], guard)}
    fields = {
        key: _history(item, guard) if "history" in str(key) and _is_plain(item, is_chat) else within(item)
        for key, item in value.items()
    }
    return value if all(fields[key] is item for key, item in value.items()) else fields


def _is_plain(history: Any, is_chat: Callable[[Any], bool]) -> bool:
    return isinstance(history, str) or (type(history) is list and not is_chat(history))


def _history(history: str | list[Any], guard: Guard) -> Any:
    """One string with a speaker before each turn, or (question, answer) pairs."""
    if isinstance(history, list):
        return [(p[0], unmarked(p[1], guard)) if type(p) is tuple and len(p) == 2 else p for p in history]
    head, *parts = _SPEAKER.split(history)
    turns = zip(parts[::2], parts[1::2], strict=True)
    bare = [f"{who}: {unmarked(text, guard) if who.lower() in ASSISTANT_ROLES else text}" for who, text in turns]
    return head + "".join(bare) if parts else history
