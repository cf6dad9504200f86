"""The literals of a claim, read strictly: each span belongs to one family."""

from __future__ import annotations

from collections.abc import Iterator

import regex

from ..json_members import is_json
from ..verbatim import inside_fence
from . import grammar
from .addresses import Link, Phone, find_links, find_phones
from .code import INLINE, Code, blank, find_identifiers, find_in_block, find_in_prose
from .dates import Date, find_dates
from .passage import without
from .quantities import Quantity, find_quantities
from .times import Time, find_times

Literal = Link | Phone | Code | Date | Time | Quantity

_CODE_NOT_NUMBER = regex.compile(rf"(?!`[-+$€£]?[\d.,:() -]+ ?[\p{{L}}%]{{0,8}}`){INLINE.pattern}")
_JSON_STRING = regex.compile(r'"(?:[^"\\\n]|\\.)*+"')


def in_block(text: str) -> Iterator[Literal]:
    """A program's own numbers only illustrate, but those of a block of JSON are values that it states."""
    yield from (links := [link for link in find_links(text) if "://" in text[link.start : link.end]])
    yield from find_in_block(text := without(text, links))
    if is_json(text[slice(*inside_fence(text))]):
        yield from find_quantities(blank(_JSON_STRING, text))


def in_prose(text: str) -> Iterator[Literal]:
    """Each family strikes out what it has read, so that a link's digits are no number."""
    code = in_code(text)
    yield from (links := [link for link in find_links(text) if link.start not in code or _is_no_name(link, text)])
    text = without(text, links)
    yield from (found := list(find_in_prose(text)))
    text = blank(_CODE_NOT_NUMBER, without(text, found))
    for find in (find_dates, find_times, find_phones, find_identifiers):
        sure = [literal for literal in find(text) if getattr(literal, "sure", True)]
        yield from sure
        text = without(text, sure)
    yield from find_quantities(blank(grammar.OWN_NUMBERS, text))


def _is_no_name(link: Link, text: str) -> bool:
    """In code, `setup.py` and `user.id` end as a host may."""
    usual = text.startswith("www.", link.start) or link.name.endswith((".com", ".org"))
    return bool(link.host and (usual or link.user or link.path or "//" in text[link.start : link.end]))


def in_code(text: str) -> set[int]:
    return {at for match in INLINE.finditer(text) for at in range(*match.span())}
