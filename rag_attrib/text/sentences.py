"""Split text into sentences, table rows, code lines and JSON members, as exact spans."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

import regex
import sentencex

from .tables import unruled_tables

MAX_SEGMENT = 500
_THAI_SEGMENT = 160  # Thai, Lao, Khmer and Burmese mark a sentence's end with a mere space
_JSON_SEGMENT = 120
_SPLITTER_INPUT = 4000  # sentencex is far from linear on some long inputs

Kind = Literal["prose", "heading", "row", "header", "code", "json"]


class Segment(NamedTuple):
    start: int
    end: int
    kind: Kind = "prose"


_ODD_SPACE = regex.compile(r"[\p{Zs}\p{Cc}\ufeff\u200b--[\n ]]", regex.V1)
_LINE_BREAK = re.compile(r"\r(?!\n)|[\x85\u2028\u2029]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_FENCE = re.compile(r" *(`{3,}(?=[^`]*$)|~{3,})")
_BULLET = re.compile(
    r" *(?:> *)*(?:(?:[-*+•‣◦▪●–]|\d{1,3}[.)]|\(\d{1,2}\)|[a-z]\)|Response \d\d?:) +(?=\S)(?:\[[ xX]\] +)?|> *|• *)"
)
_HEADING = re.compile(r" *#{1,6} +")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[ |:\-]+$")
_RECORD = re.compile(r" *(?:\[?\d{2,4}[-/:]\d\d[-/:]\d\d|\**[^\W\d][\w ]{0,24}\**(?::\**|\s?=) )")
_OPEN_END = re.compile(r"(?:[,(\-]|\b(?:the|an?|of|to|in|on|at|by|for|and|or|with|from|is|was|der|die|de|la))$")
_WIDE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_UNSTOPPED = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_HARD_STOP = regex.compile(r"[。！？｡।॥؟۔።։။។]+[\p{Pe}\p{Pf}\"]*|(?<=\p{Ll}{3}|\d{4})[.!?](?=\p{Lu}\p{Ll}+ )")
_MISSED_STOP = regex.compile(
    r"(?<=[\p{Ll}\d]{2}|[)%])[.!?](?:\*{1,2}|_{1,2})(?= )"
    r"|(?<=[.!?])(?: ?\[\d{1,2}\])+(?= \p{Lu})"
)
_DANGLING = regex.compile(r"[\p{Pe}\p{Pf}*_]+(?= |$)|(?:\[\d{1,2}\] ?)+")
_ORDINAL = re.compile(r"(?<![\w.,])\d{1,2}\. *$")
_AFTER_ORDINAL = re.compile(
    r" *(?:Jahrhundert|Januar\b|Februar\b|März|April|Mai\b|Juni|Juli\b|August|September|Oktober|November|Dezember)"
)
_JSON_STRING = r'"(?:[^"\\]|\\.)*+"'
_JSON_BREAK = re.compile(r"((?:\\[rn])++)|\\.")
_JSON_MEMBER = re.compile(rf'(?:{_JSON_STRING}\s*:\s*[\[{{\s]*+)*+(?:{_JSON_STRING}|[^\s,\[\]{{}}"]+)?', re.S)
_MEANINGFUL = regex.compile(r"[\p{L}\p{N}]")
_VERBATIM = re.compile(
    r"^[ \t>]*+(?:(?:[-*+]|\d\d?[.)]) +)?(`{3,}+(?![^\n]*`)|~{3,}+).*?(?:\n[ \t>]*+\1[`~]*+(?=[ \t\r]*+$)|(?P<open>\Z))"
    r"|(?<!`)(`++)[^\n]{1,500}?(?<!`)\3(?!`)|<(code|pre|kbd)>(?:(?!<\4>).)*?</\4>"
    r"|\$\$(?:(?!\n\n)[^$])++\$\$|\\\((?:(?!\\\()[^\n])*?\\\)|\\\[(?:(?!\\\[|\n\n).)*?\\\]"
    r"|\$(?![\s\d])(?:(?![.!?] )[^$\n])++(?<! )\$|^ *+\[[^\]\n^]{1,99}\]: *+\S++(?: \"[^\n\"]*\")?(?=\r?$)",
    re.M | re.S,
)


def working_copy(text: str) -> str:
    """`text` with unusual whitespace and lone surrogates replaced one for one, so that offsets carry over."""
    return _ODD_SPACE.sub(" ", _LINE_BREAK.sub("\n", without_surrogates(text)))


def without_surrogates(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text)


def is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[")):
        return False
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def verbatim_mask(text: str, unclosed: bool = True) -> bytearray:
    """1 for each character of code, maths or a link's definition, where nothing may be added or taken away."""
    mask = bytearray(len(text))
    for found in _VERBATIM.finditer(text):
        if unclosed or found["open"] is None:
            mask[found.start() : found.end()] = b"\1" * len(found[0])
    return mask


