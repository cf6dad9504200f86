"""Does a passage have a claim's literal, in any spelling?"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

import regex

from . import grammar
from .addresses import Link, Phone
from .claim import Literal
from .code import ILLUSTRATES, PLACEHOLDER, Code
from .dates import Date
from .lexicon import CALENDAR, CLOCK, PLAIN, UNITS
from .passage import Passage, fillings, on_either_clock
from .quantities import Amount, Quantity
from .times import Time

_PARTS = regex.compile(r"[a-zA-Z]+|[0-9]+(?:\.[0-9]+)*")
_STOP = regex.compile(r"[.!?] |[。\n]")
_STEMS = regex.compile(r"\p{Han}|\b\p{L}{4}")


class Lookup(NamedTuple):
    """A bare number of the `evidence` may be an hour or a day of the month. The `question` fills placeholders.

    A link in the `coded` part of the claim may fill them with values of its own.
    A claim that `computes` with the user's number isn't borne out by an equal amount of something else.
    """

    claim: str
    evidence: Passage
    question: Passage
    coded: Container[int] = ()
    groupings: Sequence[Code] = ()
    computes: bool = False

    def finds(self, literal: Literal, passage: Passage) -> bool:
        wholes = (whole.text for whole in self.groupings if whole.start <= literal.start and literal.end <= whole.end)
        return self._has(passage, literal) or any(_has_regrouped(passage, whole) for whole in wholes)

    def _has(self, passage: Passage, literal: Literal) -> bool:
        match literal:
            case Link():
                return self._has_link(passage, literal) or _has_written(
                    passage, self.claim[literal.start : literal.end]
                )
            case Phone():
                return any(literal.reaches(known) for known in passage.phones)
            case Code():
                return _has_code(passage, literal)
            case Date():
                return _has_date(passage, literal, self.evidence)
            case Time():
                near = self.evidence.quantities
                bare = [q for q in near if (q.unit == PLAIN and not q.noun) or _may_be_hour(q.amounts[0], q)]
                return not passage.minutes.union(*(on_either_clock(q.value) for q in bare)).isdisjoint(literal.minutes)
        return self._has_quantity(passage, literal) or self._has_year_in(passage, literal)

    def _has_link(self, passage: Passage, link: Link) -> bool:
        """In code, it may add a query whose words are the passage's or the user's."""
        coded, (bare, _, query) = link.start in self.coded, link.path.partition("?")
        words = regex.findall(r"(?<![\w<{$])\p{L}\w*", query)
        named = coded and "/" not in query and all(passage.has_word(w) or self.question.has_word(w) for w in words)
        for known in passage.links:
            host = link.host or known.host
            if not link.user and not link.path and f".{known.host}".endswith(f".{host}"):
                return True
            if link.user != known.user or not self._fills(host.replace(".", "/"), known.host.replace(".", "/")):
                continue
            paths = {known.path, known.path.partition("#")[0], regex.split("[?#]", known.path)[0]}
            if any(self._fills(bare if named else link.path, path, coded) for path in paths):
                return True
            # A base address, and a path that is given apart from it.
            rests = {bare, bare.removeprefix(known.path)} - {""} if link.host else ()
            if any(_has_path(passage, rest, alone=True) for rest in rests):
                return True
        return False

    def _fills(self, own: str, template: str, freely: bool = False) -> bool:
        """Only the user's values replace capitals, or /README.md would stand for any file."""
        filled = fillings(own, template)
        return filled is not None and all(
            self.question.has_word(value) or (freely and regex.search(PLACEHOLDER, slot.lower()))
            for value, slot in filled
        )

    def _has_year_in(self, passage: Passage, decade: Quantity) -> bool:
        """The 1900s may be a century, and the 40s an age."""
        if not decade.decade:
            return False
        first, years = decade.value, {a.value for a, _ in passage.amounts if a.unit in (PLAIN, UNITS["year"])}
        if first < 100:
            years = {year % 100 for year in years if 1000 < year < 2200 or (year < 100 and passage is self.evidence)}
        return any(0 <= year - first < (10 if first % 100 else 100) for year in years)

    def _has_quantity(self, passage: Passage, quantity: Quantity) -> bool:
        """Beyond the evidence, a common number stands somewhere by chance. There it needs its unit, or like words."""
        own = quantity.amounts + [Amount(a.value, CLOCK) for a in quantity.amounts if _may_be_hour(a, quantity)]
        equal = [
            (mine, amount)
            for amount, sign in passage.amounts
            for mine in own
            if mine.equals(amount) and _signs_agree(quantity, sign, self.claim, passage)
        ]
        if not equal:
            dialled = Phone(0, 0, (f"{quantity.value:.0f}",), international=False, sure=False)
            return quantity.value >= 1e6 and quantity.unit == PLAIN and any(map(dialled.reaches, passage.phones))
        if passage in (self.evidence, self.question) or quantity.value >= (100 if quantity.unit == PLAIN else 1e5):
            return True
        if not self.computes and any(mine.unit.kind and amount.unit.kind for mine, amount in equal):
            return True
        words, amounts = _words_around(self.claim, quantity), {amount for _, amount in equal}
        return any(words & _words_around(passage.text, q) for q in passage.quantities if amounts & set(q.amounts))


