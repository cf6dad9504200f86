"""Keep users' text from acting as part of a prompt's structure."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

from .segments import without_surrogates

# The shapes that chat control tokens take, for servers whose vocabulary we can't see.
_CONTROL = (
    r"<[|｜][^<>\s]{1,40}>|<[^<>\s]{1,40}[|｜]>|</?(?:s|bos|eos|pad|unk|think|tool_call|tool_response)>"
    r"|<(?:start|end)_of_\w{1,20}>|<</?SYS>>|\[/?(?:INST|SYSTEM_PROMPT|TOOL_\w{1,12}|AVAILABLE_TOOLS)\]"
)


class Defuser:
    """Breaks up control tokens by changing one character of each, so that offsets carry over."""

    def __init__(self, tokens: Iterable[str] = ()) -> None:
        own = sorted((token for token in tokens if len(token.strip()) > 1), key=len, reverse=True)
        self._pattern = re.compile("|".join([_CONTROL, *map(re.escape, own)]))

    def __call__(self, text: str) -> str:
        text, changed = without_surrogates(text), 1
        while changed:  # one token may hide inside another
            text, changed = self._pattern.subn(lambda token: ("‹" if token[0][0] != "‹" else "«") + token[0][1:], text)
        return text


defuse = Defuser()


def quoted(text: str) -> str:
    """One line in quotes, which nothing inside can close."""
    return json.dumps(defuse(text), ensure_ascii=False).translate({0x85: " ", 0x2028: " ", 0x2029: " "})
