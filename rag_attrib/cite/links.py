"""Links that open a web page at a quote, through a text fragment."""

from __future__ import annotations

import re
from urllib.parse import quote

from ..core.sources import Source
from ..text.segments import Kind
from ..text.source_text import plain
from ..text.tables import cells
from ..text.verbatim import CODE_SPAN, LINK_TARGET, LINK_TEXT

_WHOLE, _EDGE = 100, 40  # the longest quote that is given whole, and the least that is given of each end of another
_NOT_TEXT = re.compile(
    rf"!{LINK_TEXT}{LINK_TARGET}|<(?:img|input)\b[^<>]*>|\{{#[\w-]+\}}|^(?:\[[ xX]\]|\d{{1,3}}[.)])(?= )", re.I
)
_BLOCK_EDGE = re.compile(r"</?(?:br|t[dhr]|li|p|div|h\d)\b[^<>]*>", re.I)
_CODE_OR_ESCAPE = re.compile(rf"{CODE_SPAN}|\\(?=[!-/:-@\[-`{{-~])|~~")
_BETWEEN_WORDS = re.compile(r" |(?<=[，、；：])")


def is_web_link(url: str | None) -> bool:
    return (url or "").lower().startswith(("http://", "https://"))


def link_to(source: Source, sentence: str, kind: Kind) -> str | None:
    """The source's link. A web page's opens at `sentence`, or at its top if the browser doesn't find that."""
    link = source.link
    if not (link and is_web_link(link)) or source.is_pdf or ":~:" in link or kind == "json":
        return link
    blocks = [text for part in _blocks(sentence, kind) if (text := part.strip() if kind == "code" else _rendered(part))]
    if not blocks:
        return link
    terms = blocks if len(blocks) == 1 and len(blocks[0]) <= _WHOLE else _ends(blocks)
    encoded = (quote(term, safe="", errors="replace").replace("-", "%2D") for term in terms)
    return f"{link}{'' if '#' in link else '#'}:~:text={','.join(encoded)}"


def _blocks(sentence: str, kind: Kind) -> list[str]:
    """A fragment's term can't reach from one cell or paragraph into the next."""
    if kind == "code":
        return [sentence]
    parts = cells(sentence, "|") if kind in ("row", "header") else [sentence]
    return [block for part in parts for block in _BLOCK_EDGE.split(part)]


def _rendered(markdown: str) -> str:
    text = plain(_NOT_TEXT.sub("", markdown)).strip("*_")  # emphasis may span several sentences
    return " ".join(_CODE_OR_ESCAPE.sub(lambda found: found[0].strip("`") if found["ticks"] else "", text).split())


def _ends(blocks: list[str]) -> list[str]:
    """The first words and the last. A browser matches only whole words."""
    first, last = blocks[0], blocks[-1]
    head = next((gap.start() for gap in _BETWEEN_WORDS.finditer(first, _EDGE)), len(first))
    tail = max((gap.end() for gap in _BETWEEN_WORDS.finditer(last, 0, max(0, len(last) - _EDGE))), default=0)
    return [first[:head], last[tail:]] if len(blocks) > 1 or head <= tail else [first]
