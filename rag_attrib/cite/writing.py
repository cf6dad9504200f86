"""Write the text that the user sees: the kept segments with their markers and marks, and what follows them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..core.request import Request
from ..core.verdict import Addition, AdditionKind, Claim, Reference
from ..text.json_members import is_json
from ..text.segments import Span
from .gaps import bridge
from .markers import Notation
from .placing import closing_fence, marker_place, new_labels, placed_mark
from .references import Bibliography, reference_list
from .unlinking import KnownLinks, breaks

Insertion = tuple[int, str, AdditionKind]


class Written(NamedTuple):
    """`claims` have their references' numbers. `spans` has the place in `text` of each segment that was kept."""

    text: str
    claims: list[Claim | None]
    spans: dict[int, Span]
    references: tuple[Reference, ...]
    additions: tuple[Addition, ...]


def write_answer(request: Request, judged: Sequence[Claim | None], kept: Sequence[bool], notation: Notation) -> Written:
    """An unfinished answer's text ends with its last kept segment, so that more of the answer only adds to it."""
    answer, bibliography, count = request.answer, Bibliography(request), len(kept)
    claims = [
        bibliography.entered(claim) if claim and stays else claim for claim, stays in zip(judged, kept, strict=True)
    ]
    shown = [number for number, stays in enumerate(kept) if stays]
    references = bibliography.references
    page, spans, last = _Page(answer.clean, _insertions(request, claims, shown, len(references), notation)), {}, -1
    page.write(answer.indent)
    for number in shown:
        start, end, _ = answer.segments[number]
        if number > last + 1:
            page.skip(start, bridge(answer, last, number))
        first = page.copy(start)
        spans[number], last = (first, page.copy(end, before_insertions=True)), number
        page.copy(end)
    if answer.finished:
        if last + 1 < count:
            page.write(bridge(answer, last, count))
        else:
            page.copy(len(answer.clean))
        text = "".join(page.parts)
        in_code = last >= 0 and answer.segments[last].kind == "code" and text.rstrip().endswith(answer.text(last))
        fence = closing_fence(answer.clean, answer.segments[last]) if in_code else ""
        if notation.references and references and not is_json(answer.clean):
            page.write(fence + reference_list(references), "references")
            fence = ""
        if notation.trim_notice and len(shown) < count:
            page.write(f"{fence}\n\n{notation.trim_notice}", "notice")
    return Written("".join(page.parts), claims, spans, references, tuple(page.additions))


def _insertions(
    request: Request, claims: Sequence[Claim | None], shown: list[int], highest: int, notation: Notation
) -> Iterator[Insertion]:
    answer, marked, known = request.answer, set(), KnownLinks(request.sources)
    if notation.markers or notation.references:
        yield from ((at, text, "marker") for at, text in new_labels(answer, shown, highest))
    unlinked = None
    for number in shown:
        claim = claims[number]
        if claim and not claim.supported and notation.mark:
            if (whole := answer.whole(number)) != unlinked:
                unlinked = whole
                yield from ((at, text, "unlink") for at, text in breaks(answer, whole, known))
            at, mark = placed_mark(answer, number, notation.mark)
            if at not in marked:  # the lines of a formula share one
                marked.add(at)
                yield at, mark, "mark"
        elif claim and notation.markers and (place := marker_place(answer, number)):
            own = sorted({citation.reference for citation in claim.citations if citation.reference})
            if own:
                yield place[0], place[1] + " ".join(f"[{n}]" for n in own), "marker"


class _Page:
    """Copies an answer from start to end, with the insertions that it passes."""

    def __init__(self, text: str, insertions: Iterable[Insertion]) -> None:
        self._text, self._at, self._length = text, 0, 0
        self._waiting = deque(sorted(insertions, key=lambda insertion: insertion[0]))
        self.parts: list[str] = []
        self.additions: list[Addition] = []

    def write(self, text: str, kind: AdditionKind | None = None) -> None:
        if kind:
            self.additions.append(Addition(self._length, self._length + len(text), kind))
        self.parts.append(text)
        self._length += len(text)

    def copy(self, end: int, before_insertions: bool = False) -> int:
        """Go on up to `end`, and give the length so far."""
        while self._waiting and self._waiting[0][0] <= end - before_insertions:
            at, text, kind = self._waiting.popleft()
            self.write(self._text[self._at : at])
            self.write(text, kind)
            self._at = at
        self.write(self._text[self._at : end])
        self._at = end
        return self._length

    def skip(self, end: int, in_its_place: str) -> None:
        self.write(in_its_place)
        self._at = end
