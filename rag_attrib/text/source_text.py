"""A source taken apart, and its sentences worded for a model that reads plain prose and has little room."""

from __future__ import annotations

import html
import json
import re
from functools import cached_property
from itertools import chain, repeat

from .annulled import Annulled
from .boxes import has_choices, with_boxes_in_words
from .html import BLOCK_TAGS, INLINE_TAGS, TABLE_TAGS, html_tables
from .outline import bullet, parents
from .segments import MAX_SEGMENT, Segment, Span, pieces, working_copy
from .splitting import split_source
from .tables import cells, head_depth, separator
from .verbatim import BARE_URL, CODE_SPAN, LINK_TARGET, LINK_TEXT

_JSON_SYNTAX = re.compile(r'((?:\\u[\da-fA-F]{4}|\\["\\/bfnrt])+)|"(:\s?)[\s\[{]*|"')
_MARKUP = re.compile(
    rf"`(?P<label>[^`<>]{{1,200}}) <[^`<>\s]+>`__?|(?P<kept>{CODE_SPAN}|{BARE_URL}|\b__\w+__\b)"
    rf"|(?P<image>!)?{LINK_TEXT}(?:(?P<target>{LINK_TARGET})|(?P<reference>\[[^\[\]\d][^\[\]]*\]))"
    rf"|<(?P<tag>/?(?:img|input|{BLOCK_TAGS}|{TABLE_TAGS}|{INLINE_TAGS}))(?:\s[^<>]*|/)?>"
    r"|(?<![A-Za-z\d*\\])(?P<stars>\*{1,3})(?P<starred>[^\s*](?:.*?[^\s*\\])??)(?P=stars)(?![A-Za-z\d*])"
    r"|(?<![\w\\])(?P<bars>_{1,3})(?P<barred>[^\s_](?:.*?[^\s_\\])??)(?P=bars)(?!\w)"
    r"|(?P<entity>&#?\w{2,8};)|(?P<quote>\n[ \t]*>[ \t>]*)",
    re.S | re.I,
)
_ANCHOR = re.compile(r"\{#[\w-]+\}|\[[^\w\[\]]{0,9}\]\(#[^()]*\)")
_NOT_SHOWN = re.compile(r"`|\\(?=[^\w\s]|_)")
_ALT = re.compile(r"""\balt\s*=\s*(["'])(.*?)\1""", re.I | re.S)
_INPUT = re.compile(r"<input\s[^<>]*>", re.I)
_INLINE_TAG = re.compile(rf"/?(?:{INLINE_TAGS})")