def _words_around(text: str, quantity: Quantity) -> set[str]:
    before, after = text[max(0, quantity.start - 24) : quantity.start], text[quantity.end : quantity.end + 24]
    around = f"{_STOP.split(before)[-1]} {_STOP.split(after)[0]}"
    return {quantity.noun[:4], *_STEMS.findall(around.lower())} - {""}


def _may_be_hour(amount: Amount, quantity: Quantity) -> bool:
    """Other languages than English say "17 h" and "9 horas" for the time of day."""
    counted = amount.value != 24 and quantity.noun.startswith(("hour", "hr", "stund"))
    return amount.unit == UNITS["hour"] and not counted


def _signs_agree(quantity: Quantity, sign: int, claim: str, passage: Passage) -> bool:
    """Words can carry a sign ("fell by 3%"), so it may be missing, except from a temperature or a stated value."""
    if (quantity.sign < 0) == (sign < 0):
        return True
    if quantity.sign and sign:
        return False
    cold = quantity.unit.kind == "temperature"
    if quantity.sign:
        return not cold or bool(grammar.MINUS.search(passage.text))
    stated = cold or grammar.STATES_VALUE.search(claim, max(0, quantity.start - 16), quantity.start)
    return not stated or bool(grammar.MINUS.search(claim))


def _has_date(passage: Passage, date: Date, near: Passage) -> bool:
    """A source may give the year, or the first day of a range, apart from the month."""
    for year, month, day in date.days:
        in_month = [known for known in passage.days if known.month == month]
        if day and not any(q.value == day and q.unit in (PLAIN, CALENDAR) for q in near.quantities):
            in_month = [known for known in in_month if known.day == day]
        if any(not year or known.year == year for known in in_month):
            return True
        if any(not known.year for known in in_month) and passage.search(rf"(?<!\d){year}(?!\d)"):
            return True
        short = rf"0?{month}[/.]0?{day}|0?{day}[/.]0?{month}" if day else rf"{year}[-/]0?{month}|0?{month}[/.]{year}"
        if (day or year) and passage.search(rf"(?<![\d/.])(?:{short})(?![/.]?\d)"):
            return True
    return False


def _has_written(passage: Passage, link: str) -> bool:
    """Whatever a source has around it: a folder, the rest of a row, or a longer path. A PDF may wrap it."""
    host, slash, path = regex.sub(r"(?i)^(?:\w+://)?(?:www\.)?(?:\.\.?/)*", "", link).partition("/")
    steps = map(regex.escape, regex.split(r"(?<=[/_-])(?=.)", (slash + path).rstrip("/")))
    own = rf"(?i:(?:www\.)?{regex.escape(host)})" + r"(?: ?\r?\n)?".join(steps)
    return passage.search(rf"(?<![a-zA-Z0-9_-]|\w\.){own}(?![a-zA-Z0-9_=@-]|\.[a-z0-9])")


