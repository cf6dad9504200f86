"""Sets of words that exclude one another: days, months, units, small numbers and opposites."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache

from .words import content_words

_LOCALES = ("en", "de", "es", "fr", "it", "pt", "nl", "ru", "pl", "tr", "ar", "hi", "ja", "ko", "th")
_DURATIONS = ("minute", "hour", "day", "week", "month", "year")
_SETS = """
millimetre/millimeter/mm centimetre/centimeter/cm metre/meter kilometre/kilometer/km inch/inches foot/feet mile
milligram/mg gram kilogram/kg ounce/oz
teaspoon/tsp tablespoon/tbsp cup
kb/kilobyte mb/megabyte gb/gigabyte tb/terabyte
celsius fahrenheit
dollar/usd euro/eur yen
thousand million billion trillion
hourly daily weekly monthly yearly/annual/annually
north/northern south/southern east/eastern west/western
increase/rise/rose/raise/higher decrease/fall/fell/reduce/lower
minimum maximum
win/won lose/lost
buy/bought sell/sold
accept/approve reject/deny
enable disable
allow/permit forbid/prohibit
required/mandatory optional
largest/biggest smallest
oldest youngest
zwei drei vier fünf sechs sieben acht neun zehn elf zwölf zwanzig
dos tres cuatro cinco seis siete ocho nueve diez doce veinte
deux trois quatre cinq sept huit neuf dix onze douze vingt
due tre quattro cinque sei sette otto nove dieci dodici venti
dois três quatro cinco seis sete oito nove dez doze vinte
два три четыре пять шесть семь восемь девять десять двенадцать двадцать
"""


def _sets() -> Iterator[Iterable[str]]:
    from babel.dates import get_day_names, get_month_names
    from babel.units import get_unit_name

    yield from (line.split() for line in _SETS.strip().splitlines())
    for locale in _LOCALES:
        yield get_day_names("wide", locale=locale).values()
        yield get_month_names("wide", locale=locale).values()
        yield (get_unit_name(f"duration-{unit}", locale=locale) or "" for unit in _DURATIONS)


@cache
def _rivals() -> dict[str, list[tuple[set[str], set[str]]]]:
    found: dict[str, list[tuple[set[str], set[str]]]] = {}
    for names in _sets():
        members = [{word.key for word in content_words(name) if word.kind != "number"} for name in names]
        for member in members:
            others = set().union(*(other for other in members if other is not member))
            for key in member - others:
                found.setdefault(key, []).append((member - others, others - member))
    return found


def displaced(key: str, claim: set[str], source: set[str]) -> set[str]:
    """The source's words that exclude `key` and that the claim lacks, unless the source also has `key` itself."""
    if key in source:
        return set()
    rivals = {f"un{key}", key.removeprefix("un")} if len(key) > 3 and "not" not in source | claim else set()
    for synonyms, others in _rivals().get(key, ()):
        if synonyms & source:
            return set()
        rivals |= others
    return (rivals & source) - claim
