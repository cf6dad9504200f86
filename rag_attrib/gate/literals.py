"""Which of a claim's literals do the sources bear out?

A fault refuses a whole answer, so a claim is read strictly and the sources generously: a literal is a fault only if it
is surely one, and no reading of any source has it. Whether it is the right one of the sources' is the verifier's job.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import regex

from ..text.literals import grammar
from ..text.literals.addresses import Link, Phone
from ..text.literals.claim import Literal, in_block, in_prose, operands_in
from ..text.literals.code import Code
from ..text.literals.dates import Date
from ..text.literals.lexicon import PERCENT, PLAIN, UNITS, plain
from ..text.literals.lookup import Lookup, has_sibling
from ..text.literals.passage import Passage
from ..text.literals.quantities import Amount, Quantity, implied
from ..text.literals.times import Time
from .arithmetic import Operand, derive, derive_day, derive_time, spans

Span = tuple[int, int]

_MOST_SEARCHES = 12
_IN_WORDS = (Amount(1), Amount(100, PERCENT))
_UNBROKEN = regex.compile(r"(?r)[!-~]{200}$")
_LEADS_IN = regex.compile(r"[^.,;\d]{0,200}:(?!\d)")


class Findings(NamedTuple):
    """The spans of the claim's wrong literals, and the sums and equal spellings that explain others."""

    faults: tuple[Span, ...] = ()
    derived: tuple[str, ...] = ()
    respelled: tuple[tuple[str, str], ...] = ()


class LiteralCheck:
    """Checks claims against one request's sources. They are read only for what a claim's evidence lacks."""

    def __init__(self, sources: Sequence[str], question: str) -> None:
        self._sources, self._question = Passage("\n\n".join(sources)), Passage(question)

    def check(self, claim: str, evidence: str, earlier: str = "", code: bool = False) -> Findings:
        """`earlier` is the answer's text before the claim, less its faults: the claim may use its results.

        `code` is for a fenced block.
        """
        text, near = plain(claim), Passage(evidence)
        if self._is_cut_from_a_source(text, plain(earlier)):
            return Findings()
        lookup = Lookup(text, near, self._question)
        known: list[Literal] = []
        asked: list[Literal] = []
        missing: list[Literal] = []
        for literal in in_block(text) if code else in_prose(text):
            if lookup.finds(literal, near) or lookup.finds(literal, self._sources):
                known.append(literal)
            else:
                (asked if lookup.finds(literal, self._question) else missing).append(literal)
        working = _Working(text, near, self._sources, self._question, Passage(earlier), known + asked)
        wrong = working.unexplained(missing) + [literal for literal in asked if not self._may_echo(literal, text)]
        wrong = [literal for literal in wrong if self._counts(literal, text)]
        respelled = filter(None, (_respelling(literal, lookup) for literal in known[:_MOST_SEARCHES]))
        return Findings(_spans(wrong), tuple(dict.fromkeys(working.steps)), tuple(dict.fromkeys(respelled)))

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

    def _may_echo(self, literal: Literal, claim: str) -> bool:
        """People act on an address or a command, so the user's is repeated only as their own, or to deny it."""
        question = self._question
        if isinstance(literal, Link):
            starts = [link.start for link in question.links if link.user == literal.user and literal.host in link.host]
        elif isinstance(literal, Phone):
            starts = [phone.start for phone in question.phones if literal.reaches(phone)]
        elif isinstance(literal, Code) and literal.kind in ("command", "flag"):
            starts = [max(0, question.text.find(literal.text))]
        else:
            return True
        own = any(grammar.OWN_DATA.search(question.text, max(0, start - 70), start) for start in starts)
        return own or bool(grammar.DENIAL.search(claim))


def _respelling(literal: Literal, lookup: Lookup) -> tuple[str, str] | None:
    """Such as ("17:00", "5 PM"), where the evidence has the claim's literal in other digits."""
    near, written = lookup.evidence, lookup.claim[literal.start : literal.end]
    if not isinstance(literal, Time | Quantity) or not _can_be_wrong(literal, lookup.claim):
        return None
    candidates = near.times if isinstance(literal, Time) else near.quantities
    spellings = [near.text[found.start : found.end] for found in candidates]
    equal = [
        text for text in spellings if Lookup(lookup.claim, Passage(text), lookup.question).finds(literal, Passage(text))
    ]
    digits = [regex.sub(r"\D", "", text).rstrip("0") for text in (written, *equal)]
    return (equal[0], written) if equal and digits[0] not in digits[1:] else None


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
        if isinstance(literal, Time):
            return derive_time(literal.minutes, times, operands)
        if any(a.equals(q.amounts[0]) for q in self._earlier if q.sure for a in literal.amounts):
            return ""
        if not _can_be_wrong(literal, self.claim):
            return None
        for amount, step in spans(days, times):
            if any(a.equals(amount) and (a.unit.kind or amount.unit == UNITS["day"]) for a in literal.amounts):
                return step
        before, after = self.claim[max(0, literal.start - 40) : literal.start], self.claim[literal.end :]
        about = grammar.ABOUT_BEFORE.search(before) or grammar.ABOUT_AFTER.match(after)
        lead = regex.search(r"(?:\p{L}+ ){2}$|\p{Han}{3}$", before)
        copied = lead and self.evidence.search(rf"{regex.escape(lead[0])}\p{{Sc}}?\d", regex.I)
        return derive(literal, operands, bool(about) or "+" in self.claim[literal.start : literal.end], bool(copied))

    @cached_property
    def _earlier(self) -> list[Quantity]:
        return operands_in(self.earlier.text)

    @cached_property
    def _at_hand(self) -> list[Operand]:
        own = operands_in(self.claim)
        found = [Operand(*amount, shown=True, implied=True) for amount in implied(self.claim, own) if amount.value <= 2]
        found += [_operand(q, shown=True) for q in own if q.spelled and not _can_be_wrong(q, self.claim)]
        for q in reversed(self._earlier):  # what no source has was worked out
            result = (q.amounts[0], q.sign) not in self.sources.amounts and _can_be_wrong(q, self.earlier.text)
            found += [_operand(q, given=result, shown=not result)] if result or q.unit.kind == "money" else []
        for passage in (self.question, self.evidence):
            given, stated = passage is self.question, operands_in(passage.text)
            found += [_operand(q, given=given) for q in stated]
            found += [Operand(*q.together, given=given) for q in stated if q.together]
            found += [Operand(day.year, UNITS["year"], given=given) for day in sorted(passage.days) if day.year]
            found += [Operand(*amount, given=given, implied=True) for amount in implied(passage.text, stated)]
        return found

    def _operands(self) -> list[Operand]:
        """Each once, and those that were named first."""
        own = [_operand(literal, shown=True) for literal in self.named if isinstance(literal, Quantity)]
        distinct: dict[tuple[float, str, float, bool], Operand] = {}
        for o in sorted(own + self._at_hand, key=lambda operand: not operand.named):
            key = o.value, o.unit.kind, o.unit.size, o.implied
            first = distinct.get(key, o)
            distinct[key] = first._replace(given=first.given or o.given, shown=first.shown or o.shown)
        return list(distinct.values())


def _operand(quantity: Quantity, given: bool = False, shown: bool = False) -> Operand:
    return Operand(quantity.value, quantity.unit, quantity.noun, given, shown)
