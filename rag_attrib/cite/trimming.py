"""Which segments of an answer are left, once its unsupported claims and whatever leans on them have gone."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence

import regex

from ..core.verdict import Claim
from ..text.claims import Answer
from ..text.outline import asks, bullet, introduces, line_depth
from ..text.pronouns import has_subject, names_something, points_back
from ..text.source_text import plain
from .placing import held_from

# "2.", "(2)", "## 2.", "**Step 2:**", "第2步："
_STEP = regex.compile(r"[\s>#*_-]*(?P<label>\p{L}{1,12} ?)?\(?(?P<number>\d\d?)\p{L}?[*_]*(?:[.):．：、]| [–—-])(?!\d)")
_STOPPED = regex.compile(r"(?r)[\p{STerm}:：…](?:[\W\d_]|</\w+>){0,12}$")
_LINE_GOES_ON = regex.compile(r"[^\w\n]*\w")
_BOX_TITLE = regex.compile(r"\[!\w+\]$|(?:<details\b[^<>]*>\s*)?<summary\b")
_QUOTE_ENDS = regex.compile(r"\n(?![ \t]*>)")
_LONGEST_ROW = 2000
_WORD = regex.compile(r"\w")


def kept_segments(answer: Answer, claims: Sequence[Claim | None]) -> list[bool]:
    """For each segment, whether it is shown. In an unfinished answer, none is that later text could take back."""
    needs = _needs(answer)
    steps = _steps(answer, needs)
    kept: list[bool] = []
    adrift = False  # whether a pronoun here could stand for something that was dropped
    for unit in _units(answer, steps):
        first = unit[0]
        stays = all(claim.supported for at in unit if (claim := claims[at]))
        stays = stays and all(kept[other] for at in unit for other in needs[at] if other < first)
        stays = stays and not (adrift and _leans(answer, first))
        adrift = not stays or (adrift and "\n" not in _gap(answer, first) and not names_something(answer.text(first)))
        decided = answer.finished or not (_runs_on(answer, unit[-1]) and unit[-1] == len(claims) - 1)
        kept += [stays and decided] * len(unit)
    if not answer.finished:  # a further step may come after any amount of other text
        held = min(held_from(answer), steps[0].start if steps else len(kept))
        kept[held:] = [False] * (len(kept) - held)
        _wait_for_closing_marks(answer, kept)
    _drop_idle_openers(answer, claims, needs, kept)
    return kept


def _wait_for_closing_marks(answer: Answer, kept: list[bool]) -> None:
    """A mark in dropped text has to be written again if it opens something, which only its closing mark tells."""
    for (start, _), closing, _ in answer.enclosures:
        if kept and (closing is None or closing[1] > answer.segments[-1].end):
            after = bisect_right(answer.segments, start, key=lambda segment: segment.start)
            inside = after and start < answer.segments[after - 1].end
            if not all(kept[max(0, after - 1) : after + (not inside)]):
                kept[after:] = [False] * (len(kept) - after)


def _drop_idle_openers(answer: Answer, claims: Sequence[Claim | None], needs: list[set[int]], kept: list[bool]) -> None:
    """A heading, lead-in or table header goes if all that stood under it has gone, or may yet."""
    served: dict[int, bool] = {}
    waiting = not answer.finished
    for number, segment in reversed(list(enumerate(answer.segments))):
        titles = segment.kind in ("heading", "header") or _BOX_TITLE.match(answer.text(number))
        if claims[number] is None or titles or introduces(answer.clean, segment):
            kept[number] = kept[number] and served.get(number, True) and not waiting
        waiting = waiting and not kept[number]
        for other in needs[number]:
            served[other] = served.get(other, False) or kept[number]


def _needs(answer: Answer) -> list[set[int]]:
    """What each segment stands under. This is wider than the outline, since a lead-in need not end in a colon."""
    found: list[set[int]] = []
    last: dict[int, int] = {}  # at each depth that is open, the latest segment
    depth, item, lead, box = 0, None, None, None
    for number, segment in enumerate(answer.segments):
        breaks = _gap(answer, number).count("\n")
        if breaks:
            depth = line_depth(answer.clean, segment)
            last = {level: at for level, at in last.items() if level < depth}
            item, lead = max(last.values(), default=None), lead if breaks == 1 and not depth else None
        if number and (introduces(answer.clean, answer.segments[number - 1]) or asks(answer.text(number - 1))):
            lead = number - 1
        box = None if box is None or _leaves_box(answer, box, number) else box
        found.append({at for at in (answer.parents[number], item, lead, box) if at is not None})
        box = number if _BOX_TITLE.match(answer.text(number)) else box
        if breaks and depth:
            item = number  # an item's first sentence says what the rest is about
        last[depth] = number
    return found


def _leaves_box(answer: Answer, title: int, number: int) -> bool:
    """Whether a `> [!NOTE]` or a `<details>` ends just before this segment."""
    if answer.text(title).startswith("["):
        return bool(_QUOTE_ENDS.search(_gap(answer, number)))
    return "</details>" in answer.text(number - 1) + _gap(answer, number)


def _steps(answer: Answer, needs: list[set[int]]) -> list[range]:
    """Each run of numbered steps, with all that stands under and between them."""
    runs: list[range] = []
    inside: set[int] = set()  # the latest step, and what belongs to it
    previous = 0
    for at, segment in enumerate(answer.segments):
        gap = _gap(answer, at)
        step = _STEP.match(gap.rpartition("\n")[2][-24:] + answer.text(at)[:24]) if segment.kind != "code" else None
        number = int(step["number"]) if step else -1
        belongs = at - 1 in inside and (segment.kind == "code" or (not step and "\n" not in gap))
        if belongs or needs[at] & inside:
            inside.add(at)
            runs[-1] = range(runs[-1].start, at + 1)
        elif runs and (number > previous or number == previous == 1):
            inside, previous, runs[-1] = {at}, number, range(runs[-1].start, at + 1)
        elif step and (number <= 1 or not step["label"]):
            inside, previous = {at}, number
            runs.append(range(at, at + 1))
    return runs


def _units(answer: Answer, steps: list[range]) -> list[list[int]]:
    """Segments in the groups that are shown whole or not at all."""
    tied = {at for run in steps for at in run[1:]}
    units: list[list[int]] = []
    for at in range(len(answer.segments)):
        if not (at in tied or (at and _runs_on(answer, at - 1))):
            units.append([])
        units[-1].append(at)
    return units


def _runs_on(answer: Answer, number: int) -> bool:
    """Whether the segment is only a piece: of a long sentence or row, a formula or a JSON value."""
    (_, end, kind), text = answer.segments[number], answer.text(number)
    whole = kind == "prose" and _STOPPED.search(text)
    goes_on = _LINE_GOES_ON.match(answer.clean, end)
    following = _WORD.search(answer.clean, end)
    enclosed = following and 0 not in answer.verbatim[end - 1 : following.end()]
    cut = number + 1 < len(answer.segments) and answer.continues(number + 1)
    return bool(cut or _in_html_row(answer, number) or enclosed or (goes_on and not whole and kind != "code"))


def _in_html_row(answer: Answer, number: int) -> bool:
    """Whether the next segment may stand in the same `<tr>`. Without one cell, the others would change columns."""
    end, following = answer.segments[number].end, answer.segments[number + 1 : number + 2]
    opened = answer.clean.rfind("<tr", max(0, end - _LONGEST_ROW), end)
    until = following[0].start if following else len(answer.clean)
    return opened >= 0 and not answer.verbatim[opened] and answer.clean.find("</tr", opened, until) < 0


def _leans(answer: Answer, number: int) -> bool:
    """Within a paragraph, a sentence that is not known to stand alone is taken to lean on the one before."""
    segment, text = answer.segments[number], plain(answer.text(number))
    if segment.kind != "prose" or not text:
        return False
    before = answer.clean[max(0, segment.start - 200) : segment.start]
    goes_on = answer.text(number)[0].islower() and answer.verbatim[answer.segments[number - 1].end - 1]  # "where x is"
    fresh = (_gap(answer, number).count("\n") > 1 and not goes_on) or bullet(answer.clean, segment).strip()
    return points_back(text, before) or not (fresh or (has_subject(text, before) and not text[0].islower()))


def _gap(answer: Answer, number: int) -> str:
    """The text between a segment and the one before it. The first stands at the start of a line."""
    start = answer.segments[number].start
    return answer.clean[answer.segments[number - 1].end : start] if number else "\n" + answer.clean[:start]
