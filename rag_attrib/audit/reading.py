"""Stream the rows of a JSON Lines file or a JSON array."""

from __future__ import annotations

import codecs
import hashlib
import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import ijson

from ..core.rows import LoggedRequest, read_request
from ..errors import InputError

MAX_LINE_BYTES = 32_000_000
STANDARD_INPUT = "-"
_ARRAY = re.compile(rb"\[\s*(?:[{\]]|$)")  # and not a stray first line such as "[INFO] started"


class Row(NamedTuple):
    """`line` is the line number, or the item's number in an array. A row that can't be read has an `error`."""

    line: int
    data: Any
    error: str | None = None

    @property
    def id(self) -> Any:
        return self.data.get("id") if isinstance(self.data, dict) else None

    def request(self, labelled: bool = False) -> LoggedRequest:
        try:
            if self.error:
                raise InputError(self.error)
            return read_request(self.data, labelled)
        except InputError as error:
            raise InputError(f"Line {self.line}: {error}") from None

    @property
    def digest(self) -> str:
        """Tells a resumed audit that its input is still the same."""
        return hashlib.sha256(json.dumps(self.data, sort_keys=True).encode()).hexdigest()[:12]


@contextmanager
def open_input(path: str) -> Iterator[IO[bytes]]:
    if path == STANDARD_INPUT:
        yield sys.stdin.buffer
        return
    try:
        stream = open(path, "rb")  # noqa: SIM115 (only a failure to open is the input's fault)
    except OSError as error:
        raise InputError(f"Could not open {path}: {error.strerror}.") from error
    with stream:
        yield stream


def read_rows(raw: IO[bytes]) -> Iterator[Row]:
    stream: Any = raw if hasattr(raw, "peek") else io.BufferedReader(raw)  # type: ignore[type-var]
    if stream.peek(3).startswith(codecs.BOM_UTF8):
        stream.read(3)
    if b"\0" in stream.peek(4)[:4]:
        raise InputError("The input is not UTF-8 text. If it is UTF-16, save it again as UTF-8.")
    line = 1
    while stream.peek(1)[:1].isspace():
        line += stream.read(1) == b"\n"
    first = stream.peek(4096).split(b"\n", 1)[0].strip()
    if first == b"{":  # one object, spread over many lines
        return _json_values(stream, "")
    return _json_values(stream, "item") if _ARRAY.match(first) else _json_lines(stream, line)


def _json_lines(stream: IO[bytes], first: int) -> Iterator[Row]:
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_BYTES), b""), first):
        if len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
            while line and not line.endswith(b"\n"):
                line = stream.readline(MAX_LINE_BYTES)
            yield Row(number, None, f"The line is over the limit of {MAX_LINE_BYTES:,} bytes.")
        elif line.strip():
            yield _parsed(number, line)


def _parsed(number: int, line: bytes) -> Row:
    try:
        return Row(number, json.loads(line.decode("utf-8-sig"), parse_constant=lambda _: None))
    except UnicodeDecodeError:
        return Row(number, None, "The line is not UTF-8. Save the file as UTF-8.")
    except json.JSONDecodeError as error:
        return Row(number, None, f"The line is not JSON: {error.msg} at column {error.colno}.")
    except (ValueError, RecursionError):
        return Row(number, None, "The line is nested too deeply, or holds too long a number.")


def _json_values(stream: IO[bytes], prefix: str) -> Iterator[Row]:
    number = 0
    try:
        for number, item in enumerate(ijson.items(stream, prefix, use_float=True, multiple_values=True), 1):
            yield Row(number, item)
    except (ijson.JSONError, UnicodeDecodeError):
        yield Row(number + 1, None, "The JSON breaks off in this item, so nothing after it could be read.")
