"""The literals of a claim, read strictly: each span belongs to one family."""

from __future__ import annotations

from collections.abc import Iterator

import regex

from . import grammar
from .addresses import Link, Phone, find_links, find_phones
from .code import INLINE, Code, blank, find_identifiers, find_in_block, find_in_prose
from .dates import Date, find_dates
from .passage import without
from .quantities import Quantity, find_quantities
from .times import Time, find_times

Literal = Link | Phone | Code | Date | Time | Quantity

_CODE_NOT_NUMBER = regex.compile(rf"(?!`[-+$€£]?[\d.,:]+ ?[\p{{L}}%]{{0,8}}`){INLINE.pattern}")
_MADE_UP_HOST = regex.compile(r"(?:^|\.)example\.(?:com|org|net)$|^(?:localhost|127\.0\.0\.1)\b|\b(?:your|my)|[<{]")


def in_block(text: str) -> Iterator[Literal]:
    links = list(find_links(text))
    yield from (link for link in links if "://" in text[link.start : link.end] and not _MADE_UP_HOST.search(link.host))
    yield from find_in_block(without(text, [link for link in links if "://" in text[link.start : link.end]]))


def in_prose(text: str) -> Iterator[Literal]:
    """Each family strikes out what it has read, so that a link's digits are no number."""
    in_code = {at for match in INLINE.finditer(text) for at in range(*match.span())}
    links = [link for link in find_links(text) if link.start not in in_code or link.user or link.path or "//" in text]
    for link in links:
        example = link.start in in_code or grammar.EXAMPLE.search(text, max(0, link.start - 20), link.start)
        if not (example and _MADE_UP_HOST.search(link.host)):
            yield link
    text = without(text, links)
    yield from (found := list(find_in_prose(text)))
    text = blank(_CODE_NOT_NUMBER, without(text, found))
    for find in (find_dates, find_times, find_phones, find_identifiers):
        sure = [literal for literal in find(text) if getattr(literal, "sure", True)]
        yield from sure
        text = without(text, sure)
    yield from find_quantities(blank(grammar.OWN_NUMBERS, text))
