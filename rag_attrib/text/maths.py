"""Inline LaTeX, as PDF parsers write a paper's numbers and units, turned into plain text."""

from __future__ import annotations

import regex

# Two prices in a sentence are no formula, so one has a command or a script in it, or is a number alone.
_FORMULA = regex.compile(
    r"\$(?!\{)(?=[^$\n]*[\\^{]|[-\d. ]*\d\$)(?P<tex>[^$\n]{1,120})\$(?!\d)|\\\((?P<tex>[^\n]{1,120}?)\\\)"
)
_SIGNS = {"%": "%", "$": "$", "circ": "°", "times": "×", "cdot": "×", "pm": "±", "mu": "µ", "sim": "~", "approx": "≈"}
_SIGNS |= {"le": "≤", "leq": "≤", "ge": "≥", "geq": "≥"}
_MARKUP = regex.compile(r"\^?\s*\{?\s*\\(?P<sign>circ)|\\(?P<sign>[a-zA-Z]+|.)|[{}~]")
_STYLES = regex.compile(r"math\w+|text\w*|rm|bf|left|right|\W")
_SPACED_DIGITS = regex.compile(r"(?<=[\d.,])(?: +|\\,)(?=[\d.,])|\{(?=,\})|(?<=\{,)\}")
_FRACTION = regex.compile(r"\\[dt]?frac *\{([^{}]*)\} *\{([^{}]*)\}")
_LOOSE = regex.compile(r"(?<=[°^]) | (?=[%^])")
_POWER_OF_TEN = regex.compile(r"(\d+(?:\.\d+)?) ?× ?10\^(-?\d\d?)\b")


def plain_maths(text: str) -> str:
    return _FORMULA.sub(lambda formula: _plain(formula["tex"]), text) if "$" in text or "\\(" in text else text


def _plain(tex: str) -> str:
    tex = _FRACTION.sub(lambda parts: f" {parts[1].strip()}/{parts[2].strip()} ", _SPACED_DIGITS.sub("", tex))
    text = _LOOSE.sub("", " ".join(_MARKUP.sub(_shown, tex).split()))
    return _POWER_OF_TEN.sub(lambda power: f"{power[0]} ({float(f'{power[1]}e{power[2]}'):.15g})", text)


def _shown(markup: regex.Match[str]) -> str:
    sign = markup["sign"] or ""
    return _SIGNS.get(sign) or (" " if not sign or _STYLES.fullmatch(sign) else f" {sign} ")
