"""Markdown as HTML that runs nothing and fetches nothing."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

import regex
from markdown_it import MarkdownIt
from markdown_it.token import Token

from .direction import direction

LINK_ATTRIBUTES = {"target": "_blank", "rel": "noopener noreferrer"}
# CommonMark ends no bold text between a stop and a letter, which is where it ends in scripts without spaces.
_BESIDE_BOLD = regex.compile(r"(?<=[^\P{P}*])(?=\*\*[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}])")
_AS_A_LETTER = "\u2063"


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))

    def normalizeLinkText(self, link: str) -> str:
        """An address is shown as it was written, which is how it was checked."""
        return link


def render_blocks(text: str) -> tuple[str, str]:
    """The HTML, and the way that the whole reads. A list, a table or a quotation has one direction throughout."""
    tokens = _PARSER.parse(_BESIDE_BOLD.sub(_AS_A_LETTER, text))
    whole = direction(_prose(tokens))
    starts = [at for at, token in enumerate(tokens) if token.level == 0 and token.nesting == 1]
    for start, end in pairwise([*starts, len(tokens)]):
        if (own := direction(_prose(tokens[start:end]), whole)) != whole:
            tokens[start].attrSet("dir", own)
    return _rendered(tokens).replace(_AS_A_LETTER, ""), whole


def render_inline(text: str) -> str:
    return _rendered(_PARSER.parseInline(text))


def _prose(tokens: Iterable[Token]) -> str:
    return " ".join(child.content for token in tokens for child in token.children or () if child.type == "text")


def _rendered(tokens: list[Token]) -> str:
    for token in tokens:
        token.children = token.children and _harmless(token.children)
    return _PARSER.renderer.render(tokens, _PARSER.options, {})


def _harmless(tokens: list[Token], in_link: bool = False) -> list[Token]:
    """An image becomes a link to it: loading one would send its address, and what an LLM put there, to its host."""
    kept: list[Token] = []
    for token in tokens:
        if token.type == "image":
            words = _harmless(token.children or [Token("text", "", 0, content=str(token.attrs["src"]))], True)
            link = Token("link_open", "a", 1, attrs={"href": token.attrs["src"]}), Token("link_close", "a", -1)
            kept += words if in_link or not token.attrs["src"] else _harmless([link[0], *words, link[1]])
        else:
            kept.append(token)
        if token.type == "link_open":
            token.attrs.update(LINK_ATTRIBUTES)
        if token.tag == "a":
            in_link = token.nesting == 1
    return kept


_PARSER = _Markdown("js-default", {"breaks": True})  # with tables and strikethrough, and without HTML
_PARSER.parse("a")  # the rules are compiled on first use, which must not happen on two threads at once
