"""Does a number that no source states follow from those at hand?

Enough steps reach any number from any others, so the search is narrow. Units must agree, no number is used twice, and
the longer the working, the more of it the user or the answer must have named.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import chain, combinations, pairwise, permutations, product
from typing import NamedTuple

from ..text.literals.dates import Day
from ..text.literals.lexicon import PERCENT, PLAIN, UNITS, Unit
from ..text.literals.quantities import Amount, Quantity
from ..text.literals.times import DAY

_MOST_OPERANDS = 8
_PERIODS = [("year", "month", 12), ("year", "week", 52), ("year", "day", 365), ("month", "day", 30), ("week", "day", 7)]


class Operand(NamedTuple):
    """`given` by the user or by an earlier step, `shown` in the claim, or else only in the evidence."""

    value: float
    unit: Unit
    noun: str = ""
    given: bool = False
    shown: bool = False
    implied: bool = False  # said with no numeral, as in "a month"

    @property
    def named(self) -> bool:
        return self.given or self.shown


class Term(NamedTuple):
    value: float
    working: str
    used: frozenset[Operand]

    def __call__(self, sign: str, other: Term) -> Term:
        """One step more. Its value is NaN if it uses a number twice, so that it equals nothing."""
        a, b = self.value, other.value
        value = {"+": a + b, "−": a - b, "×": a * b, "÷": a / b if b else math.nan}[sign]
        left, right = (
            f"({t.working})"
            if {"+", "−"} & set(t.working) and (sign in "×÷" or (sign == "−" and t is other))
            else t.working
            for t in (self, other)
        )
        return Term(math.nan if self.used & other.used else value, f"{left} {sign} {right}", self.used | other.used)

    @property
    def unnamed(self) -> int:
        return sum(not operand.named for operand in self.used)

    @property
    def is_called_for(self) -> bool:
        return not self.unnamed or any(operand.given for operand in self.used)


def derive(target: Quantity, operands: Sequence[Operand], about: bool, copied: bool) -> str | None:
    """The working that gives `target`, which the claim may have called `about` so much.

    If the words before it are `copied` from before a number of the evidence, it is likely that number, misquoted.
    """
    for amount in target.amounts[:3]:
        for operand in operands:
            if _restates(amount, target.step, operand, about):
                return f"{_shown(operand.value)} ≈ {_shown(amount.value)}" if operand.value != amount.value else ""
        slack = min((_last_place(amount.value, target.step) if about else target.step) / 2, amount.value / 20)
        for term in _terms(amount.unit, operands):
            off = abs(term.value - amount.value)
            uneven = round(term.value * 100, 6) % 1 or term.working.endswith("× 100")  # so it has to be rounded
            rounded = off <= slack and (slack < 0.01 or ((about or uneven) and len(term.used) < 3))
            if (off < 1e-6 or rounded) and (not copied or term.is_called_for):
                return f"{term.working} {'=' if off < 1e-6 else '≈'} {_shown(amount.value)}"
    return None


def _restates(amount: Amount, step: float, operand: Operand, about: bool) -> bool:
    """Whether `amount` is the operand in another unit, or rounded."""
    value, unit, place = operand.value, operand.unit, _last_place(amount.value, step)
    converted = unit.fits(amount.unit) and unit.size != amount.unit.size
    if unit.kind == amount.unit.kind == "temperature" and not unit.fits(amount.unit):
        other = [s * value * 1.8 + 32 if "celsius" in unit.names else (s * value - 32) / 1.8 for s in (1, -1)]
        return any(abs(abs(degrees) - amount.value) <= max(0.5, min(place / 2, amount.value / 20)) for degrees in other)
    if converted:
        value *= unit.size / amount.unit.size
    elif operand.implied:
        return amount.equals(Amount(value, unit))
    elif not unit.fits(amount.unit) and (PLAIN not in (unit, amount.unit) or not (about or value % 1)):
        return False
    off = abs(value - amount.value)
    if about:
        return off + converted > 0 and off < place and off <= value / 7
    if converted:
        exact = unit.kind != "digital" and not round(value, 6) % 1  # a kilobyte may be 1,024 bytes
        return off <= (1e-6 if exact else min(max(place / 2, value / 40), value / 10))
    return 0 < off <= place / 2 and off <= value / 40 and (place == step or amount.value >= 1000)


def _last_place(value: float, step: float) -> float:
    """The worth of the last digit that isn't zero."""
    while value and round(value / step) % 10 == 0 and step < value:
        step *= 10
    return step


def _shown(value: float) -> str:
    return f"{value:.{2 if value >= 1 else 6}f}".rstrip("0").rstrip(".")


def _term(operand: Operand, unit: Unit = PLAIN) -> Term:
    value = operand.value * (operand.unit.size / unit.size if unit.kind and unit.fits(operand.unit) else 1)
    if operand.unit == PERCENT and unit != PERCENT:
        return Term(value / 100, f"{_shown(value)}%", frozenset({operand}))
    return Term(value, _shown(value), frozenset({operand}))


