"""Does a number that no source states follow from those at hand?

Enough steps reach any number from any others, so the search is narrow. Units must agree, no number is used twice, and
the longer the working, the more of it the user or the answer must have named.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from functools import reduce
from itertools import chain, combinations, pairwise, permutations, product
from typing import NamedTuple

import regex

from ..text.literals.dates import Day
from ..text.literals.grammar import AND
from ..text.literals.lexicon import PERCENT, PLAIN, UNITS, Unit, fold
from ..text.literals.quantities import Amount, Quantity
from ..text.literals.times import DAY

_MOST_OPERANDS = 8
_DAY, _MONTH = UNITS["day"].size, UNITS["month"].size
_LISTED = regex.compile(
    r"(?:(?P<item>(?<![^ ])(?:[-*•]|\d\d?\.) (?:(?! (?:[-*•]|\d\d?\.) |[§…]).){1,200}+) ?){3,}"
    rf"|(?P<item>, |、)(?:(?P<item>[^,、.。;§]{{1,40}}+)(?:, |、))+(?P<item>\w)(?:[^,、.。;§]{{1,40}}?(?P<item>{AND}))?"
)
_SIGNS = str.maketrans("-x*/", "−××÷")


class Operand(NamedTuple):
    """`given` by the user or by an earlier step, `shown` in the claim, or else only in the evidence."""

    value: float
    unit: Unit
    noun: str = ""
    given: bool = False
    shown: bool = False
    implied: bool = False  # said with no numeral, as in "a month"
    per: float = 0  # the seconds that a rate is for
    year: bool = False

    @property
    def named(self) -> bool:
        return self.given or self.shown


class Wording(NamedTuple):
    """How the claim puts a number. If its words are `copied` from before another number, it is likely a misquote."""

    about: bool = False
    copied: bool = False
    combines: bool = False
    per: float = 0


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

    def changed(self, sign: str, share: Term) -> Term:
        """More or less a share of itself."""
        return self(sign, self("×", share)._replace(used=share.used))

    @property
    def given(self) -> bool:
        return any(operand.given for operand in self.used)

    @property
    def is_called_for(self) -> bool:
        return self.given or all(operand.shown for operand in self.used)


def derive(target: Quantity, operands: Sequence[Operand], said: Wording) -> str | None:
    """The working that gives `target`."""
    for amount in target.amounts[:3]:
        for operand in operands:
            if _restates(amount, target.step, operand, said.about):
                return f"{_shown(operand.value)} ≈ {_shown(amount.value)}" if operand.value != amount.value else ""
        slack = min((_last_place(amount.value, target.step) if said.about else target.step) / 2, amount.value / 20)
        shown = {o for o in operands if o.shown and not o.implied and o.value != 1}
        if len(shown) < 2 or not any(o.unit.fits(amount.unit) for o in shown):
            shown = set()  # too few to be a working
        for term in _terms(amount.unit, operands, said):
            off = abs(term.value - amount.value)
            uneven = round(term.value * 100, 6) % 1 or term.working.endswith("× 100")  # so it has to be rounded
            rounded = off <= slack and (slack < 0.01 or ((said.about or uneven) and len(term.used) < 3))
            follows = not shown or (term.used & shown and (term.is_called_for or len(term.used & shown) > 1))
            if (
                (off < 1e-6 or rounded)
                and follows
                and (not said.copied or term.given or (said.combines and term.is_called_for))
            ):
                return f"{term.working} {'=' if off < 1e-6 else '≈'} {_shown(amount.value)}"
    return None


def balances(first: Quantity, sign: str, second: Quantity, result: Quantity) -> bool:
    """Whether a sum that is written out is right. One that converts a unit, or adds a share, isn't judged."""
    units, sign = {first.unit, second.unit, result.unit}, sign.translate(_SIGNS)
    if (
        len({u.kind for u in units}) < len(units)
        or (len(units) > 1 and sign in "+−")
        or (result.unit == PERCENT and sign in "×÷")
    ):
        return True
    periods = (1, 4, 7, 12, 24, 30, 52, 60, 365) if any(u.kind == "duration" for u in units) else (1,)  # $9 × 1 year
    unit = result.unit if result.unit == PERCENT else PLAIN
    values = (
        _term(Operand(*a), unit)(sign, _term(Operand(*b), unit)).value
        for a, b in product(first.amounts, second.amounts)
    )
    return any(
        abs(abs(value) * times**power - c.value) < result.step
        for value, times, power, c in product(values, periods, (1, -1), result.amounts)
    )