def inside_fence(block: str) -> tuple[int, int]:
    """The span of a code block's own lines, as a source has them. It is the whole block if that has no others."""
    lines = [line for line in re.finditer(r"[^\n]+", working_copy(block)) if line[0].strip()]
    own = lines[1 : len(lines) - bool(lines and _FENCE.match(lines[-1][0]))]
    return (own[0].start(), own[-1].end()) if own else (0, len(block))


def split_sentences(text: str) -> list[Segment]:
    """The sentences of a source, in order. Each holds a letter or a digit, and at most `MAX_SEGMENT` characters."""
    work = working_copy(text)
    found, rest = _table_rows(work, _LINE_BREAK.sub("\n", text))
    for segment in split_blocks(rest):
        if segment.kind != "code":
            found.append(segment)
            continue
        for line in re.finditer(r"[^\n]+", work[segment.start : segment.end]):
            if not _FENCE.match(line[0]):
                found += _capped(work, segment.start + line.start(), segment.start + line.end(), "code")
    return sorted(found)


def _table_rows(work: str, with_tabs: str) -> tuple[list[Segment], str]:
    """The rows of tables that no Markdown rule marks, and the text with blank lines in their place."""
    found: list[Segment] = []
    rest = list(work)
    for table in () if is_json(work) else unruled_tables(with_tabs):
        for number, (start, end) in enumerate(table):
            found += _capped(work, start, end, "row" if number else "header")
            rest[start:end] = "\n" * (end - start)
    return found, "".join(rest)


def split_blocks(work: str, after: int = 0) -> list[Segment]:
    """Like `split_sentences` for a `working_copy`, but a fenced code block stays whole. `after` is a segment's end."""
    if is_json(work):
        return list(_json_members(work, 0, len(work)))
    found: list[Segment] = []
    for first, end, kind in _blocks(work):
        start = max(first, after)
        if not work[start:end].strip():
            continue
        if kind == "code":
            found.append(Segment(*_trimmed(work, start, end), kind))
        elif kind != "prose":
            found += _capped(work, start, end, kind)
        elif work[start:end].lstrip().startswith(("{", '["', "[{")) and is_json(work[start:end]):
            found += _json_members(work, start, end)
        else:
            found += _prose(work, start, end, kind)
    return found


def _blocks(work: str) -> list[Segment]:
    blocks: list[Segment] = []
    lines = work.split("\n")
    start, fence, previous, in_table = 0, "", "", False
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        end, body, prose = start + len(line), line.strip(), ""
        in_table = in_table and "|" in line
        if fence:
            blocks[-1] = blocks[-1]._replace(end=end)
            fence = "" if body.startswith(fence) and not body.strip(fence[0]) else fence
        elif opening := _FENCE.match(line):
            fence = opening[1]
            blocks.append(Segment(start, end, "code"))
        elif "|" in line and not in_table and _TABLE_RULE.match(following):
            in_table = True
            blocks.append(Segment(start, end, "header"))
        elif in_table or (body.startswith("|") and body.endswith("|")):
            blocks.append(Segment(start, end, "row"))
        elif heading := _HEADING.match(line):
            blocks.append(Segment(start + heading.end(), end, "heading"))
        elif body:
            prose, bullet = body, _bullet(line)
            if not bullet and _continues(previous, body):
                blocks[-1] = blocks[-1]._replace(end=end)
            else:
                blocks.append(Segment(start + (bullet.end() if bullet else 0), end))
        start, previous = end + 1, prose
    return blocks