def _terms(unit: Unit, operands: Sequence[Operand]) -> Iterator[Term]:
    """Every result in `unit` worth trying, the simplest first."""
    stated = [o for o in operands if not o.implied and o.value and (o.value != 1 or o.unit.kind)]
    alike = [o for o in stated if o.unit.fits(unit) and not _is_year(o)]
    if unit != PLAIN:  # a table gives its unit apart from its numbers, and a user may leave it out
        bare = [o for o in stated if o.unit == PLAIN and (not o.noun or o.value > 100) and not _is_year(o)]
        alike += [o for o in bare if not o.shown and not any(other.given == o.given for other in alike)]
    bases = [_term(operand, unit) for operand in alike[:_MOST_OPERANDS]]
    rates = [base for base, o in zip(bases, alike, strict=False) if unit.kind != "duration" or o.unit == unit]
    shares = [_term(o) for o in operands if o.unit == PERCENT and unit != PERCENT][:3]
    counts = _counts(unit, operands)

    sums = [a(sign, b) for a, b in permutations(bases, 2) for sign in "+−"]
    products = [a("×", b) for a, b in product(rates, counts + shares)]
    changed = [a(sign, _free(a("×", share), a)) for a, share in product(rates, shares) for sign in "+−"]
    parts = [a("÷", b) for a, b in product(rates, counts) if unit.kind not in ("", "duration")]
    # Nearly every small number is one step from two others. Those of the evidence are tried if they are prices, or
    # are compared: neighbours, of which neither dwarfs the other.
    compared = [a.used | b.used for a, b in pairwise(bases) if 0.1 < a.value / b.value < 10 and unit.kind != "duration"]
    for term in chain(sums, products, changed, parts):
        if term.is_called_for or unit.kind == "money" or (term.used in compared and term.value > 12):
            yield term
    yield from _ratios(unit, stated)

    one = Term(1, "1", frozenset())
    longer = chain(
        (a(sign, b) for a, b in product(products + changed, bases) for sign in "+−"),
        (b("−", a) for a, b in product(products + sums, bases) if "−" not in a.working),
        (a("+", b) for a, b in combinations(products, 2)),
        (
            a("+", b("×", n("−", one))) for (a, b), n in product(pairwise(bases), counts)
        ),  # the first hour, then the rest
        (a("×", b) for a, b in product(products + changed + sums, counts + shares)),
        (a(sign, _free(a("×", share), a)) for a, share in product(products + sums, shares) for sign in "+−"),
        (_total(group) for size in (3, 4, 5) for group in combinations(bases, size)),
    )
    # A claim that names one of its prices is showing its working, and would name the others.
    most = 0 if unit.kind != "money" or any(operand.shown for operand in alike) else 2
    yield from (term for term in longer if term.unnamed <= most and (unit.kind == "money" or len(term.used) < 4))
    if 2 < len(bases) < 6 and unit.kind == "money":
        yield _total(bases)


def _free(term: Term, of: Term) -> Term:
    return term._replace(used=term.used - of.used)


def _total(terms: Sequence[Term]) -> Term:
    return terms[0] if len(terms) == 1 else _total(terms[:-1])("+", terms[-1])


def _counts(unit: Unit, operands: Sequence[Operand]) -> list[Term]:
    """What a rate may be multiplied by: a number that was named, the part of it over an allowance, or a period."""
    others = [o for o in operands if o.unit != PERCENT and _may_count(o.unit, unit)]
    named = [o for o in others if o.named and o.value not in (0, 1) and not (o.implied and o.unit.kind)][:4]
    # If nobody named a number, it is the evidence's own: "3 shirts at £3 each".
    listed = [o for o in others if not o.implied and o.noun and o.value % 1 == 0 and unit.kind == "money"][:2]
    counts = [_term(operand) for operand in named or listed]
    spoken = {operand.unit for operand in operands}
    for operand, other in product(named, others[: 2 * _MOST_OPERANDS]):
        if (
            other.unit.fits(operand.unit)
            and not other.implied
            and (other.unit.kind or other.noun[:4] == operand.noun[:4])
        ):
            counts.append(_term(operand)("−", _term(other, operand.unit)))
        elif (
            other.implied
            and other.unit.fits(operand.unit)
            and other.value == 1
            and operand.unit.size * operand.value > other.unit.size != operand.unit.size
        ):
            counts.append(_term(operand, other.unit))  # 90 minutes, at a rate by the hour
    for longer, shorter, times in _PERIODS:
        if {UNITS[longer], UNITS[shorter]} <= spoken and any(o.implied and o.unit == UNITS[shorter] for o in operands):
            counts.append(_term(Operand(times, PLAIN, longer, given=True)))
    return [count for count in counts if count.value > 0 and count.value != 1][:_MOST_OPERANDS]


