"""Which of a claim's literals do the sources bear out?

A claim is read strictly and the sources generously: a literal is a fault only if it is surely one, and no reading of
any source has it. Whether it is the right one of the sources' is the verifier's job. Only an address that people
would follow is final. Any other may have been worked out in a way that we can't see, so it only lowers the support.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import regex

from ..text.literals import grammar
from ..text.literals.addresses import Link, Phone, resolved
from ..text.literals.claim import Literal, in_block, in_code, in_prose
from ..text.literals.code import Code, groupings
from ..text.literals.dates import Date
from ..text.literals.lexicon import LABEL, PERCENT, PLAIN, UNITS, plain
from ..text.literals.lookup import Lookup, has_sibling
from ..text.literals.passage import Passage
from ..text.literals.quantities import Amount, Quantity, implied, period
from ..text.literals.times import Time
from .arithmetic import Operand, Wording, balances, count_of, derive, derive_day, derive_time, spans

Span = tuple[int, int]

_MOST_SEARCHES = 12
_MOST_STATED = 60
_MOST_POINTS = 20
_LONGEST_PHONE = 15
_BOLD_TITLE = regex.compile(r"(?:\*\*|__)\d+\W \w")
_IN_WORDS = (Amount(1), Amount(100, PERCENT))
_UNBROKEN = regex.compile(r"(?r)[!-~]{200}$")
_POINT = regex.compile(
    r"(?m)(?:^[\W_]{0,8}|[ (])(?P<number>\d\d?)(?:\)|(?<=^[\W_]*\d+)[*_]{0,2}(?:[.:](?!\d)| [-–—] ))"
)
_POINT_IN_A_LINE = regex.compile(r"[:.!?] (?P<number>\d\d?)\. \w")
_YEAR = regex.compile(r"(?:1\d|2[01])\d\d[年년]?")
_LAST_STOP = regex.compile(r"(?r)[.!?] |[。\n]")
# With \0 for each number: two operands that open a clause, and a result that ends the sum
_EQUATION = regex.compile(
    r"(?:^|[:;,.] )[^\0:;,.=+×*÷/-]*+\0(?:[/\p{L} ]*? )?([+×x*÷/]|(?<= )-) ?\0[\p{L} ]*= ?\0(?![^\0,.;]*+\0)"
)
_LEADS_IN = regex.compile(r"[^.,;\d]{0,200}:(?!\d)")


class Findings(NamedTuple):
    """The spans of the claim's unsourced literals, the sums and equal spellings that explain others, and whether
    a fault is `final`."""

    faults: tuple[Span, ...] = ()
    derived: tuple[str, ...] = ()
    respelled: tuple[tuple[str, str], ...] = ()
    final: bool = False


class LiteralCheck:
    """Checks claims against one request's sources. They are read only for what a claim's evidence lacks."""

    def __init__(self, sources: Sequence[str], question: str) -> None:
        self._sources, self._question = Passage("\n\n".join([*sources, *resolved(sources)])), Passage(question)

    def check(self, claim: str, evidence: str, earlier: str = "", code: bool = False) -> Findings:
        """`earlier` is the answer's text before the claim, less its faults: the claim may use its results.

        `code` is for a fenced block.
        """
        text, near = plain(claim), Passage(evidence)
        if self._is_cut_from_a_source(text, plain(earlier)):
            return Findings()
        coded, numbering = range(len(text)) if code else in_code(text), _own_numbering(text, plain(earlier))
        lookup = Lookup(text, near, self._question, coded, list(groupings(text)))
        literals = [
            it
            for it in (in_block(text) if code else in_prose(text))
            if it.start not in numbering and not (it.start in coded and self._illustrates(it, code))
        ]
        amounts = [literal for literal in literals if isinstance(literal, Quantity)]
        lookup = lookup._replace(computes=len(amounts) > 2 and any(lookup.finds(q, self._question) for q in amounts))
        known, asked, missing = (list[Literal]() for _ in range(3))
        for literal in literals:
            sourced = lookup.finds(literal, near) or lookup.finds(literal, self._sources)
            (known if sourced else asked if lookup.finds(literal, self._question) else missing).append(literal)
        working = _Working(text, near, self._sources, self._question, Passage(earlier), known + asked)
        runs = any(isinstance(it, Code) and it.kind == "command" for it in literals)
        wrong = working.unexplained(missing) + [it for it in asked if not self._may_echo(it, text, runs)]
        wrong += _miscalculated(text, amounts) if "=" in text and text not in self._sources.text else []
        wrong = [literal for literal in wrong if self._counts(literal, text)]
        respelled = filter(None, (_respelling(literal, lookup, amounts) for literal in known[:_MOST_SEARCHES]))
        final = any(_is_final(it, it.start in coded, it in asked) for it in wrong)
        return Findings(_spans(wrong), tuple(dict.fromkeys(working.steps)), tuple(dict.fromkeys(respelled)), final)

    def _illustrates(self, literal: Literal, fenced: bool) -> bool:
        """Of a link in code: it is on no site of the sources', and leads nowhere, or to the user's own host.

        Outside a block, that is the host alone.
        """
        if not isinstance(literal, Link):
            return False
        site, users = literal.name.split(".")[-2:], self._question.has_word(literal.name)
        if len(site) == 2 and any(known.name.split(".")[-2:] == site for known in self._sources.links):
            return False
        return literal.leads_nowhere or (users and (fenced or not (literal.path or literal.user)))

    def _is_cut_from_a_source(self, claim: str, earlier: str) -> bool:
        """A link that is longer than a claim may be arrives in pieces."""
        joined = _UNBROKEN.search(earlier) and earlier[-40:] + claim
        return (joined or claim) in self._sources.text if joined or _UNBROKEN.search(claim) else False

    def _counts(self, literal: Literal, claim: str) -> bool:
        """Code counts if the sources are about its program or object. Q3 and CO2 may abbreviate the sources' words."""
        if not isinstance(literal, Code):
            return _can_be_wrong(literal, claim)
        if literal.kind == "identifier" and regex.fullmatch(r"\D+\d\d?\D*", literal.text):
            return has_sibling(self._sources, literal.text) and not grammar.DENIAL.search(claim)
        return not literal.owner or self._sources.search(rf"\b{regex.escape(literal.owner)}")

    def _may_echo(self, literal: Literal, claim: str, runs: bool) -> bool:
        """People act on an address or a command, so the user's is repeated only as their own, or to deny it.

        Unless the claim `runs` a command, a flag is a name like any other.
        """
        question = self._question
        if isinstance(literal, Link):
            starts = [link.start for link in question.links if link.user == literal.user and literal.host in link.host]
        elif isinstance(literal, Phone) and len("".join(literal.groups)) <= _LONGEST_PHONE:
            starts = [phone.start for phone in question.phones if literal.reaches(phone)]
        elif isinstance(literal, Code) and literal.kind in ("command", "flag") and runs:
            starts = [max(0, question.text.find(literal.text))]
        else:
            return True
        own = any(grammar.OWN_DATA.search(question.text, max(0, start - 70), start) for start in starts)
        regrouped = isinstance(literal, Phone) and not starts  # from an identifier
        return own or regrouped or bool(grammar.DENIAL.search(claim))


