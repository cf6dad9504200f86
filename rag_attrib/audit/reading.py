"""Stream the rows of a log. Its format is told from its first bytes, whatever it is called."""

from __future__ import annotations

import codecs
import gzip
import hashlib
import io
import json
import logging
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from charset_normalizer import from_bytes

from ..errors import InputError
from .json_files import is_json, read_json
from .lines import UNDECODED, Entry
from .rows import Layout, LoggedRequest, LoggedRow
from .spans import with_spans
from .tables import read_parquet, read_table

logger = logging.getLogger("rag_attrib.audit")

STANDARD_INPUT = "-"
_HEAD_BYTES = 1 << 20
_FROM_PANDAS = "Load it in pandas, and write it with to_json(path, orient='records', lines=True)"
_FOREIGN = {
    (b"PK\x03\x04",): (
        "an Excel or OpenDocument workbook, or a ZIP archive",
        "Save the sheet as CSV UTF-8, or unzip it",
    ),
    (b"\xd0\xcf\x11\xe0",): ("an Excel 97 workbook", "Save the sheet as CSV UTF-8"),
    (b"BZh9",): ("compressed with bzip2", "Unpack it with bunzip2"),
    (b"\xfd7zXZ",): ("compressed with xz", "Unpack it with unxz"),
    (b"\x28\xb5\x2f\xfd",): ("compressed with Zstandard", "Unpack it with unzstd"),
    (b"SQLite format",): ("an SQLite database", "Export the table with sqlite3 -header -csv"),
    (b"ARROW1", b"\xff\xff\xff\xff"): ("an Arrow or Feather file", _FROM_PANDAS),
    (b"\x80\x04", b"\x80\x05"): ("a Python pickle", _FROM_PANDAS),
    (b"<?xml", b"<!DOCTYPE", b"<!doctype", b"<html"): ("XML or HTML", "Export the rows as CSV or JSON Lines"),
    (b"%PDF",): ("a PDF", "Export the rows as CSV or JSON Lines"),
}


class Row(NamedTuple):
    """`line` is where the row starts, or its number in an array or a Parquet file.

    A row that can't be read has an `error` and no `request`. One that has both was read but for its label.
    """

    line: int
    request: LoggedRequest | None = None
    id: Any = None
    error: str | None = None
    file: str | None = None

    @property
    def digest(self) -> str:
        """Tells a resumed audit that its input is still the same."""
        read = self.request and self.request._replace(sources=[source.to_dict() for source in self.request.sources])  # type: ignore[arg-type]
        return hashlib.sha256(json.dumps([self.id, read], sort_keys=True).encode()).hexdigest()[:12]


def read_rows(path: str, layout: Layout) -> Iterator[Row]:
    return (row_of(entry, layout) for entry in read_entries(path, layout))


def row_of(entry: Entry, layout: Layout) -> Row:
    row = Row(entry.line)
    try:
        logged = LoggedRow(entry.value(), layout)
        row = row._replace(id=logged.id)
        row = row._replace(request=(request := logged.request()))
        return row._replace(request=request._replace(supported=logged.label))
    except InputError as error:
        return row._replace(error=f"Line {entry.line}: {error}")


def read_entries(path: str, layout: Layout) -> Iterator[Entry]:
    with _opened(path) as raw:
        stream = io.BufferedReader(raw, _HEAD_BYTES)
        try:
            if stream.peek().startswith(b"\x1f\x8b"):
                stream = io.BufferedReader(gzip.GzipFile(fileobj=stream), _HEAD_BYTES)
            yield from read_parquet(stream) if stream.peek().startswith(b"PAR1") else _read_text(stream, layout)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path}: The gzip file is cut off or damaged. Copy it again.") from error
        except UnicodeError as error:
            raise InputError(f"{path}: The text is cut off or damaged. Save it again as UTF-8.") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    if path == STANDARD_INPUT:
        yield getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)  # unbuffered, so a row is read as soon as it comes
        return
    try:
        stream = open(path, "rb", buffering=0)  # noqa: SIM115 (only a failure to open is the input's fault)
    except OSError as error:
        raise InputError(f"Could not open {path}: {error.strerror}.") from error
    with stream:
        yield stream


def _read_text(stream: io.BufferedReader[Any], layout: Layout) -> Iterator[Entry]:
    head = stream.peek()
    for marks, (name, remedy) in _FOREIGN.items():
        if head.startswith(marks):
            raise InputError(f"The file is {name}, which can't be read. {remedy}.")
    encoding = layout.encoding or json.detect_encoding(head)
    start = codecs.getincrementaldecoder(encoding)("surrogateescape").decode(head).lstrip("\ufeff")
    if is_json(start):
        return with_spans(read_json(_decoding(stream, encoding), start, layout), layout)
    if "\0" in start.partition("\n")[0]:
        raise InputError("The file is not text. Export the rows as CSV, JSON Lines or Parquet.")
    # JSON is Unicode by its standard, but Excel saves a table in the machine's code page.
    whole_lines = head.rpartition(b"\n")[0] or head
    if not layout.encoding and UNDECODED.search(start) and (found := from_bytes(whole_lines).best()):
        encoding = found.encoding
        logger.warning("The table is not UTF-8, and is read as %s. If that is wrong, pass --encoding.", encoding)
    return read_table(_decoding(stream, encoding), layout)


def _decoding(stream: io.BufferedReader[Any], encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream, encoding, "surrogateescape", newline="")
