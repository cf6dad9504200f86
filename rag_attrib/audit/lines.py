"""What the readers of every format share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from ..errors import InputError

MAX_LINE = 32_000_000  # characters
TOO_LONG = f"The row is over the limit of {MAX_LINE:,} characters."
UNDECODED = re.compile("[\udc80-\udcff]")
WRONG_ENCODING = "The row has bytes that the file's encoding lacks. Save the file as UTF-8, or pass --encoding."


class Entry(NamedTuple):
    """One row of a file as it was saved, or the reason why it can't be read."""

    line: int
    data: Any = None
    error: str | None = None

    def value(self) -> Any:
        if self.error:
            raise InputError(self.error)
        return self.data


def read_lines(text: IO[str]) -> Iterator[str | None]:
    """None stands for a line that is too long to hold. Files that were joined have a byte-order mark each."""
    while line := text.readline(MAX_LINE):
        whole = len(line) < MAX_LINE
        yield line.lstrip("\ufeff") if whole else None
        while not whole and line and not line.endswith(("\n", "\r")):
            line = text.readline(MAX_LINE)
