"""A results file that is written as the audit goes, and picked up again after a kill."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError
from ..gate.support import fitted
from ..guard.guard import Guard
from .reading import Row
from .records import Record


def settings_of(guard: Guard) -> str:
    """A digest of what decides a verdict, so that one file never mixes two set-ups."""
    scorer = {name: getattr(guard.scorer, name, None) for name in ("method", "model_name", "exact", "budget", "seed")}
    gate = guard.gate if guard.gate == "paper" else fitted(guard.gate).digest
    settings = scorer, guard.threshold, gate, guard.on_ungrounded, guard.reasoning
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:12]


def refuse_overwrite(outputs: Iterable[Any], inputs: Iterable[Any]) -> None:
    """`inputs` are paths or file descriptors."""
    read = [os.stat(item) for item in inputs if isinstance(item, int) or os.path.exists(item)]
    paths = [Path(output) for output in outputs if output is not None]
    for path in paths:
        if path.exists() and any(os.path.samestat(path.stat(), stat) for stat in read):
            raise InputError(f"{path} is the input. Choose another file for the output.")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise InputError(f"Can't write {path}: it is a folder, or its folder doesn't exist.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("Two outputs name the same file.")


def resumable(
    path: Path, rows: Iterator[Row], settings: str, check: Callable[[Iterator[Row]], Iterable[Record]]
) -> Iterator[Record]:
    """Every row's record: first those that `path` already holds, then new ones, each appended before it is yielded."""
    lock = FileLock(f"{path}.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another audit is writing {path}.") from None
    try:
        with open(path, "a+b") as results:
            results.seek(0)
            whole = 0
            for number, line in enumerate(results, 1):
                if not line.endswith(b"\n") and (line.startswith(_START) or _START.startswith(line)):
                    break  # cut off by a kill
                yield _earlier(line, next(rows, None), settings, f"Line {number} of {path}")
                whole += len(line)
            results.truncate(whole)
            for record in check(rows):
                results.write(json.dumps({"settings": settings, **record}).encode() + b"\n")
                results.flush()
                yield record
    finally:
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


_START = b'{"settings": "'


def _earlier(line: bytes, row: Row | None, settings: str, place: str) -> Record:
    try:
        record = json.loads(line)
        same_settings, same_row = record.pop("settings") == settings, row and record["digest"] == row.digest
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{place} is not an audit's result. Choose another output file.") from None
    if not same_settings or not same_row:
        what = "another input" if same_settings else "other settings, or by another version of the gate"
        raise InputError(f"{place} was made from {what}. Choose another output file, or delete this one.")
    return record
