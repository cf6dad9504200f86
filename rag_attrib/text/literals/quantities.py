"""Numbers with their signs, units and currencies."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import regex

from . import grammar
from .lexicon import LETTER, PERCENT, PLAIN, UNITS, UNSPACED, Unit, fold, numbers, plurals, units
from .numerals import Numeral, find_numerals


class Amount(NamedTuple):
    value: float
    unit: Unit = PLAIN

    def equals(self, other: Amount) -> bool:
        """A number with no known unit may have any. As a share, it is also a percentage."""
        if PLAIN in (self.unit, other.unit):
            if math.isclose(self.value, other.value, rel_tol=1e-14):
                return True
            if PERCENT not in (self.unit, other.unit) or min(self.value, other.value) >= 1:
                return False
        elif not self.unit.fits(other.unit):
            return False
        return math.isclose(self.value * self.unit.size, other.value * other.unit.size, rel_tol=1e-14)


@dataclass
class Quantity:
    """`amounts` holds each way to read it, the likeliest first. It isn't `sure` if it may be no number at all."""

    start: int
    end: int
    amounts: list[Amount]
    step: float = 1
    sign: int = 0
    noun: str = ""
    sure: bool = True
    spelled: bool = False
    scale: float = 1
    together: Amount | None = None  # with its neighbour, as in "1 hour 30 minutes"
    decade: bool = False

    @property
    def value(self) -> float:
        return self.amounts[0].value

    @property
    def unit(self) -> Unit:
        return self.amounts[0].unit


