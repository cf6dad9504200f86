"""Take an answer apart into the segments that are judged, as exact spans."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from .asides import Span, aside_spans, kept_offsets
from .outline import parents
from .sentences import Segment, split_blocks, working_copy


@dataclass(frozen=True)
class Answer:
    """An answer taken apart. `clean` is the text without its asides, and `offsets` maps it back to the original."""

    clean: str
    offsets: list[int]
    segments: list[Segment]

    @cached_property
    def parents(self) -> list[int | None]:
        return parents(self.clean, self.segments)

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


def parse_answer(answer: str, sources: Sequence[str] = ()) -> Answer:
    """Take `answer` apart. Every segment may be a claim: it is for the gate to say which assert nothing."""
    offsets = kept_offsets(len(answer), aside_spans(answer))
    indent = next((n for n, offset in enumerate(offsets) if not answer[offset].isspace()), len(offsets))
    offsets = offsets[indent:]
    clean = "".join(answer[offset] for offset in offsets)
    return Answer(clean, offsets, split_blocks(working_copy(clean)))