def _has_path(passage: Passage, path: str, alone: bool = False) -> bool:
    """The whole of a path, or unless it must stand `alone`, its folder or its end."""
    path = path.rstrip("/\\")
    if not alone and passage.search(rf"{regex.escape(path.lstrip('~.'))}(?![\w-]|\.\w)"):
        return True
    known = regex.findall(r"(?<![\w/:.])[~.]?/[\w./{}<>:$*-]{1,200}", passage.text)
    return any(fillings(path, template.rstrip("./:")) is not None for template in set(known))


def _has_code(passage: Passage, code: Code) -> bool:
    if code.kind == "command":
        return _has_command(passage, code.text.split())
    if code.kind == "flag":
        joined = code.text[1] != "-" and all(passage.search(rf"(?<![\w-])-[a-zA-Z]*{c}") for c in code.text[1:])
        return (joined and len(code.text) > 2) or passage.search(rf"(?<![\w-]){regex.escape(code.text)}(?![a-zA-Z_-])")
    if code.kind == "path":
        return _has_path(passage, code.text)
    if code.kind == "identifier":
        return _has_identifier(passage, code.text)
    return all(passage.has_word(part) for part in code.text.split("."))


def _has_command(passage: Passage, words: list[str]) -> bool:
    """Each word follows the ones before it, or fills a placeholder or an example's place, or is listed on its own."""
    if not passage.has_word(words[0]):
        return False
    for count in range(1, min(len(words), 8)):
        before = r"(?<![\w-])" + r"[ \t]+".join(map(regex.escape, words[:count])) + r"[ \t]+"
        word = regex.escape(words[count])
        if not passage.search(rf"{before}(?:-\S+ (?:\S+ )?){{0,3}}{word}(?![\w-])", regex.I):
            example = r"\S{0,40}[\w][./_\d-]\w|[\"']" if count > 1 else r"\w+\.\w"
            slot = passage.search(rf"{before}(?:-\S+ ){{0,3}}(?!-)(?:{PLACEHOLDER}|{example})")
            if count == 1 and not passage.search(rf"(?m)(?:`|^\W*){before}"):  # named in prose: "install it with pip"
                return slot or all(map(passage.has_word, words))
            return slot or bool(ILLUSTRATES.search(words[count])) or passage.search(rf"(?m)`{word}[` ]|^ +{word}  ")
    return True


def _has_identifier(passage: Passage, identifier: str) -> bool:
    """Whatever its case and separators. A version may lack its last parts, and FY2023 may be 2023."""
    parts = _PARTS.findall(regex.sub(r"^v(?=\d)|(?<=\.\d+)\.0$", "", identifier))
    start = r"(?<!\d\.?)" if parts[0][0].isdigit() else r"(?<![a-z0-9])"
    if passage.search(start + "[ _-]?".join(map(regex.escape, parts)) + r"(?!\d)", regex.I):
        return True
    number = regex.fullmatch(r"[a-zA-Z-]+(\d{3,15})", identifier)
    return bool(number and any(q.sure and q.value == int(number[1]) for q in passage.quantities))


def _has_regrouped(passage: Passage, joined: str) -> bool:
    """All of it, with spaces or hyphens anywhere."""
    return passage.search(rf"(?<![a-z0-9]|\d[ .,-](?=\d)){'[ -]?'.join(joined)}(?![a-z0-9]|[ .,-]\d)", regex.I)


def has_sibling(passage: Passage, identifier: str) -> bool:
    """Whether it has the same letters with other digits."""
    shape = "-?".join(r"\d+" if part[0].isdigit() else part for part in _PARTS.findall(identifier))
    return passage.search(rf"\b{shape}\b")
