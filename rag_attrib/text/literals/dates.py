"""Dates, in figures or with the month's name."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import regex

from .lexicon import LETTER, fold, months


class Day(NamedTuple):
    """Zero stands for a part that isn't given."""

    year: int
    month: int
    day: int


class Date(NamedTuple):
    """03/04/2025 has two `days`. A month's name alone isn't `sure`: it may be a person's."""

    start: int
    end: int
    days: tuple[Day, ...]
    sure: bool = True


_DAY = r"(?P<day>3[01]|[12][0-9]|0?[1-9])(?![0-9])"
_MONTH = r"(?P<month>1[0-2]|0?[1-9])(?![0-9])"
_YEAR = r"(?P<year>[12][0-9]{3})(?![0-9])"
_FIGURES = regex.compile(
    rf"(?<![0-9]|[0-9][.,/-]|\bv)(?:{_YEAR}(?P<mark>[-/.]){_MONTH}(?P=mark){_DAY}"
    rf"|(?P<first>[0-3]?[0-9])(?:(?P<mark>[-/.])(?P<second>[0-3]?[0-9])(?P=mark){_YEAR}"
    rf"|/(?P<second>[0-3]?[0-9])/(?P<year>[0-9]{{2}})\b|(?<=\d\d)\.(?P<second>[01][0-9])\.(?P<year>[0-9]{{2}})\b)"
    rf"|(?:{_YEAR} ?[年년] ?)?{_MONTH} ?[月월](?: ?{_DAY} ?[日号號일])?)(?![./-][0-9]+[./-](?![0-9]{{2}}))"
)
_WORD = regex.compile(rf"{LETTER}{{3,}}", regex.V1)
_DAY_BEFORE = regex.compile(rf"(?r)(?<![\w.,:$]){_DAY}(?:st|nd|rd|th|er|-?го|[.º°])?(?: of | de |[ -])$")
_REST = regex.compile(rf"\.?(?: (?:the )?{_DAY}(?:st|nd|rd|th)?(?![\w%]|[:.,][0-9]))?")
_YEAR_AFTER = regex.compile(rf"\.?(?:,? | of | del? |-){_YEAR}")


def find_dates(text: str) -> list[Date]:
    return sorted([*_in_figures(text), *_named(text)])


def _in_figures(text: str) -> Iterator[Date]:
    for match in _FIGURES.finditer(text):
        year, month, day, first, second = (int(match[n] or 0) for n in ("year", "month", "day", "first", "second"))
        year += 0 if not match["year"] or year > 99 else 2000 if year < 50 else 1900
        orders = [(month, day)] if month else [(second, first), (first, second)]
        if days := tuple(Day(year, m, d) for m, d in orders if 1 <= m <= 12 and d <= 31):
            yield Date(*match.span(), days)


def _named(text: str) -> Iterator[Date]:
    for word in _WORD.finditer(text):
        name, (start, end) = fold(word[0]), word.span()
        month = months().get(name) or months().get(name + text[end : end + 1])
        if not month or word[0] in ("may", "march", "mar"):
            continue
        day = _DAY_BEFORE.search(text, max(0, start - 10), start)
        if day:
            start = day.start()
        elif (day := _REST.match(text, end)) and day["day"]:
            end = day.end()
        year = _YEAR_AFTER.match(text, end)
        found = Day(int(year["year"]) if year else 0, month, int(day["day"] or 0) if day else 0)
        yield Date(start, year.end() if year else end, (found,), bool(found.year or found.day))
