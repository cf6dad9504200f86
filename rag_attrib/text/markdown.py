"""Markdown's blocks as markdown-it finds them, with offsets in place of line numbers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock

from .segments import Span

Role = Literal["text", "heading", "header", "row", "fence", "open fence", "indented", "definition"]

UNDERLINE = re.compile(r"([=\-~^\"'`*+#])\1{2,}+")
_SENTENCE_END = re.compile(r"\D[.!?] |[。！？]|[.:]$")
_FRONT_MATTER = re.compile(r"---[ \t]*\n(?=[\w-]+:)(?:[^\n]*\n){1,60}?---[ \t]*$", re.M)
_ROLES: dict[str, Role] = {
    "paragraph_open": "text",
    "heading_open": "heading",
    "code_block": "indented",
    "definition": "definition",
}


class Leaf(NamedTuple):
    """A block with no other inside it. Its lines are whole, with the marks of any list or quote around it."""

    role: Role
    lines: list[Span]


def leaves(work: str, indented_code: bool = True) -> Iterator[Leaf]:
    """The blocks of a `working_copy`, in order. All that they leave out is rules and underlines."""
    starts = [0, *accumulate(len(line) + 1 for line in work.split("\n"))]
    done, previous = 0, ""

    def leaf(role: Role, first: int, last: int) -> Leaf:
        return Leaf(role, [(starts[line], starts[line + 1] - 1) for line in range(first, last)])

    for token in _PARSERS[indented_code].parse(work):
        role = _ROLES.get(token.type)
        if token.map and token.type == "fence":
            own = len(token.content.splitlines())
            role = "fence" if token.map[1] - token.map[0] == own + 2 else "open fence"
        elif token.type == "tr_open":
            role = "header" if previous == "thead_open" else "row"
        if role and token.map:
            if done < token.map[0]:  # such as an item that is only its number, or what is nested too deep to parse
                yield leaf("text", done, token.map[0])
            yield leaf(role, *token.map)
            done = token.map[1]
        previous = token.type
    yield leaf("text", done, len(starts) - 1)


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].rstrip()


def _underlined_title(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """A title of Markdown or reST. Unlike in CommonMark, a paragraph above a rule is none."""
    at = first + bool(UNDERLINE.fullmatch(_line(state, first)))  # past an overline
    if at + 1 >= end or state.sCount[at + 1] < state.blkIndent:
        return False
    title, under = _line(state, at), _line(state, at + 1)
    if not UNDERLINE.fullmatch(under) or not any(map(str.isalnum, title)) or title.startswith(("#", ">", "- ", "* ")):
        return False
    if under[0] in "`~":  # or else it opens a fence
        fits = len(under) >= max(4, len(title)) and not title.endswith(":")
    else:
        fits = len(under) >= len(title) or (under[0] in "=-" and not _SENTENCE_END.search(title))
    fits = fits and (at == first or _line(state, first) == under)
    if fits:
        state.push("heading_open", "h1", 0).map = [at, at + 1]
        state.line = at + 2
    return fits


def _front_matter(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Its lines are read as plain text, so that its last is no title and its comments are no headings."""
    if first or state.level or not (found := _FRONT_MATTER.match(state.src)):
        return False
    state.line = found[0].count("\n") + 1
    return True


def _ends_lazily(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """A quote or a table ends at the first line without its mark. Looking further takes quadratic time."""
    return silent and (state.parentType != "table" or "|" not in _line(state, line))


def _parser(indented_code: bool) -> MarkdownIt:
    # HTML is left in paragraphs, where its text is read like any other.
    parser = MarkdownIt("commonmark", {"html": False, "inline_definitions": True}).enable("table")
    parser.disable(["lheading", "inline", "text_join", *([] if indented_code else ["code"])])
    parser.block.ruler.before("table", "front_matter", _front_matter)
    parser.block.ruler.after("fence", "underlined_title", _underlined_title)
    parser.block.ruler.before("paragraph", "ends_lazily", _ends_lazily, {"alt": ["blockquote"]})
    parser.parse("a")  # the rules are compiled on first use, which must not happen on two threads at once
    return parser


_PARSERS = {indented_code: _parser(indented_code) for indented_code in (True, False)}