def _is_final(literal: Literal, coded: bool, asked: bool) -> bool:
    """A mailbox or a number that the user gave is most likely their own, in whatever words they gave it."""
    if isinstance(literal, Link):
        return not (literal.is_local or (coded and literal.may_stand_in) or (asked and literal.user))
    return isinstance(literal, Phone) and not asked


def _own_numbering(claim: str, earlier: str) -> set[int]:
    """Where the claim numbers its own points. Such a number is 1, follows the one before it, or opens a title."""
    marks = *_POINT.finditer(earlier), *_POINT_IN_A_LINE.finditer(earlier)
    counted, places = {0, *(int(mark["number"]) for mark in marks)}, set()
    for mark in _POINT.finditer(claim):
        titles = not mark.start() and (earlier.rstrip().endswith("#") or _BOLD_TITLE.match(claim))
        if int(mark["number"]) - 1 in counted or (titles and int(mark["number"]) <= _MOST_POINTS):
            counted.add(int(mark["number"]))
            places.add(mark.start("number"))
    return places


def _miscalculated(claim: str, amounts: list[Quantity]) -> list[Quantity]:
    """The result of "3 × $18 = $64" is wrong whatever the sources hold."""
    edges = [0, *(edge for amount in amounts for edge in (amount.start, amount.end)), len(claim)]
    gaps = (regex.sub(r"\*\*|\0", "", claim[a:b]) for a, b in zip(edges[::2], edges[1::2], strict=True))
    shape = "\0".join(gaps)
    sums = [(amounts[shape.count("\0", 0, m.start()) :][:3], m[1]) for m in _EQUATION.finditer(shape)]
    return [c for (a, b, c), sign in sums if not (a.sign or b.sign or balances(a, sign, b, c))]