def _restates(amount: Amount, step: float, operand: Operand, about: bool) -> bool:
    """Whether `amount` is the operand in another unit, or rounded."""
    value, unit, place = operand.value, operand.unit, _last_place(amount.value, step)
    converted = unit.fits(amount.unit) and unit.size != amount.unit.size
    if unit.kind == amount.unit.kind == "temperature" and not unit.fits(amount.unit):
        other = [s * value * 1.8 + 32 if "celsius" in unit.names else (s * value - 32) / 1.8 for s in (1, -1)]
        return any(abs(abs(degrees) - amount.value) <= max(0.5, min(place / 2, amount.value / 20)) for degrees in other)
    setting = unit == PLAIN and not operand.noun and amount.unit.kind == "duration"
    if setting and any(amount.equals(Amount(value, UNITS[name])) for name in ("second", "millisecond")):
        return True
    if converted or (unit == PLAIN and amount.unit == PERCENT and value < 1 and amount.value > 10 * value):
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


def _terms(unit: Unit, operands: Sequence[Operand], said: Wording) -> Iterator[Term]:
    """Every result in `unit` worth trying, the simplest first."""
    stated = [o for o in operands if not o.implied and o.value and (o.value != 1 or o.unit.kind)]
    alike = [o for o in stated if o.unit.fits(unit) and not o.year]
    if unit != PLAIN:  # a table gives its unit apart from its numbers, and a user may leave it out
        bare = [o for o in stated if o.unit == PLAIN and (not o.noun or o.value > 100) and not o.year]
        alike += [o for o in bare if o.given or not (o.shown or any(not other.given for other in alike))]
    alike, money = alike[:_MOST_OPERANDS], unit.kind == "money"
    bases = [_term(operand, unit) for operand in alike]
    rates = [base for base, o in zip(bases, alike, strict=True) if unit.kind != "duration" or o.unit == unit]
    fractions = (50, 25) if any(o.given for o in alike) else (50,)  # "quarter" is mostly a period
    shares = [_term(o) for o in operands if o.unit == PERCENT != unit and (not o.implied or o.value in fractions)][:3]
    counts = _counts(unit, operands, said.combines)

    sums = [a(sign, b) for a, b in permutations(bases, 2) for sign in "+−"]
    products = [term for base in bases for term in _carried(base, unit, operands, said.per)]
    products += [a("×", b) for a, b in product(rates, counts + shares)]
    changed = [a.changed(sign, share) for a, share in product(rates, shares) for sign in "+−"]
    parts = [a("÷", b) for a, b in product(rates, counts) if unit.kind not in ("", "duration")]
    # Nearly every small number is one step from two others, so those that nobody named need a reason.
    yield from (t for t in chain(sums, products, changed, parts) if t.is_called_for or money or said.combines)
    yield from _ratios(unit, stated)

    excesses = [(a, b, a("−", b)) for a, b in permutations(bases, 2) if a.value > b.value and a.is_called_for]
    totals = [reduce(lambda a, b: a("+", b), group) for size in (3, 4, 5) for group in combinations(bases, size)]
    longer = chain(
        (a(sign, b) for a, b in product(products + changed, bases) for sign in "+−"),
        (b("−", a) for a, b in product(products + sums, bases) if "−" not in a.working),
        (a("+", b) for a, b in combinations(products, 2)),
        (term for total in sums for term in _carried(total, unit, operands, said.per)),
        (a("+", b("×", n("−", _number(1)))) for (a, b), n in product(pairwise(bases), counts)),  # a dearer first hour
        (a("×", b) for a, b in product(products + changed + sums, counts + shares)),
        (a.changed(sign, share) for a, share in product(products + sums, shares) for sign in "+−"),
        # What is left to pay after a deductible, whether the share is one's own or the other side's.
        (b._replace(used=frozenset())("+", over("×", share)) for (_, b, over), share in product(excesses, shares)),
        (a._replace(used=frozenset())("−", over("×", share)) for (a, _, over), share in product(excesses, shares)),
        totals,
    )
    # A claim that names one of the sources' prices is showing its working, and would name the others.
    shows = any(o.shown and not o.given for o in alike)
    for term in longer:
        applies = term.given and any(o.unit == PERCENT for o in term.used)  # the sources' terms to the user's figure
        most = 2 if applies or (money and not shows) else 0
        if sum(not o.named for o in term.used) <= most and (money or len(term.used) < 4):
            yield term
    yield from (total for total in totals if money and len(total.used) == len(bases))


def _number(value: float) -> Term:
    return Term(value, _shown(value), frozenset())


