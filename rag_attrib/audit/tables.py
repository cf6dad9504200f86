"""CSV, TSV and Parquet."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import IO

from ..errors import InputError, MissingExtraError
from .lines import MAX_LINE, TOO_LONG, UNDECODED, WRONG_ENCODING, Entry, read_lines
from .rows import NAMES, Layout, how_to_map, plain_name

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 50


def read_table(text: IO[str], layout: Layout) -> Iterator[Entry]:
    csv.field_size_limit(MAX_LINE)
    lines = map(_whole, read_lines(text))
    above, separator, header = _header(lines, layout)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        line = above + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            reach = f"up to line {above + reader.line_num}"
            yield Entry(line, error=f"The row's quotation marks don't pair up, {reach} ({error}).")
            continue
        if any(map(str.strip, cells)) and cells != header:  # files that were joined repeat their header
            yield _entry(line, header, cells)


def _whole(line: str | None) -> str:
    if line is None:
        raise InputError(TOO_LONG)
    return line


def _header(lines: Iterator[str], layout: Layout) -> tuple[int, str, list[str]]:
    """The first line that names two fields: its number, its separator and its cells. A title may stand above it."""
    seen = []
    for number, line in enumerate(islice(lines, _LINES_ABOVE_HEADER), 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            known = Counter(plain_name(cell) for cell in cells if _is_known(cell, layout))
            if twice := [name for name, count in known.items() if count > 1]:
                raise InputError(f"Line {number}: Two columns are called {twice[0]!r}. Rename one.")
            if len(known) > 1:
                return number, separator, cells
            seen.append([cell for cell in cells if cell.strip()])
    likeliest = next((cells for cells in seen if len(cells) > 1 and max(map(len, cells)) <= 40), [])
    raise InputError(
        "The file is neither JSON, nor a table with a header that names the answer and the sources. "
        f"If it is a table, separate its cells by commas, semicolons or tabs. {how_to_map('answer', likeliest)}"
    )


def _is_known(cell: str, layout: Layout) -> bool:
    labelling = plain_name(cell) == "key"  # as in a file of labels
    return labelling or any(layout.holds(cell, name) for name in NAMES)


def _entry(line: int, header: list[str], cells: list[str]) -> Entry:
    if any(map(str.strip, cells[len(header) :])):
        counts = f"{len(cells)} cells, and the header has {len(header)}"
        return Entry(line, error=f"The row has {counts}. A cell with the separator in it needs quotation marks.")
    if any(map(UNDECODED.search, cells)):
        return Entry(line, error=WRONG_ENCODING)
    return Entry(line, {name: cell or None for name, cell in zip(header, cells, strict=False)})


def read_parquet(stream: IO[bytes]) -> Iterator[Entry]:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise MissingExtraError("parquet") from error
    if not stream.seekable():
        raise InputError("Parquet can't be read from a pipe. Give the file's path.")
    try:
        table = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        batches = table.iter_batches(64, use_threads=False)
        rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
        yield from (Entry(number, row) for number, row in enumerate(rows, 1))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"The Parquet file is cut off or damaged ({error}). Copy it again.") from error