def _respelling(literal: Literal, lookup: Lookup, amounts: list[Quantity]) -> tuple[str, str] | None:
    """Such as ("17:00", "5 PM"), where the evidence has the claim's literal in other digits."""
    near, written = lookup.evidence, lookup.claim[literal.start : literal.end]
    if not isinstance(literal, Time | Quantity) or not _can_be_wrong(literal, lookup.claim):
        return None
    candidates = near.times if isinstance(literal, Time) else near.quantities
    # "One" is more often an article than the claim's figure.
    spellings = [near.text[found.start : found.end] for found in candidates if _can_be_wrong(found, near.text)]
    equal = [text for text in spellings if lookup._replace(evidence=(alone := Passage(text))).finds(literal, alone)]
    digits = [regex.sub(r"[.,:]00?(?!\d)|\D", "", text) for text in (written, *equal)]
    wholes = (lookup.claim[a.start : b.end] for a, b in pairwise(amounts) if b.together and literal in (a, b))
    return (equal[0], next(wholes, written)) if equal and digits[0] not in digits[1:] else None


def _spans(found: Sequence[Literal]) -> tuple[Span, ...]:
    return tuple(sorted({(literal.start, literal.end) for literal in found}))


def _can_be_wrong(literal: Literal, claim: str) -> bool:
    """Words say nought, one and all in many ways: "free", "a", "in full". A lead-in counts what follows it."""
    if not isinstance(literal, Quantity):
        return True
    if not literal.sure or literal.value == 0 or (literal.step == 1 and literal.amounts[0] in _IN_WORDS):
        return False
    counts = literal.unit == PLAIN and literal.value in range(13) and literal.noun
    return not (counts and _LEADS_IN.match(claim, literal.end))


