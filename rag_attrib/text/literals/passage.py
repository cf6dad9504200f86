"""The literals of a text that others are checked against. Each family is read on first use, and generously."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import regex

from ..maths import plain_maths
from ..reprs import with_plain_dates
from . import grammar
from .addresses import Link, Phone, find_links, find_phones
from .code import PLACEHOLDER, Code, find_identifiers
from .dates import Date, Day, find_dates
from .lexicon import CALENDAR, CLOCK, LABEL, PLAIN, UNITS, plain
from .quantities import Amount, Quantity, find_quantities, pieces
from .times import DAY, Time, find_times

_ESCAPE = regex.compile(r"\\[nrt](?![a-z])|\\(?=[/_*$%.-])")
_HOURS = regex.compile(
    r"(?<![\d.,:])(\d\d?)(?:\.(\d\d))? ?h?(?: ?[-–~] ?| \p{L}{1,5} (?:las? )?)(\d\d?)(?:\.(\d\d))?(?!\d)"
)
_STEPS = regex.compile(r"[/\\?&=#]")
_SLOT = regex.compile(PLACEHOLDER)
_VARIABLE = regex.compile(r"<[\w-]+>|\$?\{\w+\}")  # it names no place, so it may stand for any step


def without(text: str, found: Iterable[Link | Phone | Code | Date | Time]) -> str:
    """`text` with these spans struck out, so that no other family reads them."""
    kept = list(text)
    for literal in found:
        kept[literal.start : literal.end] = "¦" * (literal.end - literal.start)
    return "".join(kept)


class Passage:
    def __init__(self, text: str) -> None:
        self._written = text

    @cached_property
    def text(self) -> str:
        """Without the escapes of JSON and Markdown, and LaTeX's markup."""
        return _ESCAPE.sub(
            lambda escape: " " * (len(escape[0]) - 1), plain(plain_maths(with_plain_dates(self._written)))
        )

    @cached_property
    def links(self) -> list[Link]:
        return find_links(self.text)

    @cached_property
    def phones(self) -> list[Phone]:
        return list(find_phones(self.text))

    @cached_property
    def dates(self) -> list[Date]:
        return find_dates(self.text)

    @cached_property
    def days(self) -> set[Day]:
        return {day for date in self.dates for day in date.days}

    @cached_property
    def times(self) -> list[Time]:
        return list(find_times(self.text))

    @cached_property
    def minutes(self) -> set[int]:
        """Its times of day, with those of "open from 8 to 18"."""
        found = {minute for time in self.times for minute in time.minutes}
        for match in _HOURS.finditer(without(self.text, [*self.dates, *self.times])):
            for hour, minute in (match.group(1, 2), match.group(3, 4)):
                found |= on_either_clock(int(hour) + int(minute or 0) / 100)
        return found

    @cached_property
    def quantities(self) -> list[Quantity]:
        dates, times = (date for date in self.dates if date.sure), (time for time in self.times if time.sure)
        found = find_quantities(without(self.text, [*dates, *times]))
        named = [*self.links, *(phone for phone in self.phones if phone.sure), *find_identifiers(self.text)]
        spans = [name[:2] for name in named] + [m.span() for m in grammar.LABELS.finditer(self.text)]
        labelled = {at for span in spans for at in range(*span)}
        for quantity in found:
            if quantity.unit == PLAIN and quantity.start in labelled:
                quantity.amounts = [Amount(amount.value, LABEL) for amount in quantity.amounts]
        return found

    @cached_property
    def amounts(self) -> set[tuple[Amount, int]]:
        """Each with its sign. The parts of dates and times are among them, but are no prices or durations."""
        parts = [Amount(day.year, UNITS["year"]) for day in self.days if day.year]
        # Without its year, "31.03." reads as a number.
        parts += [Amount(part, CALENDAR) for _, m, d in self.days if d for part in (m, d, d + m / 100)]
        for hour, minute in {divmod(minute, 60) for time in self.times for minute in time.minutes}:
            parts += [Amount(h + minute / 100, CLOCK) for h in (hour or 24, hour % 12 or 12)]
        scales = {q.value for q in self.quantities if q.spelled and q.value in (1e3, 1e6, 1e9)}  # a table "in millions"
        parts += [Amount(q.value * scale) for scale in scales for q in self.quantities if not q.noun]
        stated = {(amount, quantity.sign) for quantity in self.quantities for amount in quantity.amounts}
        return stated | {(amount, 0) for amount in (*parts, *pieces(self.text))}

    def search(self, pattern: str, flags: int = 0) -> bool:
        return bool(regex.search(pattern, self.text, flags))

    def has_word(self, word: str) -> bool:
        """One that starts or ends with a joint, such as `x-`, is a piece of a name."""
        return self.search(rf"(?<![a-z0-9_](?![_-])){regex.escape(word)}(?!(?<![_-])[a-z0-9_])", regex.I)


def on_either_clock(written: float) -> set[int]:
    """The times that a bare 5 or 17.30 may be."""
    hour, minute = divmod(round(written * 100), 100)
    hours = () if hour > 24 or minute > 59 else (hour,) if hour > 12 else (hour, hour + 12)
    return {(h * 60 + minute) % DAY for h in hours}


def fillings(path: str, template: str) -> list[tuple[str, str]] | None:
    """What `path` puts in each placeholder of `template`, or None if they differ elsewhere."""
    own, other = _STEPS.split(path), _STEPS.split(template)
    differing = [(a, b) for a, b in zip(own, other, strict=False) if a != b and not _VARIABLE.fullmatch(a)]
    if len(own) != len(other) or not all(_SLOT.search(b) for _, b in differing):
        return None
    return [(a, b) for a, b in differing if not regex.match(r"[<{:$]|[A-Z_]+$", a)]
