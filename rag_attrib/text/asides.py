"""Parts of an answer that are neither scored nor shown: reasoning blocks, and the LLM's own citation markers."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .sentences import is_json

Span = tuple[int, int]

_TAG = r"(?:think|thinking|thought|reasoning|scratchpad)"
_REASONING_TAG = re.compile(rf"<(/?){_TAG}>|\[(/?)THINK\]|◁(/?)think▷", re.I)
_CODE = re.compile(r"```.*?(?:```|\Z)|~~~.*?(?:~~~|\Z)|`[^`\n]+`", re.S)
_NAME = r"(?:sources?|passages?|doc(?:ument)?s?|context|chunks?|ref(?:erence)?s?|citation)"
_NUMBERS = r"[1-9]\d?(?: ?(?:[,;&–-]|and|, and) ?[1-9]\d?){0,9}"
_NAMED = rf"{_NAME}[ :#_]{{0,2}}\d{{1,3}}(?: ?(?:[,;&–-]|and|, and) ?(?:{_NAME}[ :#_]{{0,2}})?\d{{1,3}}){{0,9}}"
_MARKER = re.compile(
    rf" ?(?:(?P<bare>\[{_NUMBERS}\])(?:\(https?://[^\s)]{{1,300}}\))?|\[\[\d\d?\]\]|\[\^\w{{1,12}}\]"
    rf"|[\[(] ?(?:see |from |ref: |source: )?{_NAMED} ?[\])]|【\d[\d:, ]{{0,12}}(?:†[^】\n]{{0,60}})?】)",
    re.I,
)
_EXPECTS_VALUE = re.compile(
    r"(?:[=:+*<>(]|\b(?:is|are|of|be|returns?|range|interval|list|array|vector|shape)) ?$", re.I
)
_REFERENCE_TITLE = re.compile(r"[#* ]*(?:sources?|references?|citations?)[:* ]*$", re.I)
_REFERENCE_LINE = re.compile(r"(?:[-*] )?\[\^?\d\d?\]")


def reasoning_spans(answer: str) -> list[Span]:
    """Reasoning blocks. One may never close, and a chat template may have opened it in the prompt."""
    spans: list[Span] = []
    code = _code_mask(answer)
    opened: int | None = None
    for tag in _REASONING_TAG.finditer(answer):
        if not any(tag.groups()):
            if opened is None and not code[tag.start()]:
                opened = tag.start()
        elif opened is not None or not (spans or code[tag.start()]):
            spans.append((opened or 0, tag.end()))
            opened = None
    return spans if opened is None else [*spans, (opened, len(answer))]


def aside_spans(answer: str) -> list[Span]:
    """Everything to leave out, in order and without overlaps."""
    spans = reasoning_spans(answer)
    rest = blank(answer, spans)
    if is_json(rest):
        return spans
    spans += _reference_list(rest)
    rest = blank(answer, spans, "\0")
    code = _code_mask(rest)
    for marker in _MARKER.finditer(rest):
        if not code[marker.end() - 1] and not (marker["bare"] and _is_content(rest, marker)):
            spans.append(marker.span())
    return sorted(spans)


def _is_content(answer: str, marker: re.Match[str]) -> bool:
    """`[1, 5]` as a value, `items[1] = x` as code, or `[3]` as the whole answer."""
    start, end = marker.span("bare")
    indexes = answer[start - 1 : start].isalpha() and bool(re.match(r" ?[=+*]|\.\w", answer[end : end + 2]))
    alone = len(answer) < 40 and answer.strip(" .\n") == marker["bare"]
    return indexes or alone or bool(_EXPECTS_VALUE.search(answer[max(0, start - 12) : start]))


def _reference_list(answer: str) -> list[Span]:
    """A closing "Sources:" with numbered lines under it. Its numbers would be read as ours."""
    lines = [line for line in re.finditer(r"[^\n]+", answer) if line[0].strip()]
    first = len(lines)
    while first and _REFERENCE_LINE.match(lines[first - 1][0].strip()):
        first -= 1
    titled = 1 < first < len(lines) and _REFERENCE_TITLE.match(lines[first - 1][0].strip()[:40])
    return [(lines[first - 1].start(), len(answer))] if titled else []


def _code_mask(text: str) -> bytearray:
    mask = bytearray(len(text))
    for code in _CODE.finditer(text):
        mask[code.start() : code.end()] = b"\1" * len(code[0])
    return mask


def blank(text: str, spans: Iterable[Span], filler: str = " ") -> str:
    """`text` with the spans overwritten, so that offsets carry over."""
    characters = list(text)
    for start, end in spans:
        characters[start:end] = filler * (end - start)
    return "".join(characters)


def kept_offsets(length: int, spans: Iterable[Span]) -> list[int]:
    """The offsets that remain once the spans are taken out."""
    keep = bytearray(b"\1" * length)
    for start, end in spans:
        keep[start:end] = bytes(end - start)
    return [offset for offset, kept in enumerate(keep) if kept]


def without(text: str, spans: Iterable[Span]) -> str:
    return "".join(text[offset] for offset in kept_offsets(len(text), spans))
