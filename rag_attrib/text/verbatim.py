"""The parts of a text to which nothing may be added, and from which nothing may be taken: code, maths and links."""

from __future__ import annotations

import re

from .markdown import leaves
from .segments import Span, working_copy

DEFINITION = 2  # in a mask, a link's definition: its whole line is closed to other text

CODE_SPAN = r"(?<!`)(?P<ticks>`++)[^\n]{1,500}?(?<!`)(?P=ticks)(?!`)"
LINK_TEXT = r"\[(?P<text>(?:[^\[\]]|\[[^\[\]]{0,500}+\]){0,1000}+)\]"
LINK_TARGET = r"\((?:[^()]|\([^()]{0,500}+\)){0,2000}+\)"
BARE_URL = r"https?://(?:(?![<>`\"])[!-~])*[A-Za-z\d/=]"
_INLINE = re.compile(
    rf"{CODE_SPAN}|<(?P<tag>code|pre|kbd)\b[^<>]*+>(?:(?!<(?P=tag)\b).)*?</(?P=tag)>"
    r"|\$\$(?:(?!\n\n)[^$])++\$\$|\\\((?:(?!\\\()[^\n])*?\\\)|\\\[(?:(?!\\\[|\n\n).)*?\\\]"
    r"|\$(?![\s\d])(?:(?![.!?] )[^$\n])++(?<! )\$",
    re.S,
)
_UNBROKEN = re.compile(
    rf"{CODE_SPAN}|(?:!(?=\[\D))?{LINK_TEXT}(?:{LINK_TARGET})?|!\[(?=[^\[\]]*+\]\()|{BARE_URL}"
    r"|<a\s[^<>]*+>(?:(?!<a\s).){0,1000}?</a>|</?[A-Za-z][^<>]{0,1000}+>",
    re.S,
)
_FENCE_LINE = re.compile(r"[ \t>]*(?:```|~~~)")


def verbatim_mask(text: str, unclosed: bool = True) -> bytearray:
    """Not 0 for each character of code, maths or a link's definition. `unclosed` takes in code that no fence ends."""
    work, mask, done = working_copy(text), bytearray(len(text)), 0
    roles = ("fence", "definition", *(("open fence", "indented") if unclosed else ()))
    for role, lines in [*(leaf for leaf in leaves(work) if leaf.role in roles), ("", [(len(work), len(work))])]:
        start, end = lines[0][0], lines[-1][1]
        for found in _INLINE.finditer(work, done, start):
            mask[found.start() : found.end()] = b"\1" * len(found[0])
        mask[start:end], done = bytes([DEFINITION if role == "definition" else 1]) * (end - start), end
    return mask


def unbroken_mask(text: str) -> bytearray:
    """1 for each offset, up to the text's length, that falls inside a link, an image, a tag or inline code."""
    mask = bytearray(len(text) + 1)
    for found in _UNBROKEN.finditer(text):
        mask[found.start() + 1 : found.end()] = b"\1" * (len(found[0]) - 1)
    return mask


def inside_fence(block: str) -> Span:
    """The span of a code block's own lines, as a source has them. It is the whole block if that has no others."""
    lines = [line for line in re.finditer(r"[^\n]+", working_copy(block)) if line[0].strip()]
    if not lines or not _FENCE_LINE.match(lines[0][0]):
        return 0, len(block)
    own = lines[1:] if lines[-1][0].strip(" \t>`~") else lines[1:-1]
    return (own[0].start(), own[-1].end()) if own else (0, len(block))


def is_fence(line: str) -> bool:
    return bool(_FENCE_LINE.match(line))
