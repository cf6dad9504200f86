"""Take an answer apart into the segments that are judged, as exact spans."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from .enclosures import Enclosure, enclosures
from .llm_markers import Wording, marker_spans
from .outline import parents
from .reasoning import answer_start
from .segments import Segment, Span, pieces, working_copy
from .splitting import split_answer
from .verbatim import unbroken_mask, verbatim_mask

# The splitter makes no cut inside these, so an open one may yet undo the cuts after it. "{" and "|" may start JSON
# or a table, which only the end of the paragraph settles.
_PAIRS = ('""', "“”", "‘’", "«»", "»«", "„“", "‹›", "「」", "《》", "()", "（）", "[]", "【】", "<>", "``")
_UNCLOSED = re.compile(
    "|".join(f"{re.escape(pair[0])}.*?{re.escape(pair[1])}" for pair in _PAIRS)
    + rf"|\$\$.*?\$\$|\B'.*?'\B|(?P<open>\$\$|\B'|[{{|{re.escape(''.join(pair[0] for pair in _PAIRS))}])",
    re.S,
)
_ENTRY_BEGUN = re.compile(r"(?<=\n)[-* ]*+(?:[\[(（【].{0,24})?\Z")  # a line that may yet belong to a list of sources
_BEGUN = re.compile(r"[^\W\d]\W+\w|[^\x00-\u2e7f]{2}")  # enough of a sentence for the splitter to make up its mind


@dataclass(frozen=True)
class Answer:
    """An answer taken apart. `clean` is the text without the LLM's own markers, and `offsets` maps it back.

    `start` is where any reasoning ends, and `indent` is the space between there and `clean`. While an answer is
    not `finished`, it has only those segments that more text won't change.
    """

    clean: str
    offsets: list[int]
    wholes: list[Segment]  # sentences, rows and code blocks, however long
    start: int
    indent: str
    wording: Wording = field(compare=False)
    finished: bool = True

    @cached_property
    def segments(self) -> list[Segment]:
        """What is judged: `wholes`, with each one over `MAX_SEGMENT` characters in pieces, unless it is code."""
        work = working_copy(self.clean)
        return [piece for whole in self.wholes for piece in ([whole] if whole.kind == "code" else pieces(work, whole))]

    def whole(self, number: int) -> Segment:
        """The sentence or row that a segment is, or is a piece of."""
        return self.wholes[bisect_right(self.wholes, self.segments[number].start, key=lambda span: span.start) - 1]

    def opening(self, number: int) -> int:
        """The first segment of the sentence or row that segment `number` is a piece of. Mostly that is itself."""
        return bisect_left(self.segments, self.whole(number).start, key=lambda span: span.start)

    def continues(self, number: int) -> bool:
        """Whether the segment goes on with the sentence or row of the one before it."""
        return self.opening(number) != number

    @cached_property
    def parents(self) -> list[int | None]:
        return parents(self.clean, self.segments)

    @cached_property
    def verbatim(self) -> bytearray:
        return verbatim_mask(self.clean)

    @cached_property
    def unbroken(self) -> bytearray:
        return unbroken_mask(self.clean)

    @cached_property
    def enclosures(self) -> list[Enclosure]:
        return enclosures(self.clean, self.verbatim)

    @cached_property
    def last_members(self) -> dict[int, int]:
        """For each segment of JSON, the one that ends that JSON."""
        found: dict[int, int] = {}
        for number in reversed(range(len(self.segments))):
            if self.segments[number].kind == "json":
                found[number] = found.get(number + 1, number)
        return found

    def text(self, number: int) -> str:
        return self.clean[self.segments[number].start : self.segments[number].end]

    def original(self, start: int, end: int) -> Span:
        """Where a non-empty span of `clean` lies in the answer as it was given."""
        return self.offsets[start], self.offsets[end - 1] + 1

    def within(self, claim: Segment, start: int, end: int) -> Span:
        """Like `original` for a token, which may reach outside its claim or be empty."""
        start = min(max(start, claim.start), claim.end - 1)
        return self.original(start, max(start + 1, min(end, claim.end)))

    def cleaned(self, start: int, end: int) -> Span:
        return bisect_left(self.offsets, start), bisect_left(self.offsets, end)

    def extended(self, draft: str, start: int) -> Answer:
        """The unfinished answer of a draft that has grown. Only the text after the segments so far is split."""
        grown = _cleaned(_ENTRY_BEGUN.sub("", draft), start, self.wording)
        done = self.wholes[-1].end if self.wholes else 0
        known, done = (self.wholes, done) if grown.offsets[:done] == self.offsets[:done] else ([], 0)
        work, fresh = working_copy(grown.clean), []
        if not work.startswith(("{", "[")):  # JSON is only known to be JSON at its end
            fresh = _settled(work, split_answer(work, done), done)
        return replace(grown, wholes=known + fresh, finished=False)


def parse_answer(answer: str, sources: Sequence[str] = (), reasoning: bool | None = None) -> Answer:
    """Take `answer` apart. Every segment may be a claim: it is for the gate to say which assert nothing."""
    parsed = _cleaned(answer, answer_start(answer, reasoning), Wording(sources))
    return replace(parsed, wholes=split_answer(working_copy(parsed.clean)))


def as_written(text: str) -> Answer:
    """`text` taken apart, with nothing taken out of it."""
    return Answer(text, list(range(len(text))), split_answer(working_copy(text)), 0, "", Wording(()))


def _cleaned(draft: str, start: int, wording: Wording) -> Answer:
    edges = [start, *(start + edge for span in marker_spans(draft[start:], wording) for edge in span), len(draft)]
    kept = list(zip(edges[::2], edges[1::2], strict=True))
    text, offsets = "".join(draft[left:right] for left, right in kept), [at for span in kept for at in range(*span)]
    indent = len(text) - len(text.lstrip())
    return Answer(text[indent:], offsets[indent:], [], start, text[:indent], wording)


def _settled(work: str, segments: list[Segment], done: int) -> list[Segment]:
    """Those with the start of another after them, and nothing before that which is still open."""
    paragraph = max(done, work.rfind("\n\n"), work.rfind("\n \n"))
    horizon = next((mark.start() for mark in _UNCLOSED.finditer(work, paragraph) if mark["open"]), len(work))
    begun = [segment for segment in segments if segment.start < horizon]
    return begun[:-1] if begun and _BEGUN.search(work, begun[-1].start, horizon) else begun[:-2]