class SourceText:
    """One source, taken apart. Each of its `segments` has at most `MAX_SEGMENT` characters."""

    def __init__(self, text: str) -> None:
        work = working_copy(text)
        cut = [(piece, whole) for whole in split_source(work) for piece in pieces(work, whole)]
        self.text = text
        self.segments = [piece for piece, _ in cut]
        self.wholes = [whole for _, whole in cut]  # the sentence or row that each is, or is a piece of
        self.parents = parents(text, self.segments)

    def readable(self, number: int) -> str:
        line = self._annulled.worded(self._line(number), self.segments[number])
        return with_boxes_in_words(line) if self.segments[number].kind != "code" and self._has_choices else line

    @cached_property
    def _annulled(self) -> Annulled:
        return Annulled(self.text)

    @cached_property
    def _has_choices(self) -> bool:
        return has_choices(_INPUT.sub(lambda tag: _tag("input", tag[0]), self.text))

    def _line(self, number: int) -> str:
        """A tokenizer drops line breaks, so a line gets a stop. A table's cells get their columns' names."""
        segment, above = self.segments[number], self.parents[number]
        text = self.text[segment.start : segment.end]
        if segment.kind == "json":
            return _plain_json(text, self.text[segment.end : segment.end + 40])
        if segment.kind == "header" and any(
            s.kind in ("header", "row") for s in self.segments[number + 1 : number + 2]
        ):
            return ""
        if self.wholes[number].start in self._html_rows:
            return _named(self._html_cells(segment, self.wholes[number]))
        if segment.kind == "row" and above is not None and self.segments[above].kind == "header":
            return _named(self._cells(segment, self.wholes[number], self.wholes[above]))
        mark = bullet(self.text, segment).strip() if segment.kind == "prose" else ""
        text = text if segment.kind == "code" else plain(_ANCHOR.sub("", text) if segment.kind == "heading" else text)
        return text and f"{mark} {text}{'.' if text[-1].isalnum() else ''}".lstrip()

    def _cells(self, piece: Segment, row: Segment, header: Segment) -> list[tuple[str, str]]:
        """A later piece of a long row comes after the row's first cell, which says what it is about."""
        mark = separator(self.text[header.start : header.end])
        names = [plain(name) for name in cells(self.text[header.start : header.end], mark)]
        values = cells(self.text[piece.start : piece.end], mark)
        so_far = cells(self.text[max(row.start, piece.end - 40 * MAX_SEGMENT) : piece.end], mark)
        skipped = max(0, len(so_far) - len(values))
        named = list(zip(chain(names[skipped:], repeat("")), map(plain, values), strict=False))
        return [(names[0], plain(so_far[0][:MAX_SEGMENT])), *named] if skipped else named

    def _html_cells(self, piece: Segment, row: Segment) -> list[tuple[str, str]]:
        found = []
        for column, (name, (start, end)) in enumerate(self._html_rows[row.start]):
            if start < piece.end and end >= piece.start:
                found.append((name, (max(start, piece.start), min(end, piece.end))))
            elif (start < row.start and piece.start == row.start) or not column:
                found.append((name, (start, min(end, start + MAX_SEGMENT))))
        return [(name, " ".join(plain(self.text[start:end]).split())) for name, (start, end) in dict.fromkeys(found)]

    @cached_property
    def _html_rows(self) -> dict[int, list[tuple[str, Span]]]:
        """By a row's start, its cells under their columns' names."""
        found = {}
        for rows in html_tables(self.text):
            depth = head_depth(self.text, rows)
            names = [self._name([row.cells[at : at + 1] for row in rows[:depth]]) for at in range(len(rows[0].cells))]
            for row in rows[depth:]:
                found[row.span[0]] = list(zip(chain(names, repeat("")), row.cells, strict=False))
        return found

    def _name(self, above: list[list[Span]]) -> str:
        spans = dict.fromkeys(chain.from_iterable(above))
        return " ".join(plain(self.text[start : min(end, start + MAX_SEGMENT)]) for start, end in spans).strip()


def plain(text: str) -> str:
    """Without links' targets, HTML tags and marks of emphasis. Code and bare URLs stay as they are."""
    bare = _MARKUP.sub(_shown, text)
    return text if bare == text else " ".join(bare.split())


def plain_heading(text: str) -> str:
    """As a page shows it, without the link to itself that documentation sites add."""
    return " ".join(_NOT_SHOWN.sub("", plain(_ANCHOR.sub("", text))).split())


def _shown(found: re.Match[str]) -> str:
    if found["tag"]:
        return _tag(found["tag"].lower(), found[0])
    is_index = found["text"] is not None and re.match(r"[A-Za-z\d_\]]", found.string[max(0, found.start() - 1)])
    if found["kept"] or (is_index and found.start() and not found["image"] and "/" not in (found["target"] or "")):
        return found[0]
    if found["entity"]:
        return html.unescape(found[0])
    inner = found["label"] or found["text"] or found["starred"] or found["barred"]
    return _MARKUP.sub(_shown, inner) if inner else " "


def _tag(name: str, tag: str) -> str:
    if name == "img":
        return f" {html.unescape(alt[2])} " if (alt := _ALT.search(tag)) else " "
    if name == "input":
        return tag if "checkbox" not in tag.lower() else " [x] " if re.search(r"\schecked\b", tag, re.I) else " [ ] "
    return "^" if name == "sup" else "" if _INLINE_TAG.fullmatch(name) else " "


def _named(found: list[tuple[str, str]]) -> str:
    return "; ".join(f"{name}: {value or 'none'}" if name else value for name, value in found) + "."


def _plain_json(members: str, after: str) -> str:
    """Without the quotes and escapes, which take a third of the room. The end of an object gets a full stop."""
    text = _JSON_SYNTAX.sub(lambda mark: json.loads(f'"{mark[1]}"') if mark[1] else mark[2] or "", members).strip()
    text += " none" * members.endswith(("[", "{"))
    return text + ("" if text.endswith((".", "!", "?", ",")) else "," if after.lstrip().startswith(",") else ".")