@dataclass
class _Working:
    """The numbers at hand for one claim, and what has been derived from them."""

    claim: str
    evidence: Passage
    sources: Passage
    question: Passage
    earlier: Passage
    named: list[Literal]
    steps: list[str] = field(default_factory=list)

    def unexplained(self, missing: list[Literal]) -> list[Literal]:
        """A total may stand before the results that it adds up, so what is left is tried once more."""
        for _ in range(2):
            before = len(missing)
            for literal in missing[:_MOST_SEARCHES]:
                if (step := self._explain(literal)) is not None:
                    missing.remove(literal)
                    self.named.append(literal)
                    self.steps += [step] * bool(step and _can_be_wrong(literal, self.claim))
            if len(missing) == before:
                break
        return missing

    def _explain(self, literal: Literal) -> str | None:
        if not isinstance(literal, Date | Time | Quantity):
            return None
        passages, operands = (self.question, self.earlier, self.evidence), self._operands()
        days = list(dict.fromkeys(day for p in passages for date in p.dates if date.sure for day in date.days))
        times = list(dict.fromkeys(minute for p in passages for time in p.times for minute in time.minutes))
        if isinstance(literal, Date):
            return next(filter(None, (derive_day(day, days, operands) for day in literal.days)), None)
        if isinstance(literal, Time):  # "opening hours" move no time by an hour
            return derive_time(literal.minutes, times, [o for o in operands if self.question.times or not o.implied])
        if any(a.equals(q.amounts[0]) for q in _stated(self.earlier) if q.sure for a in literal.amounts):
            return ""
        if literal.decade or not _can_be_wrong(literal, self.claim):
            return None
        if literal.unit == PLAIN and (step := count_of(literal, self.evidence.text)):
            return step
        for amount, step in spans(days, times):
            if any(a.equals(amount) and (a.unit.kind or not literal.noun) for a in literal.amounts):
                return step
        before, after = self.claim[max(0, literal.start - 40) : literal.start], self.claim[literal.end :]
        written = self.claim[literal.start : literal.end]
        about = bool(grammar.ABOUT_BEFORE.search(before) or grammar.ABOUT_AFTER.match(after) or "+" in written)
        lead = regex.search(r"(?:\p{L}+ ){2}$|\p{Han}{3}$", before)
        copied = bool(lead and self.evidence.search(rf"{regex.escape(lead[0])}\p{{Sc}}?\d", regex.I))
        combines = bool(grammar.COMBINES.search(f"{self.claim} {self.question.text}"))
        return derive(literal, operands, Wording(about, copied, combines, period(self.claim, literal)))

    @cached_property
    def _at_hand(self) -> list[Operand]:
        own = _stated(Passage(self.claim))
        found = [Operand(*amount, shown=True, implied=True) for amount in implied(self.claim, own) if amount.value <= 2]
        found += [_operand(q, self.claim, shown=True) for q in own if q.spelled and not _can_be_wrong(q, self.claim)]
        before = self.earlier.text
        last = stop.end() if (stop := _LAST_STOP.search(before.rstrip()[:-1])) else 0
        for q in reversed(_stated(self.earlier)):  # what no source has was worked out
            result = (q.amounts[0], q.sign) not in self.sources.amounts and _can_be_wrong(q, before)
            if result or q.unit.kind == "money" or (q.sure and q.start >= last):
                found.append(_operand(q, before, given=result, shown=not result or q.start >= last))
        for passage in (self.question, self.evidence):
            given, stated = passage is self.question, _stated(passage)
            found += [_operand(q, passage.text, given=given) for q in stated]
            found += [Operand(*q.together, given=given) for q in stated if q.together]
            found += [
                Operand(day.year, UNITS["year"], given=given, year=True) for day in sorted(passage.days) if day.year
            ]
            found += [Operand(*amount, given=given, implied=True) for amount in implied(passage.text[:4000], stated)]
        return found

    def _operands(self) -> list[Operand]:
        """Each once, and those that were named first."""
        own = [_operand(literal, self.claim, shown=True) for literal in self.named if isinstance(literal, Quantity)]
        distinct: dict[tuple[float, str, float, bool], Operand] = {}
        for o in sorted(own + self._at_hand, key=lambda operand: not operand.named):
            key = o.value, o.unit.kind, o.unit.size, o.implied
            first = distinct.get(key, o)
            first = first._replace(given=first.given or o.given, shown=first.shown or o.shown)
            distinct[key] = first._replace(per=first.per or o.per)
        return list(distinct.values())


def _stated(passage: Passage) -> list[Quantity]:
    """The numbers to compute with."""
    return [q for q in passage.quantities if (q.sure or q.spelled) and q.unit != LABEL][-_MOST_STATED:]


def _operand(quantity: Quantity, text: str, given: bool = False, shown: bool = False) -> Operand:
    per = period(text, quantity)
    year = not per and bool(_YEAR.fullmatch(text, quantity.start, quantity.end))
    return Operand(quantity.value, quantity.unit, quantity.noun, given, shown, per=per, year=year)