def _bullet(line: str) -> re.Match[str] | None:
    """A list's mark. The number of a German date is none."""
    mark = _BULLET.match(line)
    return None if mark and _ORDINAL.search(mark[0]) and _AFTER_ORDINAL.match(line, mark.end()) else mark


def _continues(previous: str, line: str) -> bool:
    """Whether a line break is a hard wrap, and not the end of a title, a log line or a record."""
    if not previous or previous.endswith((":", "：", "**")) or _RECORD.match(line) or line.startswith('{"'):
        return False
    width = len(previous) + len(_WIDE.findall(previous))
    return line[0].islower() or width >= 45 or bool(_OPEN_END.search(previous[-8:]))


def _json_members(work: str, start: int, end: int) -> Iterator[Segment]:
    """Members with their keys. Short neighbours in one object stay together, since one often names the other."""
    spans: list[tuple[int, int]] = []
    for member in _JSON_MEMBER.finditer(work, start, end):
        if not member[0]:
            continue
        near = spans and member.end() - spans[-1][0] <= _JSON_SEGMENT
        if near and work[spans[-1][1] : member.start()].strip() == ",":
            spans[-1] = (spans[-1][0], member.end())
        else:
            spans.append(member.span())
    for left, right in spans:
        breaks = [edge for gap in _JSON_BREAK.finditer(work, left, right) if gap[1] for edge in gap.span()]
        edges = [left, *breaks, right]
        for first, last in zip(edges[::2], edges[1::2], strict=True):
            yield from (_prose if right - left > _JSON_SEGMENT else _capped)(work, first, last, "json")


def _prose(work: str, start: int, end: int, kind: Kind) -> Iterator[Segment]:
    flat = work[start:end].replace("\n", " ")
    stops = sorted({0, len(flat), *(m.end() for rule in (_HARD_STOP, _MISSED_STOP) for m in rule.finditer(flat))})
    cuts = set(stops)
    for left, right in pairwise(stops):
        while left < right:
            piece = flat[left : min(right, left + _SPLITTER_INPUT)]
            ends = [left + found["end_index"] for found in sentencex.get_sentence_boundaries("en", piece)][:-1]
            cuts.update(_settled(flat, cut) for cut in ends)
            # A piece cut short ends in mid-sentence, so the next one starts at its last full stop.
            left = ends[-1] if ends and ends[-1] > left and left + len(piece) < right else left + len(piece)
    ordered = sorted(cuts)
    for left, right in pairwise(ordered):
        yield from _capped(work, start + left, start + right, kind)


def _settled(flat: str, cut: int) -> int:
    """Move a cut past closing marks and citation markers, and cancel (as 0) one inside a German date."""
    if _ORDINAL.search(flat, max(0, cut - 6), cut) and _AFTER_ORDINAL.match(flat, cut):
        return 0
    dangling = _DANGLING.match(flat, cut)
    return dangling.end() if dangling else cut


def _capped(work: str, start: int, end: int, kind: Kind) -> Iterator[Segment]:
    start, end = _trimmed(work, start, end)
    while start < end:
        limit = _THAI_SEGMENT if len(_UNSTOPPED.findall(work, start, min(end, start + 100))) > 40 else MAX_SEGMENT
        cut = end
        if end - start > limit:
            marks = (
                work.rfind(mark, start + limit // 3, start + limit) for mark in ("\n", "; ", "；", ", ", "，", " ")
            )
            cut = next((at + 1 for at in marks if at >= 0), start + limit)
        if _MEANINGFUL.search(work, start, cut):
            yield Segment(*_trimmed(work, start, cut), kind)
        start = cut


def _trimmed(work: str, start: int, end: int) -> tuple[int, int]:
    piece = work[start:end]
    return start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())
