"""One answer for a chat window: its Markdown, with a card behind each marker and mark."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from html import escape
from importlib.resources import files
from typing import Any, NamedTuple

from ..cite.links import is_web_link
from ..core.verdict import Addition, Citation, Claim, Label, Reference, Verdict
from ..errors import InputError
from ..text.segments import without_surrogates
from .direction import direction
from .markdown import LINK_ATTRIBUTES, render_blocks, render_inline

# What stands for a note while the Markdown is rendered. No text or entity gives half a surrogate pair there.
_PLACE = "⟦\ud800{}⟧"
_PLACE_OR_TAG = re.compile("⟦\ud800(\\d+)⟧|<[^>]*>")
_MARKER = re.compile(r"\[(\d+)\]")
_MARK = re.compile(r"(?:.*\n[ \t>]*+|\s*+)(\S(?:[^\n]*\S)?)", re.S)  # past any lines that lead to its paragraph


class _Note(NamedTuple):
    start: int
    end: int
    html: str


def render_answer(verdict: Verdict | Mapping[str, Any]) -> str:
    """`verdict.text` as an HTML fragment with no script, fit for the end user. It also takes a verdict's dict.

    A marker shows its quotes and their source on hover, focus and tap, and a mark shows why its claim is in doubt.
    """
    if not isinstance(verdict, Verdict | Mapping):
        raise InputError(f"render_answer takes a Verdict or its dict, not {type(verdict).__name__}.")
    shown = (verdict if isinstance(verdict, Verdict) else Verdict.from_dict(dict(verdict))).redacted()
    text, notes, parts, at = without_surrogates(shown.text), list(_notes(shown)), [], 0
    for number, note in enumerate(notes):
        parts += [text[at : note.start], _PLACE.format(number)]
        at = note.end
    body, reads = render_blocks("".join(parts) + text[at:])
    body = _PLACE_OR_TAG.sub(lambda found: notes[int(found[1])].html if found[1] else found[0], body)
    return without_surrogates(f'<div class="rag-attrib" dir="{reads}"><style>{_style()}</style>{body}</div>')


@cache
def _style() -> str:
    sheet = (files(__package__) / "assets" / "fragment.css").read_text("utf-8")
    return " ".join(re.sub(r"/\*.*?\*/", "", sheet).split())


def _notes(verdict: Verdict) -> Iterator[_Note]:
    references = {reference.number: reference for reference in verdict.references}
    for addition, claims in _with_claims(verdict):
        text, span = verdict.text, (addition.start, addition.end)
        if addition.kind == "marker":
            for marker in _MARKER.finditer(text, *span):
                card = _evidence(claims[-1], references[int(marker[1])])
                yield _Note(*marker.span(), _note("ra-marker", marker[0], card))
        elif mark := _MARK.match(text, *span):
            card = "".join(_doubt(claim, references) for claim in claims if not claim.supported)
            yield _Note(*mark.span(1), _note("ra-mark", render_inline(without_surrogates(mark[1])), card))


def _with_claims(verdict: Verdict) -> Iterator[tuple[Addition, Sequence[Claim]]]:
    """Each marker with the claims that start before it, and each mark with those since the mark before."""
    claims, since = [claim for claim in verdict.claims if claim.shown], 0
    starts = [claim.shown[0] for claim in claims if claim.shown]
    for addition in verdict.additions:
        end = bisect_left(starts, addition.start)
        if addition.kind == "marker":
            yield addition, claims[end - 1 : end]
        elif addition.kind == "mark":
            yield addition, claims[min(since, end - 1) : end]
            since = end


def _note(kind: str, label: str, card: str) -> str:
    if not card:
        return label
    return f'<span class="ra-note {kind}" tabindex="0">{label}<span class="ra-card" role="note">{card}</span></span>'


def _evidence(claim: Claim, reference: Reference) -> str:
    if not claim.supported:  # a judge's ruling that came after the stream had cited it
        return _doubt(claim, {reference.number: reference})
    cited = [citation for citation in claim.citations if citation.reference == reference.number]
    quotes = "".join(map(_quote, sorted(cited, key=lambda citation: (citation.source, citation.start))))
    return quotes + _source(reference, cited[0].url if cited else reference.url)


def _doubt(claim: Claim, references: Mapping[int, Reference]) -> str:
    why = "The sources contradict this." if claim.label == Label.CONTRADICTED else "The sources don't state this."
    card = _line("ra-why", why)
    if faults := [fault.text for fault in claim.faults if fault.text != claim.text]:
        card += _line("ra-soft", f"In doubt: {', '.join(map(_isolated, faults))}")
    if nearest := claim.nearest:
        known = next((one for one in references.values() if nearest.source in one.sources), None)
        named = known and Reference(known.number, known.source, known.title, known.page)  # its section may be another
        card += _line("ra-soft", "Their nearest sentence:") + _quote(nearest) + _source(named, nearest.url)
    return card


def _quote(citation: Citation) -> str:
    return f'<span class="ra-quote" dir="{direction(citation.quote)}">{escape(citation.quote)}</span>'


def _source(reference: Reference | None, url: str | None) -> str:
    names = dict.fromkeys(filter(None, [reference.title, reference.section] if reference else []))
    name = " › ".join(map(_isolated, names))
    if url and is_web_link(url):
        attributes = "".join(f' {key}="{escape(value)}"' for key, value in {"href": url, **LINK_ATTRIBUTES}.items())
        name = f"<a{attributes}>{name or 'Open the source'}</a>"
    page = f"p. {_isolated(reference.page)}" if reference and reference.page else ""
    return _line("ra-source", ", ".join(filter(None, [name, page])))


def _line(kind: str, html: str) -> str:
    return html and f'<span class="{kind}" dir="ltr">{html}</span>'


def _isolated(text: str) -> str:
    return f'<bdi dir="{direction(text)}">{escape(text)}</bdi>'
