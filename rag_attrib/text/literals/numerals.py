"""Numbers in digits, in words or in both: 1,500,000, "1.5 million", "twenty-one", 3万5千."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import regex

from .lexicon import LETTER, fold, numbers


class Numeral(NamedTuple):
    """`values` holds each way to read it, the likeliest first. `step` is the worth of its last written digit."""

    start: int
    end: int
    values: tuple[float, ...]
    step: float = 1
    spelled: bool = False
    scale: float = 1


_TOKEN = regex.compile(
    r"(?<![\d/])(?:(?P<whole>[1-9][0-9]?)[ -])?(?P<top>[1-7])/(?P<bottom>[2348]|16)(?![/.,]?[0-9])"
    r"|(?<![\w.,])(?P<coded>[1-9](?:\.[0-9]{1,20})?e[-+]?[0-9]{1,2}|[0-9]{1,3}(?:_[0-9]{3}){1,5})(?!\w)"
    r"|(?P<digits>[1-9][0-9]{0,2}(?:(?P<mark>[,.' ])[0-9]{3}(?:(?P=mark)[0-9]{3}){0,5}|(?:,[0-9]{2}){1,3},[0-9]{3})"
    r"(?![0-9])(?:(?!(?P=mark))[.,][0-9]{1,20})?|[0-9]{1,40}(?:[.,][0-9]{1,20})?|(?<![\w.)])\.[0-9]{1,20})"
    rf"|(?P<fraction>[¼-¾⅐-⅞])|[〇零一二两兩三四五六七八九十百千万萬亿億]"
    rf"|(?<=[0-9][ 십백천]?)[십백천만억조]|{LETTER}+|\p{{Hangul}}+",
    regex.V1,
)
_JOINS = regex.compile(r"[ -]?|[ -](?:et|y|e)[ -]")
_LONGEST = 16
_TENS = ("十", "십")


def find_numerals(text: str) -> Iterator[Numeral]:
    run: list[Numeral] = []
    for token in _tokens(text):
        if run and (len(run) == _LONGEST or not _continues(text, run[-1], token)):
            yield _joined(text, run)
            run = []
        run.append(token)
    if run:
        yield _joined(text, run)


def _tokens(text: str) -> Iterator[Numeral]:
    words = numbers()
    for match in _TOKEN.finditer(text):
        if match["digits"]:
            yield Numeral(*match.span(), *_read(match[0], match["mark"]))
        elif match["coded"]:  # 1e-4, 10_000
            yield Numeral(*match.span(), (float(match[0]),), min(1, float(match[0])))
        elif match["top"]:
            yield Numeral(*match.span(), (int(match["whole"] or 0) + int(match["top"]) / int(match["bottom"]),), 0.01)
        elif match["fraction"]:
            yield Numeral(*match.span(), (unicodedata.numeric(match[0]),), 0.01)
        elif (word := fold(match[0])) in words or (word := word.lstrip("وبل")) in words:  # Arabic "and", "by", "for"
            yield Numeral(*match.span(), (words[word],), spelled=True)


def _read(digits: str, mark: str | None) -> tuple[tuple[float, ...], float]:
    """1,250 is also one and a quarter, as Germans write it. Nobody writes one and a half as 1,500."""
    whole = digits.replace(mark, "") if mark else regex.sub(r",(?=[0-9,]*,)|(?<=,[0-9]{2}),", "", digits)
    whole = whole.replace(",", ".")
    values = [float(whole)]
    if mark in (",", ".") and len(digits) == len(whole) + 1 and "." not in whole and not digits.endswith("00"):
        values.insert(mark == ",", float(digits.replace(",", ".")))
    return tuple(values), 10.0 ** -len(whole.partition(".")[2]) if values[0] == float(whole) else 0.001


def _multiplies(text: str, last: Numeral, token: Numeral) -> bool:
    word, value = text[token.start : token.end], token.values[0]
    scale = value == 100 or value >= 1000 or word in _TENS or (word.startswith("vingt") and last.values == (4,))
    return token.spelled and scale


def _continues(text: str, last: Numeral, token: Numeral) -> bool:
    gap, before, value = text[last.end : token.start], last.values[0], token.values[0]
    if not (_JOINS.fullmatch(gap) or (gap == " and " and last.spelled and before >= 100 > value)):
        return False
    if _multiplies(text, last, token):
        return len(gap) < 2
    if not token.spelled:  # 1½, 3万5000
        return text[last.end - 1] in "万萬亿億千만억천" if text[token.start].isdigit() else not last.spelled
    return last.spelled and ((before % 10 == 0 and (value < before or not gap)) or text[token.start] == "و")


def _joined(text: str, run: list[Numeral]) -> Numeral:
    if len(run) == 1:
        return run[0]
    values, scale = [], 1.0
    for first in run[0].values:
        parts = [first]
        for last, token in pairwise(run):
            value, scale = token.values[0], 1
            if _multiplies(text, last, token):
                smaller = [part for part in parts if part < value] if len(parts) > 1 else parts
                parts, scale = parts[: len(parts) - len(smaller)], value
                value *= sum(smaller) or 1
            parts.append(value)
        values.append(sum(parts))
    step = min(token.step for token in run) * scale
    return Numeral(run[0].start, run[-1].end, tuple(values), step, run[0].spelled, scale)
