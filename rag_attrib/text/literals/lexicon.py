"""The names of numbers, units, currencies, months and parts of the day, from Unicode's CLDR.

No text comes with its language, so the languages share one table of each. A table is built on first use.
"""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import regex
from babel import Locale
from babel.numbers import get_currency_name, get_currency_symbol
from babel.units import format_unit
from unicode_rbnf import RbnfEngine

LANGUAGES = ("en", "en_GB", "de", "fr", "es", "pt", "it", "nl", "pl", "ru", "ar", "hi", "zh", "zh_Hant", "ja", "ko")
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}ー"
LETTER = rf"[\p{{L}}\p{{M}}--[{UNSPACED}]]"


class Unit(NamedTuple):
    """`size` is in the kind's base unit. `names` are the currencies or temperature scales that it may be, if known."""

    kind: str = ""
    size: float = 1
    names: frozenset[str] = frozenset()

    def fits(self, other: Unit) -> bool:
        return self.kind == other.kind and (not self.names or not other.names or bool(self.names & other.names))


_SIZES: dict[str, dict[str, float]] = {
    "duration": {"millisecond": 1e-3, "second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
    | {"month": 2629800, "year": 31557600, "decade": 315576000},
    "length": {"millimeter": 1e-3, "centimeter": 0.01, "meter": 1, "kilometer": 1e3}
    | {"inch": 0.0254, "foot": 0.3048, "yard": 0.9144, "mile": 1609.344},
    "mass": {
        "microgram": 1e-6,
        "milligram": 1e-3,
        "gram": 1,
        "kilogram": 1e3,
        "ounce": 28.349523125,
        "pound": 453.59237,
    },
    "volume": {"milliliter": 1e-3, "liter": 1, "gallon": 3.785411784, "fluid-ounce": 0.0295735295625},
    "digital": {"byte": 1, "kilobyte": 1e3, "megabyte": 1e6, "gigabyte": 1e9, "terabyte": 1e12},
    "speed": {"kilometer-per-hour": 1, "mile-per-hour": 1.609344},
    "area": {"square-meter": 1, "square-foot": 0.09290304, "square-kilometer": 1e6, "square-mile": 2589988.110336},
    "power": {"watt": 1, "kilowatt": 1e3, "megawatt": 1e6},
    "energy": {"kilowatt-hour": 1},
    "concentr": {"percent": 0.01},
}
UNITS = {name: Unit(kind, size) for kind, sizes in _SIZES.items() for name, size in sizes.items()}
UNITS |= {name: Unit("temperature", 1, frozenset({name})) for name in ("celsius", "fahrenheit")}
PLAIN, PERCENT = Unit(), UNITS["percent"]
# The hour of a time, the day or month of a date, and a number that only names something, such as a section.
CLOCK, CALENDAR, LABEL = Unit("clock"), Unit("calendar"), Unit("label")

_CURRENCIES = """USD EUR GBP JPY CNY KRW RUB INR BRL CHF CAD AUD NZD SGD HKD TWD MXN ARS CLP COP PHP SEK NOK DKK CZK PLN
HUF UAH TRY ILS AED SAR QAR KWD JOD MAD EGP ZAR NGN THB IDR VND"""
# What people write and CLDR leaves out, as "its spellings" for a name that CLDR has.
_ALSO = {
    "day": "werktag 工作日 営業日 영업일 сутки суток doba doby dobę",
    "days": "night nacht nächte nuit noche noite notte notti 泊 박",
    "hour": "h hrs 钟头",
    "month": "ヶ月 ヵ月 カ月 ケ月 달",
    "week": "星期",
    "year": "岁 歳 세 살",
    "lb": "lbs",
    "%": "pct percentage prozentpunkt",
    "¥": "元 块",
    "$": "ドル bucks",
    "₽": "руб р",
    "₹": "rs",
}
# Abbreviations that are far more often words.
_NO_UNITS = regex.compile(r"a|in|с|[mgtkwp]?o|u|p[ei]|[cg]al|月|real|won|once|stop|mon|dec|bat|pond|n[ou]+e?[vw]\w+|")
_MARKS = regex.compile(r"[\u0300-\u036f\u064b-\u0652\u00ad\u200e\u200f.]")
_SAME = {ord(c): unicodedata.normalize("NFKC", c) for c in map(chr, range(0xFF01, 0xFF5F)) if c != "，"}
_SAME |= {zero + n: str(n) for zero in (0x660, 0x6F0, 0x966, 0xE50) for n in range(10)}
_SAME |= str.maketrans("\u00a0\u202f\u2009\u3000−‑‐٫٬٪’⁄￥", "    ---.,%'/¥")  # type: ignore[arg-type]


def plain(text: str) -> str:
    """`text` with other forms of digits, signs and spaces replaced one for one, so that offsets carry over."""
    return text.translate(_SAME)


@lru_cache(maxsize=50_000)
def fold(word: str) -> str:
    """One spelling whatever the case, accents and stops."""
    return unicodedata.normalize("NFC", _MARKS.sub("", unicodedata.normalize("NFKD", plain(word).lower()))).strip()


@cache
def units() -> dict[str, tuple[Unit, ...]]:
    table: dict[str, dict[Unit, None]] = defaultdict(dict)
    for locale, (name, unit) in product(map(Locale.parse, LANGUAGES), UNITS.items()):
        for length, count in product(("long", "short"), (1, 3, 11)):
            written = format_unit(count, f"{unit.kind}-{name}", length, locale=locale)  # type: ignore[arg-type]
            table[fold(written.rpartition(str(count))[2])][unit] = None
    for word, codes in _currencies().items():
        table[word][Unit("money", 1, frozenset(codes))] = None
    for name, spellings in _ALSO.items():
        for word in spellings.split():
            table[fold(word)] |= table[name]
    for word in ("°", "degree", "grad", "degre", "grado", "grau", "градус", "درجة", "度", "도"):
        table[word] = {Unit("temperature"): None}
    for word in ("¢", "cent", "centime", "centavo", "centimo", "pence", "p", "c", "ct", "копеек"):
        table[word] = {Unit("money", 0.01): None}
    table["c"] |= table["°c"]
    table["f"] |= table["°f"]
    for word in ("日", "일"):
        table[word][CALENDAR] = None
    return {word: tuple(found) for word, found in table.items() if not _NO_UNITS.fullmatch(word)}


@cache
def plurals() -> dict[str, Unit]:
    """Names of durations that only a count takes: "days", but not the "year" of "20 people last year"."""
    names: dict[int, dict[str, Unit]] = {1: {}, 3: {}, 11: {}}
    for count, language, name in product(names, LANGUAGES, _SIZES["duration"]):
        names[count][fold(format_unit(count, f"duration-{name}", locale=language).partition(" ")[2])] = UNITS[name]
    return {word: unit for word, unit in (names[3] | names[11]).items() if word not in names[1]}


def _currencies() -> dict[str, set[str]]:
    """Codes, symbols and names. "Dollars" and "$" alone may be any of several."""
    table = defaultdict(set)
    for locale, code in product(map(Locale.parse, LANGUAGES), _CURRENCIES.split()):
        symbol = get_currency_symbol(code, locale)
        words = {symbol, *regex.findall(r"\p{Sc}", symbol)} - {code}
        for name in {get_currency_name(code, count, locale) for count in (1, 3, 11)}:
            parts = [part for part in regex.split(r"[\s-]", name) if not part.isupper()] or [name]
            words |= {name, parts[0 if locale.language in ("fr", "es", "pt", "it", "pl", "ar") else -1]}
        for word in words | ({code} - {"TRY", "MAD", "COP"}):
            table[fold(word)].add(code)
    for language, count in product(LANGUAGES, (1, 3, 11)):  # the weight's name is mostly the money's too
        table[fold(format_unit(count, "mass-pound", locale=language).rpartition(str(count))[2])].add("GBP")
    for word, codes in table.items():  # Britain's full name may end in "sterling", so its "pound" is not found above
        codes |= {"GBP"} if "EGP" in codes and not regex.search(r"[ .£]|^egp$", word) else set()
    table["$"] |= table["peso"]
    table["kr"] = table["kroner"] = table["krone"] = {"SEK", "NOK", "DKK"}
    return table


@cache
def numbers() -> dict[str, float]:
    """Numbers of one word in every gender and case, and scales such as "Mio." and 万."""
    table: dict[str, float] = {"hundred": 100, "mille": 1e3, "lakh": 1e5, "crore": 1e7, "bn": 1e9, "mn": 1e6}
    for language in LANGUAGES:
        engine = RbnfEngine.for_language(language.removesuffix("_GB"))
        rules = [
            name for name in engine.rulesets if regex.match("spellout-(cardinal|numbering$|ordinal)(?!.*tens)", name)
        ]
        for number in (*range(100), *range(100, 1001, 100)):
            wanted = [name for name in rules if number < 32 or "ordinal" not in name]
            for word in map(fold, engine.format_number(number, ruleset_names=wanted).text_by_ruleset.values()):
                # CLDR lacks Arabic's oblique case, and the forms that count feminine nouns.
                for form in (word, regex.sub("[وا]ن$", "ين", word), word.removesuffix("ة")):
                    table.setdefault(form, number)
        for patterns in Locale.parse(language).compact_decimal_formats.values():
            for size, pattern in (item for by_size in patterns.values() for item in by_size.items()):
                word = fold(regex.sub("[0']", "", pattern.pattern))
                if len(word) > 2 or not word.isascii():
                    table.setdefault(word, int(size) / 10 ** max(0, pattern.pattern.count("0") - 1))
    return table


@cache
def months() -> dict[str, int]:
    """Abbreviations end in a stop, unless English has them: "out" and "set" are months only in Portuguese."""
    table: dict[str, int] = {}
    for language, context, width in product(LANGUAGES, ("format", "stand-alone"), ("wide", "abbreviated")):
        for number, name in Locale.parse(language).months[context][width].items():
            table.setdefault(fold(name) + ("" if width == "wide" or language[:2] == "en" else "."), number)
    return table


@cache
def day_periods() -> dict[str, str]:
    """Each name's period: am, pm, night, noon or midnight."""
    table = {"am": "am", "pm": "pm", "早上": "am", "傍晚": "pm", "正午": "noon", "midday": "noon"}
    same = {"morning": "am", "afternoon": "pm", "evening": "pm"}
    for language, width in product(LANGUAGES, ("wide", "abbreviated")):
        for key, name in Locale.parse(language).day_periods["format"][width].items():
            period = key.rstrip("12")
            table.setdefault(plain(name).lower(), same.get(period, period))
    return table
