"""Times of day, on either clock."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import regex

from .lexicon import LETTER, day_periods

DAY = 24 * 60


class Time(NamedTuple):
    """Minutes after midnight: 5:30 alone has two readings. "Noon" isn't `sure`, since it is also a part of the day."""

    start: int
    end: int
    minutes: tuple[int, ...]
    sure: bool = True


@cache
def _patterns() -> tuple[regex.Pattern[str], regex.Pattern[str], regex.Pattern[str]]:
    names = day_periods()
    leading = [name for name in names if regex.match(r"[\p{Han}\p{Hangul}]", name)]
    time = regex.compile(
        r"(?<![0-9$€£]|[0-9][.,:]|[A-SU-Z])(?P<hour>2[0-4]|[01]?[0-9])(?![0-9])"
        r"(?:(?P<mark>:)(?P<minute>[0-5][0-9]|0)(?::[0-5][0-9])?(?![0-9])|\.(?P<minute>[0-5][0-9])(?![0-9])"
        r"|(?P<mark> ?h ?)(?P<minute>[0-5][0-9])\b(?! ?m)"
        r"| ?(?P<mark>[点點時时시])(?![間间간])(?: ?(?P<minute>[0-5]?[0-9]) ?[分분]?| ?(?P<half>[半반]))?)?"
        r"(?: ?(?P<mark>(?i:Uhr|o'clock|uur(?= 's)))\b)?"
        rf"(?:(?: ?(?:h|heures?|horas?|час(?:а|ов)?))? ?(?P<period>(?i:[ap]\.? ?m\b|\L<names>))(?!{LETTER}))?",
        regex.V1,
        names=list(names),
    )
    named = [name for name, period in names.items() if period in ("noon", "midnight")]
    return (
        time,
        regex.compile(r"(?r)(?P<period>\L<names>) ?$", names=leading),
        regex.compile(rf"(?<!{LETTER})\L<names>(?!{LETTER})", regex.V1 | regex.I, names=named),
    )


def find_times(text: str) -> Iterator[Time]:
    time, leading, named = _patterns()
    for match in time.finditer(text):
        before = leading.search(text, max(0, match.start() - 4), match.start()) if match["mark"] else None
        period = (before or match)["period"] or ""
        if period == "am" and regex.match(r" (?:\d+\. |\p{Lu}\p{Ll}+(?:tag|woch|ende)\b)", text, pos=match.end()):
            period = ""  # German's "um 17 Uhr am Montag"
        if match["mark"] or period:
            minute = 30 if match["half"] else int(match["minute"] or 0)
            counts = match["mark"] in ("点", "點") and not (period or minute)  # also "points" and "items"
            hours = _hours(match["hour"], period.lower())
            yield Time((before or match).start(), match.end(), tuple(h * 60 + minute for h in hours), not counts)
    for match in named.finditer(text):
        yield Time(*match.span(), (DAY // 2 if day_periods().get(match[0].lower()) == "noon" else 0,), sure=False)


def _hours(written: str, name: str) -> tuple[int, ...]:
    hour, period = int(written), day_periods().get(name) or regex.sub(r"\W", "", name)
    if hour > 12 or hour == 0 or (written[0] == "0" and not period):
        return (hour % 24,)
    if period in ("am", "pm") and (hour < 12 or len(name) < 5):  # "12 in the evening" is midnight
        return (hour % 12 + 12 * (period == "pm"),)
    return hour, (hour + 12) % 24