_SIGN = r"(?<![\p{Latin}\d%)°+-])(?<!\d\p{L}{0,2} |%\ )[-+]"
_LEADING = r"(?:\b[A-Z]{1,2})?\p{Sc}|\b[A-Z]{3}|\b(?:Rs|kr)\.?|百分之"
_BEFORE = regex.compile(rf"(?r)(?P<sign>{_SIGN})?(?:(?P<unit>{_LEADING}) ?(?P<sign>-)?)?$")
# A unit before its number: "weight_kg": 2, timeoutMs=5, Price (€): 9, but not the period of "Calls per minute: 60"
_KEY = regex.compile(
    r"(?r)(?<!(?i:(?:\b|_)(?:p[aeo]r|pro|al?|в)[ _])|Per|/)(?:(?<!\p{L})|(?<=\p{Ll}{3})(?=\p{Lu}))"
    r"(?P<word>\p{L}{2,20}?|[\p{Sc}%])(?:[\"')]?: |\":|=)[\"']?$"
)
_DESCRIBED = regex.compile(r" (?:(?P<word>\p{L}{3,30}+)[ -]?){1,4}")
_CLAUSE_END = regex.compile(r"[;。，、\n¦\d]|[.,!?](?: |$)")
_GAP = regex.compile(rf"\+?[*_]{{0,2}}[ -]?(?:{grammar.BEFORE_UNIT})?", regex.I)
_WORD = regex.compile(rf"{LETTER}+|[{UNSPACED}]", regex.V1)
_NAME = regex.compile(
    rf"(?:[°º] ?)?{LETTER}+(?:[ /.-]{LETTER}+){{0,2}}[²2$]?"
    rf"|[\p{{Sc}}%°℃℉]|[{UNSPACED}]{{1,7}}",
    regex.V1,
)
_UNSPACED = regex.compile(f"[{UNSPACED}]")
_LETTER_SCALES = {"k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}
_RANGE = regex.compile(rf" ?[-–—~〜至到] ?| (?P<word>{LETTER}{{1,3}}) ", regex.V1)
_RUN = regex.compile(r"(?<=[^\d\s],)[\d.,]++|(?<![\d.,])(?:[\d.,]+,(?=[^\d\s])|\d++(?:[ ,]\d++){2,}+|[2-7]/\d\d?+)")
_GLUED = regex.compile(r"(?<=\p{Latin}|\p{Lu}-|_)")


def find_quantities(text: str) -> list[Quantity]:
    found = [quantity for numeral in find_numerals(text) if (quantity := _quantity(text, numeral))]
    for first, second in pairwise(found):
        if second.start - first.end <= 5:
            _share(text[first.end : second.start], first, second)
    return found


def _quantity(text: str, numeral: Numeral) -> Quantity | None:
    before = _BEFORE.search(text, max(0, numeral.start - 8), numeral.start)
    assert before
    leading = (PERCENT,) if before["unit"] == "百分之" else units().get(fold(before["unit"] or ""), ())
    leading = tuple(unit for unit in leading if unit.kind == "money" or unit == PERCENT)
    gap = _GAP.match(text, numeral.end)
    at = gap.end() if gap else numeral.end
    length, named = _unit_at(text, at)
    noun = word[0] if (word := _WORD.match(text, at, at + 40)) else ""
    if leading and not (noun.isupper() and named and named[0].kind == "money"):  # "$5 CAD", but not "$5 monthly"
        length, named = 0, leading
    written = text[numeral.start : numeral.end]
    if numeral.spelled and not named and grammar.SELDOM_NUMBERS.fullmatch(fold(written)):
        return None

    amounts = [Amount(value, unit) for value in numeral.values for unit in named or (PLAIN,)]
    start = before.start() if leading or (before["sign"] and not before["unit"]) else numeral.start
    sign = {"-": -1, "+": 1}.get(before["sign"], 0) if start < numeral.start and not numeral.spelled else 0
    end = at + length if length else numeral.end
    quantity = Quantity(start, end, amounts, numeral.step, sign, fold(noun), True, numeral.spelled, numeral.scale)
    if noun.lower() in _LETTER_SCALES and not numeral.spelled and (at == numeral.end or noun.isupper()):
        _scale(quantity, text, at, leading)
    _reread(quantity, text, written)
    quantity.decade = bool(grammar.DECADE.match(text, numeral.start))
    quantity.sure = _is_sure(text, quantity, written, glued=at == numeral.end and noun.isascii() and noun.isupper())
    return quantity


def _scale(quantity: Quantity, text: str, letter: int, currency: tuple[Unit, ...]) -> None:
    """$5m is five million dollars, but 5m may also be metres."""
    quantity.scale, quantity.end = _LETTER_SCALES[quantity.noun], letter + 1
    named = currency or _unit_at(text, quantity.end + text.startswith(" ", quantity.end))[1] or (PLAIN,)
    scaled = [Amount(quantity.value * quantity.scale, unit) for unit in named]
    quantity.amounts = scaled if currency else quantity.amounts + scaled
    quantity.step *= quantity.scale if currency else 1


def _reread(quantity: Quantity, text: str, written: str) -> None:
    """Put first the readings that a table of units can't give."""
    value, noun, first = quantity.value, quantity.noun, []
    if noun in ("折", "割") and value < 100:  # tenths: 8折 is 20% off, and 2割 is 20%
        percent = value * 10 if value < 10 else value
        first = [Amount(100 - percent, PERCENT)] * (noun == "折") + [Amount(percent, PERCENT)]
    elif written.endswith("0") and text.startswith(f"{written}s", quantity.start) and noun == "s":  # the 1990s
        first = [Amount(value)]
    elif not (quantity.unit.kind or noun) and (key := _KEY.search(text, max(0, quantity.start - 40), quantity.start)):
        first = [Amount(value, unit) for unit in _unit(key["word"])[1]]
    elif quantity.unit == PLAIN and (words := _DESCRIBED.match(text, quantity.end)):
        quantity.amounts = [Amount(a.value, _described(tuple(words.captures("word")))) for a in quantity.amounts]
    quantity.amounts[:0] = first


@lru_cache(maxsize=50_000)
def _described(words: tuple[str, ...]) -> Unit:
    """The unit of "12 paid sick days" or "12 bezahlte Urlaubstage". Another number or a plural ends the search."""
    for word in words:
        for name, unit in plurals().items():
            if fold(word) == name or (len(name) > 4 - word.istitle() and fold(word).endswith((name, name + "n"))):
                return unit
        if len(word) < 4 or word.endswith("s") or fold(word) in numbers():
            break
    return PLAIN


def _unit_at(text: str, at: int) -> tuple[int, tuple[Unit, ...]]:
    name = _NAME.match(text, at, at + 40)
    return _unit(name[0]) if name else (0, ())


@lru_cache(maxsize=50_000)
def _unit(text: str) -> tuple[int, tuple[Unit, ...]]:
    """The longest name of a unit that `text` starts with. A word may have an ending: "Tagen", "часах", "hourly"."""
    if _UNSPACED.match(text):
        ends = list(range(len(text), 0, -1))
    else:
        ends = [len(text), *(m.start() for m in regex.finditer(r"(?r)[ /.2-]", text) if m.start())]
    for end in ends:
        word = fold(text[:end].replace("º", "°").replace("° ", "°"))
        stems = (word[:-n] for n in (1, 2) if len(word) - n >= 3 and grammar.ENDING.fullmatch(word[-n:]))
        for name in (word, *stems):
            if name in units():
                return end, units()[name]
    return 0, ()


def _is_sure(text: str, quantity: Quantity, written: str, glued: bool) -> bool:
    if not quantity.spelled:  # not the digits of "B12", "2FA" or "3D"
        return not _GLUED.match(text, quantity.start) and not (glued and len(written) == 1 and quantity.unit == PLAIN)
    word = fold(written)
    if grammar.ALSO_WORDS.fullmatch(word) or grammar.NO_CARDINAL.search(
        text, max(0, quantity.start - 1), quantity.start + len(written) + 2 * (word > "ÿ")
    ):
        return False
    if quantity.unit == PLAIN:  # small counts are mostly the answer's own, and "a thousand thanks" counts nothing
        return 12 < quantity.value < 100 and not _UNSPACED.match(word)
    return quantity.value > 1 and (quantity.value < 100 or word not in numbers())


def _share(gap: str, first: Quantity, second: Quantity) -> None:
    """Give neighbours the readings that they have together: "1 hour 30 minutes", "5 to 10 days", "2019-20"."""
    if first.unit.kind and first.unit.fits(second.unit) and first.unit.size > second.value * second.unit.size:
        second.together = Amount(first.value * first.unit.size / second.unit.size + second.value, second.unit)
        first.amounts.append(second.together)
        second.amounts.append(second.together)
    elif between := _RANGE.fullmatch(gap):
        _share_range(first, second, sure=not between["word"])


def _share_range(first: Quantity, second: Quantity, sure: bool) -> None:
    if first.unit == PLAIN == second.unit and 1000 < first.value < 2200 and second.value < 100:
        second.amounts.append(Amount(first.value // 100 * 100 + second.value))
    if first.scale == 1 and first.value * second.scale < second.value > second.scale > 1:
        first.amounts.append(Amount(first.value * second.scale, second.unit if first.unit == PLAIN else first.unit))
    for bare, other in ((first, second), (second, first)):
        lends = other.unit != PLAIN if bare is first else sure and other.unit.kind == "money"
        if bare.unit == PLAIN and lends and first.value < second.value:
            lent = [Amount(amount.value, named.unit) for amount in bare.amounts for named in other.amounts]
            bare.amounts = list(dict.fromkeys(lent if sure else lent + bare.amounts))


def pieces(text: str) -> Iterator[Amount]:
    """The numbers of a CSV line, a flattened table or a score such as 3/4, which also read as one number."""
    for match in _RUN.finditer(text):
        for piece in regex.findall(r"[0-9]{1,20}(?:\.[0-9]{1,20})?", match[0]):
            yield Amount(float(piece))


def period(text: str, quantity: Quantity) -> float:
    """The seconds that a rate is for, named after it ("$5 a month") or before it, as by a table's column."""
    after = _CLAUSE_END.split(text[quantity.end : quantity.end + 32])[0]
    before = _CLAUSE_END.split(text[max(0, quantity.start - 48) : quantity.start])[-1]
    near = (a for words in (after, before) for a in implied(words, []) if a.unit.kind == "duration" and a.value >= 1)
    return next((amount.value * amount.unit.size for amount in near), 0)


def implied(text: str, stated: list[Quantity]) -> Iterator[Amount]:
    """What `text` says with no numeral: "a week", "half an hour", "a dozen", Arabic's duals, "in millions"."""
    halves = {match.start() for match in grammar.SHARES[0][0].finditer(text)}
    taken = {at for quantity in stated for at in range(quantity.start, quantity.end)}
    shares = {m.end(): value for pattern, value in grammar.SHARES for m in pattern.finditer(text)}
    for match in regex.finditer(rf"{LETTER}{{3,}}|(?<=/){LETTER}+|[{UNSPACED}]", text, regex.V1):
        word = fold(match[0])
        single = regex.sub("ت?[يا]ن$", lambda dual: "ة" * (dual[0][0] == "ت"), word)
        name = regex.sub("^(?:ال|пол)", "", single)
        named = (_unit_at(text, match.start()) if _UNSPACED.match(word) else _unit(name))[1]
        for unit in () if match.start() in taken else named:
            if unit.kind not in ("money", "calendar"):
                counts: list[float] = [2] if single != word else [1]
                counts += [shares[at] for at in range(match.start() - 7, match.end() + 1) if at in shares]
                taken.update(range(match.start() - 7, match.end() + 1) if min(counts) < 1 else ())
                counts += [1.5] * (not halves.isdisjoint(range(match.start(), match.end() + 8)))
                yield from (Amount(count, unit) for count in counts)
    yield from (Amount(n * 100, PERCENT) if n < 1 else Amount(n) for at, n in shares.items() if at not in taken)
    for quantity in stated:
        if not halves.isdisjoint(range(quantity.end, quantity.end + 8)):
            yield Amount(quantity.value + 0.5, quantity.unit)
    yield from (
        Amount(count, UNITS[name]) for (count, name), pattern in grammar.PERIODS.items() if pattern.search(text)
    )