def _may_count(count: Unit, unit: Unit) -> bool:
    """Days may be earned by the month, but dollars aren't paid by the dollar."""
    if count.kind == unit.kind:
        return unit == PLAIN or (unit.kind == "duration" and count.size > unit.size)
    return count == PLAIN or (count.kind != "money" and unit.kind != "duration")


def _ratios(unit: Unit, stated: Sequence[Operand]) -> Iterator[Term]:
    """A share or a change in percent, how many of one amount go into another, or the years between two years."""
    hundred = Term(100, "100", frozenset())
    if unit == PERCENT:
        yield from (hundred("−", _term(o, unit)) for o in stated if o.unit == PERCENT)
    for first, second in permutations(stated[: 2 * _MOST_OPERANDS], 2):
        a, b = _term(first, second.unit), _term(second)
        if _is_year(first) or _is_year(second):
            if (
                _is_year(first)
                and unit in (PLAIN, UNITS["year"])
                and (_is_year(second) or second.unit == UNITS["year"])
            ):
                yield from (_term(first)(sign, b) for sign in "+−")
        elif not first.unit.fits(second.unit) or first.unit == PERCENT:
            continue
        elif unit == PERCENT and (
            first.unit.kind or first.named or abs(stated.index(first) - stated.index(second)) == 1
        ):
            yield from (share("÷", whole)("×", hundred) for share, whole in ((a, b), (a("−", b), b), (a("−", b), a)))
        elif unit.kind in ("", "duration") and first.given and (unit == PLAIN or first.unit.kind != unit.kind):
            quotient = a("÷", b)
            yield quotient
            if (
                quotient.value % 1 and first.unit.kind != "duration" and 1 < quotient.value < 1e9
            ):  # whole boxes or calls
                yield from (quotient._replace(value=f(quotient.value)) for f in (math.ceil, math.floor))


def _is_year(operand: Operand) -> bool:
    return operand.unit in (PLAIN, UNITS["year"]) and 1000 < operand.value < 2200 and not operand.value % 1


def spans(days: Sequence[Day], times: Sequence[int]) -> Iterator[tuple[Amount, str]]:
    """The time from one date or time of day to another, with its working."""
    for first, last in permutations(days[:_MOST_OPERANDS], 2):
        if (start := _date(first, last.year)) and (end := _date(last, start.year)) and start < end:
            for count in ((end - start).days, (end - start).days + 1):  # a stay counts nights, and a course both ends
                yield Amount(count, UNITS["day"]), f"{start:%m-%d} to {end:%m-%d} = {count} days"
    for early, late in permutations(times[:_MOST_OPERANDS], 2):
        hours = (late - early) % DAY / 60
        yield Amount(hours, UNITS["hour"]), f"{_clock(early)} to {_clock(late)} = {_shown(hours)} h"


def derive_day(target: Day, days: Sequence[Day], operands: Sequence[Operand]) -> str | None:
    """A known date, moved by a known duration."""
    lengths = [o for o in operands if o.unit.kind == "duration" and o.unit.size >= UNITS["day"].size and o.value < 1000]
    for day, length, sign in product(days[:_MOST_OPERANDS], lengths[:_MOST_OPERANDS], (1, -1)):
        if not (start := _date(day._replace(day=day.day or 1), target.year)):
            continue
        months = length.value * length.unit.size / UNITS["month"].size
        if length.unit.size >= UNITS["month"].size:
            year, month = divmod(start.year * 12 + start.month - 1 + sign * round(months), 12)
            end = _date(Day(year, month + 1, 1), 0)
            end = end and end + timedelta(start.day - 1)
        else:
            end = start + timedelta(sign * length.value * length.unit.size / UNITS["day"].size)
        for last in (end, end - timedelta(sign)) if end and (day.day or not target.day) else ():
            if last.month == target.month and target.day in (0, last.day) and target.year in (0, last.year):
                return f"{start:%m-%d} {'+' if sign > 0 else '−'} {_shown(length.value)} = {last:%m-%d}"
    return None


def derive_time(target: Sequence[int], times: Sequence[int], operands: Sequence[Operand]) -> str | None:
    """A known time of day, moved by a known duration."""
    lengths = [o.value * o.unit.size / 60 for o in operands if o.unit in (UNITS["hour"], UNITS["minute"])]
    for start, length, sign in product(times[:_MOST_OPERANDS], lengths[:_MOST_OPERANDS], (1, -1)):
        if (end := round(start + sign * length) % DAY) in target:
            return f"{_clock(start)} {'+' if sign > 0 else '−'} {_shown(length)} min = {_clock(end)}"
    return None


def _date(day: Day, year: int) -> date | None:
    try:
        return date(day.year or year or 2001, day.month, day.day)
    except ValueError:
        return None


def _clock(minutes: int) -> str:
    return f"{minutes // 60}:{minutes % 60:02}"
