"""Number the places that an answer cites, and list them."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from urllib.parse import quote

from ..core.request import Request
from ..core.verdict import Citation, Claim, Reference
from ..text.source_text import plain_heading
from .links import is_web_link, link_to

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|]")


def linked(request: Request, claim: Claim) -> Claim:
    """The claim with a link on each sentence that it names."""

    def with_link(citation: Citation) -> Citation:
        source = request.sources[citation.source]
        if not source.url:
            return citation
        index = request.context.sentence_at(citation.source, citation.start)
        kind = "prose" if index is None else request.context.kinds[index]
        return replace(citation, url=link_to(source, citation.quote, kind))

    citations = tuple(map(with_link, claim.citations))
    return replace(claim, citations=citations, nearest=claim.nearest and with_link(claim.nearest))


class Bibliography:
    """One reference for each section of a page, numbered in the order in which they are first cited."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._entries: dict[Hashable, Reference] = {}

    @property
    def references(self) -> tuple[Reference, ...]:
        return tuple(self._entries.values())

    def entered(self, claim: Claim) -> Claim:
        """The claim, whose citations now have their references' numbers."""
        return replace(claim, citations=tuple(replace(c, reference=self._enter(c)) for c in claim.citations))

    def _enter(self, citation: Citation) -> int | None:
        index, source = citation.source, self._request.sources[citation.source]
        if source.standing:
            return None
        own, given = self._request.context.sections(index, citation.start), tuple(map(plain_heading, source.sections))
        # A splitter's metadata names the section in which the chunk starts, which its text may repeat.
        path = given if not own or own[-1:] == given[-1:] else own
        key, number = (source.place or index, path), len(self._entries) + 1
        section = path[-1] if path else None
        known = self._entries.get(key) or Reference(
            number, index, source.name, source.page, citation.url, source.id, section=section
        )
        self._entries[key] = known if index in known.sources else replace(known, sources=(*known.sources, index))
        return known.number


def reference_list(references: Sequence[Reference]) -> str:
    """A Markdown list, with the gap that goes before it."""
    lines = []
    for reference in references:
        names = dict.fromkeys(filter(None, [reference.title or f"Source {reference.source + 1}", reference.section]))
        title = _literal(" › ".join(names))
        if is_web_link(reference.url):
            link = quote(reference.url or "", safe="%/:?#@!$&'*+,;=~", errors="replace")
            title = f"[{title}]({link})"
        page = f", p. {_literal(reference.page)}" if reference.page else ""
        lines.append(f"\n- [{reference.number}] {title}{page}")
    return "\n\nSources:\n" + "".join(lines)


def _literal(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))
