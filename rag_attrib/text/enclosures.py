"""Markup that opens in one sentence and closes in another: emphasis, struck text, HTML elements and formulas."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from markdown_it import MarkdownIt

from .markdown import leaves
from .segments import Span, working_copy
from .verbatim import unbroken_mask

_EMPHASIS = MarkdownIt("zero").enable(["emphasis", "strikethrough"])
_EMPHASIS.parseInline("a")  # the rules are compiled on first use, which must not happen on two threads at once
_MARK = re.compile(r"[*_~]")
_DELIMITER = re.compile(rf"\\.|{_MARK.pattern}")
_MAY_OPEN = re.compile(r"(?:\*|(?<![^\W_])_|~~)(?=[^\s])")
_TAG = re.compile(r"<(/?)([A-Za-z][\w-]*+)(?:\s[^<>]*+)?(?<!/)>")
_VOID = {"area", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
_FORMULA = re.compile(r"(\$\$)[^$]++(\$\$)|(\\\[)(?:(?!\\\[).)*?(\\\])", re.S)


class Enclosure(NamedTuple):
    """`mark` opens it again, with no attributes. `closing` is None where only more text could close it."""

    opening: Span
    closing: Span | None
    mark: str


def enclosures(text: str, verbatim: bytearray) -> list[Enclosure]:
    """In the order in which they open. `verbatim` is the text's `verbatim_mask`."""
    work = working_copy(text)
    return sorted(
        [*_emphases(work, verbatim), *_elements(work, verbatim), *_formulas(work, verbatim)], key=lambda e: e.opening
    )


def _emphases(work: str, verbatim: bytearray) -> Iterator[Enclosure]:
    """With only these rules and nothing escaped, the tokens add up to the text, which gives their offsets."""
    unbroken = unbroken_mask(work)

    def literal(found: re.Match[str]) -> str:
        return (
            "." * len(found[0])
            if found[0][0] == "\\" or verbatim[found.start()] or unbroken[found.start()]
            else found[0]
        )

    inert, last = _DELIMITER.sub(literal, work), len(work.rstrip())
    for role, lines in leaves(work) if _MARK.search(inert) else ():
        if role != "text" or not lines:
            continue
        (at, _), (_, end) = lines[0], lines[-1]
        if not _MARK.search(inert, at, end):
            continue
        opened: list[Span] = []
        for token in _EMPHASIS.parseInline(inert[at:end])[0].children or ():
            span = at, at + len(token.markup if token.nesting else token.content)
            if token.nesting > 0:
                opened.append(span)
            elif token.nesting < 0:
                yield Enclosure(opened.pop(), span, token.markup)
            elif end >= last:
                yield from (Enclosure(m.span(), None, m[0]) for m in _MAY_OPEN.finditer(inert, at, span[1] + 1))
            at = span[1]


def _elements(work: str, verbatim: bytearray) -> Iterator[Enclosure]:
    opened: dict[str, list[Span]] = {}
    for tag in _TAG.finditer(work):
        name = tag[2].lower()
        if verbatim[tag.start()] or name in _VOID:
            continue
        if not tag[1]:
            opened.setdefault(name, []).append(tag.span())
        elif opened.get(name):
            yield Enclosure(opened[name].pop(), tag.span(), f"<{name}>")
    yield from (Enclosure(span, None, f"<{name}>") for name, spans in opened.items() for span in spans)


def _formulas(work: str, verbatim: bytearray) -> Iterator[Enclosure]:
    for found in _FORMULA.finditer(work):
        first = 1 if found[1] else 3
        if all(verbatim[found.start() : found.end()]):
            yield Enclosure(found.span(first), found.span(first + 1), found[first])
