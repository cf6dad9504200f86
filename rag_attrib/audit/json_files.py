"""JSON Lines, a JSON array, or an export that wraps its array in an object."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

import ijson

from .lines import MAX_LINE, TOO_LONG, UNDECODED, WRONG_ENCODING, Entry, read_lines
from .rows import Layout, plain_name

_ARRAY = re.compile(r"\s*+\[\s*+(?:[{\]]|\Z)")  # and not a stray first line such as "[INFO] started"
_SPREAD = re.compile(r"\s*+\{[ \t]*+[\r\n]")
_OBJECT = re.compile(r'\A\s*+(?:\{|\Z)|^\{[ \t]*+"\w', re.M)
_TEST_RUN = ("testCases", "conversationalTestCases")  # DeepEval's may have rows in both
_WRAPPERS = {"data", "examples", "runs", "traces", "rows", "records", "results", "items", "goldens"}
_WRAPPERS |= set(map(plain_name, _TEST_RUN))
_STRING = r'"(?:[^"\\]|\\.)*+"'
_WHOLE_TOKENS = re.compile(rf'(?:{_STRING}|[^"NI-]++|[NI-](?![A-Za-z]*+\Z))*+', re.S)
_STRING_OR_NAN = re.compile(rf"({_STRING})|NaN|-?Infinity", re.S)


def is_json(start: str) -> bool:
    return bool(_ARRAY.match(start) or _OBJECT.search(start))


def read_json(text: IO[str], start: str, layout: Layout) -> Iterator[Entry]:
    """`start` is a look ahead at `text`."""
    if prefix := "item" if _ARRAY.match(start) else _wrapped(start, layout):
        own = next((name for name in _TEST_RUN if name in prefix), None)
        return _items(text, [prefix.replace(own, name) for name in _TEST_RUN] if own else [prefix])
    return _items(text, [""]) if _SPREAD.match(start) else _lines(text)


def _wrapped(start: str, layout: Layout) -> str | None:
    """Where the rows are, if the first object is no row itself, as in {"testCases": [...]}."""
    found = None
    with suppress(ijson.JSONError):
        for prefix, event, value in ijson.parse(start.encode(errors="replace")):
            if not prefix and event == "map_key" and layout.holds(value, "answer"):
                return None
            *outer, last = prefix.split(".")
            if event == "start_map" and last == "item" and outer and "item" not in outer:
                found = found or (prefix if plain_name(outer[-1]) in _WRAPPERS else None)
    return found


def _lines(text: IO[str]) -> Iterator[Entry]:
    for number, line in enumerate(read_lines(text), 1):
        if line is None or UNDECODED.search(line):
            yield Entry(number, error=WRONG_ENCODING if line else TOO_LONG)
        elif line.strip():
            yield _parsed(number, line)


def _parsed(number: int, line: str) -> Entry:
    try:
        return Entry(number, json.loads(line, parse_constant=lambda _: None))
    except json.JSONDecodeError as error:
        return Entry(number, error=f"The line is not JSON: {error.msg} at column {error.colno}.")
    except (ValueError, RecursionError):
        return Entry(number, error="The line is nested too deeply, or holds too long a number.")


def _items(text: IO[str], prefixes: list[str]) -> Iterator[Entry]:
    items, number, cause = ijson.sendable_list(), 0, None
    parsers = [ijson.items_coro(items, prefix, use_float=True, multiple_values=True) for prefix in prefixes]
    try:
        for chunk in _without_nan(text):
            for parser in parsers:
                parser.send(chunk.encode())
            yield from map(Entry, range(number + 1, number + 1 + len(items)), items)
            number += len(items)
            items.clear()
        for parser in parsers:
            parser.close()
    except ijson.JSONError:
        cause = "The JSON breaks off in this item, so nothing after it could be read."
    except UnicodeError:
        cause = f"{WRONG_ENCODING} The reading ends here."
    yield from (Entry(line, item) for line, item in enumerate(items, number + 1))
    if cause:
        yield Entry(number + len(items) + 1, error=cause)


def _without_nan(text: IO[str]) -> Iterator[str]:
    """Python writes NaN and Infinity, which are no JSON, and ijson would stop there."""
    rest = ""
    while len(rest) < MAX_LINE and (chunk := text.read(max(1 << 16, len(rest)))):
        rest += chunk.lstrip("\ufeff") if not rest else chunk
        end = _WHOLE_TOKENS.match(rest).end()  # type: ignore[union-attr]
        if end:
            yield _STRING_OR_NAN.sub(lambda found: found[1] or "null", rest[:end])
        rest = rest[end:]
    if rest:
        yield rest