def _carried(rate: Term, unit: Unit, operands: Sequence[Operand], per: float) -> Iterator[Term]:
    """A rate over the period that the claim gives it for, or over a length of time that was named."""
    lengths = [o for o in operands if o.unit.kind == "duration" and o not in rate.used]
    unsaid = {o.unit.size for o in lengths if o.implied and not o.named}  # "All prices are monthly."
    periods = {o.per for o in rate.used if o.per} or (unsaid if unit.kind == "money" else set())
    if len(periods) != 1:
        return
    own = periods.pop()
    wanted = [Operand(1, Unit("duration", per), given=True, implied=True)] if per and per != own else []
    for length in wanted + [o for o in lengths if o.named and not (o.implied and wanted)][:4]:
        short, long = sorted((own, length.unit.size))
        times = round(long / short) if long < _DAY or short > _DAY else round(long / _DAY) * _DAY / short
        term = rate("×" if long > own else "÷", _number(times)) if times != 1 else rate
        term = term("×", _term(length)) if length.value != 1 else term
        yield term._replace(used=term.used | {length._replace(given=True) if length.implied else length})


def _counts(unit: Unit, operands: Sequence[Operand], combines: bool) -> list[Term]:
    """What a rate may be multiplied by: a number that was named, the part over an allowance, or so many lots."""
    if unit.kind == "duration":  # days may be earned by the month, but dollars aren't paid by the dollar
        others = [o for o in operands if o.unit == PLAIN or (o.unit.kind == unit.kind and o.unit.size > unit.size)]
    else:
        others = [o for o in operands if o.unit == PLAIN or o.unit.kind not in (unit.kind, "money", PERCENT.kind)]
    named = [o for o in others if o.named and o.value not in (0, 1) and not (o.implied and o.unit.kind)][:4]
    # If nobody named a number, it is the evidence's own: "3 shirts at £3 each".
    listed = [o for o in others if not (o.implied or o.named or o.value % 1) and (o.noun or combines) and o.value > 1]
    counts = [_term(o) for o in named + listed[:2] * (unit.kind == "money" and (combines or not named))]
    for operand, other in product(named, others[: 2 * _MOST_OPERANDS]):
        same = other.unit.kind or other.noun[:4] == operand.noun[:4]
        if same and other.unit.fits(operand.unit) and not other.implied:
            counts += [_term(operand)(sign, _term(other, operand.unit)) for sign in "−÷"[: 1 + (other.value % 10 == 0)]]
    return [count for count in counts if count.value > 0 and count.value != 1][:_MOST_OPERANDS]


def _ratios(unit: Unit, stated: Sequence[Operand]) -> Iterator[Term]:
    """A share or a change in percent, how many of one amount go into another, or the years between two years."""
    hundred = _number(100)
    if unit == PERCENT:
        yield from (hundred("−", _term(o, unit)) for o in stated if o.unit == PERCENT)
    for (at, first), (to, second) in permutations(enumerate(stated[: 2 * _MOST_OPERANDS]), 2):
        a, b = _term(first, second.unit), _term(second)
        if first.year and unit in (PLAIN, UNITS["year"]) and (second.year or second.unit == UNITS["year"]):
            yield from (_term(first)(sign, b) for sign in "+−")
        if first.year or second.year or not first.unit.fits(second.unit) or first.unit == PERCENT:
            continue
        if unit == PERCENT and (first.unit.kind == "money" or first.named or abs(at - to) == 1):
            yield from (share("÷", whole)("×", hundred) for share, whole in ((a, b), (a("−", b), b), (a("−", b), a)))
        elif unit.kind in ("", "duration") and first.given and (unit == PLAIN or first.unit.kind != unit.kind):
            yield (quotient := a("÷", b))
            if first.unit.kind != "duration" and 1 < quotient.value < 1e9:  # whole boxes or calls
                yield from (quotient._replace(value=f(quotient.value)) for f in (math.ceil, math.floor))


def count_of(counted: Quantity, evidence: str) -> str | None:
    """The working, if the evidence lists so many items, in a sentence or one under another, and calls them the same."""
    for run in _LISTED.finditer(evidence):
        around = fold(evidence[max(0, run.start() - 200) : run.end() + 100])
        if counted.value == len(run.captures("item")) and (len(counted.noun) < 3 or counted.noun[:4] in around):
            return f"{_shown(counted.value)} are listed"
    return None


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
    lengths = [o for o in operands if o.unit.kind == "duration" and o.unit.size >= _DAY and o.value < 1000]
    for day, length, sign in product(days[:_MOST_OPERANDS], lengths[:_MOST_OPERANDS], (1, -1)):
        if not (start := _date(day._replace(day=day.day or 1), target.year)):
            continue
        if length.unit.size >= _MONTH:
            months = round(length.value * length.unit.size / _MONTH)
            year, month = divmod(start.year * 12 + start.month - 1 + sign * months, 12)
            end = _date(Day(year, month + 1, 1), 0)
            end = end and end + timedelta(start.day - 1)
        else:
            end = start + timedelta(sign * length.value * length.unit.size / _DAY)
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
