"""Text that a source shows but takes back. The verifier reads past the markup, so that is said in words."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .segments import Segment, Span
from .verbatim import CODE_SPAN

_TAG = r"(?:del|s|strike)(?:\s[^<>]{0,200})?>"
_STRUCK = re.compile(
    rf"{CODE_SPAN}|(?:(?<!~)~~(?![\s~])|<{_TAG})"
    rf"(?P<text>(?:(?!~~|</?{_TAG}|\n\s*\n).)++)(?:(?<!\s)~~(?!~)|</{_TAG})",
    re.S | re.I,
)
_PARAGRAPH = re.compile(r"(?m)(?:^[ \t]*+\S.*\n?)+")
_SETTING = re.compile(r"(?m)^[ \t]*+(?P<off>[#;]|//)?[ \t]*+(?:export )?(?P<key>\"?[\w.-]++\"?) *+[=:] *+\S.*")


class Annulled:
    """What is struck through, and a setting that is commented out beside a live one of its name.

    A setting that only stands in a comment is left alone, since sample files give their defaults that way.
    """

    def __init__(self, text: str) -> None:
        self._spans = [*(found.span() for found in _STRUCK.finditer(text) if found["text"]), *_overridden(text)]

    def worded(self, line: str, segment: Segment) -> str:
        """`line` is the wording of `segment`, which may begin or end within such text."""
        opened, closed = (any(start < at < end for start, end in self._spans) for at in segment[:2])
        if not line or (segment.kind == "code" and not opened):
            return line
        before, after = "~~" * opened, "~~" * closed
        return _STRUCK.sub(_in_words, before + line + after).removeprefix(before).removesuffix(after)


def _in_words(found: re.Match[str]) -> str:
    return f"(no longer valid: {found['text']})" if found["text"] else found[0]


def _overridden(text: str) -> Iterator[Span]:
    """Each reaches over the line breaks around it."""
    for paragraph in _PARAGRAPH.finditer(text):
        settings = list(_SETTING.finditer(text, *paragraph.span()))
        live = {setting["key"] for setting in settings if not setting["off"]}
        yield from ((found.start() - 1, found.end() + 1) for found in settings if found["off"] and found["key"] in live)
