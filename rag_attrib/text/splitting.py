"""Take an answer or a source apart into sentences, rows, code and JSON members, each whole however long."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice, pairwise

import regex

from .blocks import split_blocks
from .html import BLOCK_END, is_layout
from .json_members import is_json, json_members
from .segments import MEANINGFUL, Segment, Span, trimmed
from .sentences import sentences_of
from .tables import unruled_rows
from .verbatim import is_fence

_FENCE = re.compile(r"^[ \t>]*+(?:(?:[-*+]|\d\d?[.)]) +)?(?P<mark>`{3,}+|~{3}(?!~))(?P<info>[^`\n]*)$", re.M)
_BLANK_NEXT = re.compile(r"\n[ \t]*(?:\n|\Z)|\Z")
_GOES_ON = regex.compile(r"(?<=(?: \S{1,20}){3} \p{Ll}{1,20}[,-]?)[ \n]*+\p{Ll}+[ ,.]")
_REST_CODE = re.compile(
    r"^( *+)(?:\.\. (?:code|code-block|sourcecode)::[^\n]*+(?:\n\1 ++:[^\n]*+)*+|(?!\.\. )[^\n]*::[ ]*+)\n"
    r"(?P<code>(?: *+\n)++(?:\1[ \t]++\S[^\n]*+\n?(?: *+\n)*+)++)",
    re.M,
)


def split_answer(work: str, after: int = 0) -> list[Segment]:
    """For a `working_copy`, read as it will be shown. A code block stays whole. `after` is a segment's end."""
    if is_json(work):
        return list(json_members(work, 0, len(work)))
    found: list[Segment] = []
    for start, end, kind in split_blocks(work):
        if start >= after:
            found += _split(work, Segment(start, end, kind))
        elif MEANINGFUL.search(work, after, end):
            found += sentences_of(work, Segment(after, end, kind))
    return found


def split_source(work: str) -> list[Segment]:
    """For a `working_copy` of any kind of text, or of a chunk cut from it anywhere. Code is split into lines."""
    if is_json(work):
        return list(json_members(work, 0, len(work)))
    found: list[Segment] = []
    rest = list(work)
    for block in _unmarked_code(work):
        found += _code_lines(work, block)
        rest[block[0] : block[1]] = "\n" * (block[1] - block[0])
    for start, end, kind in unruled_rows("".join(rest)):
        found.append(Segment(*trimmed(work, start, end), kind))
        rest[start:end] = "\n" * (end - start)
    for start, end, kind in _as_meant(work, split_blocks("".join(rest), indented_code=False)):
        if kind == "code":
            found += _code_lines("".join(rest[start:end]), (0, end - start), start)
        else:
            found += _split(work, Segment(start, end, kind))
    return sorted(segment for segment in found if segment.start < segment.end)


def _as_meant(work: str, blocks: list[Segment]) -> list[Segment]:
    """A page's end or a PDF's spacing puts blank lines into a sentence, and HTML needs no line break between blocks."""
    found: list[Segment] = []
    for block in blocks:
        goes_on = found and found[-1].kind == block.kind == "prose" and _GOES_ON.match(work, found[-1].end)
        if goes_on and goes_on.end() > block.start:
            found[-1] = found[-1]._replace(end=block.end)
        elif block.kind != "prose" or is_json(work[block.start : block.end]):
            found.append(block)
        else:
            edges = [block.start, *(tag.end() for tag in BLOCK_END.finditer(work, block.start, block.end)), block.end]
            spans = (trimmed(work, *span) for span in pairwise(edges))
            found += [Segment(start, end) for start, end in spans if start < end and not is_layout(work[start:end])]
    return found


def _split(work: str, block: Segment) -> Iterator[Segment]:
    text = work[block.start : block.end]
    if block.kind != "prose":
        yield block
    elif text.startswith(("{", '["', "[{")) and is_json(text):
        yield from json_members(work, block.start, block.end)
    else:
        yield from sentences_of(work, block)


def _unmarked_code(work: str) -> Iterator[Span]:
    """The code that a chunk starts in, up to its closing fence, and reST's literal blocks."""
    fences, done = list(islice(_FENCE.finditer(work), 2)), 0
    if fences and fences[0][0].strip(" \t>") == fences[0]["mark"]:
        first, above = fences[0], work[: max(0, fences[0].start() - 1)].rpartition("\n")[2].strip()
        hugs = (above or not first.start()) and not above.endswith(":") and _BLANK_NEXT.match(work, first.end())
        reopened = len(fences) == 2 and fences[1]["info"].strip() and fences[1]["mark"] == first["mark"]
        if reopened or (hugs and len(first["mark"]) == 3 and (first["mark"] == "```" or len(above) != 3)):
            done = first.end()
            yield 0, done
    yield from (found.span("code") for found in _REST_CODE.finditer(work, done) if "```" not in found[0])


def _code_lines(work: str, block: Span, offset: int = 0) -> Iterator[Segment]:
    for line in re.compile(r"[^\n]+").finditer(work, *block):
        if MEANINGFUL.search(line[0]) and not is_fence(line[0]):
            start, end = trimmed(work, *line.span())
            yield Segment(offset + start, offset + end, "code")
