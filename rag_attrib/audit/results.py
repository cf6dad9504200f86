"""A results file that is written as the audit goes, and picked up again after a kill."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..core.entailment import Verifier
from ..core.files import naming, replace_file
from ..core.verdict import Status
from ..errors import InputError, SetupError
from ..gate.calibration import gate_digest
from ..guard.guard import Guard
from ..models.verifier.verifier import TwoModelVerifier
from .reading import STANDARD_INPUT, Row
from .records import Record

_START = b'{"settings": "'
_SCORER = ("method", "model_name", "exact", "window", "shortlist", "budget", "seed", "concurrency", "_named_route")


def settings_of(guard: Guard) -> str:
    """A digest of what decides a verdict, so that one file never mixes two set-ups."""
    scorer = [getattr(guard.scorer, name, None) for name in _SCORER]
    gate = guard.gate, gate_digest(guard.gate), guard.threshold
    settings = scorer, gate, guard.on_ungrounded, guard.reasoning, guard.facts, guard.judge and guard.judge.band
    written = {"mark": guard.mark, "trim": guard.trim_notice}.get(guard.on_ungrounded)
    unusual = filter(None, [written, _other_verifier(guard.verifier)])
    return hashlib.sha256(repr((*settings, *unusual)).encode()).hexdigest()[:12]


def _other_verifier(verifier: Verifier | None) -> str | None:
    """A folder with both of our models gives the same verdicts as the hub."""
    if isinstance(verifier, TwoModelVerifier):
        return None if verifier.large else "small"
    return "own" if verifier else None


def require_writable(outputs: Iterable[Path | None], inputs: Iterable[str | Path]) -> None:
    """Refuse, before any work is done, an output that can't be written or would overwrite an input."""
    places = [0 if item == STANDARD_INPUT else item for item in inputs]
    read = [os.stat(place) for place in places if os.path.exists(place)]
    paths = [path for path in outputs if path is not None]
    for path in paths:
        if path.exists() and any(os.path.samestat(path.stat(), stat) for stat in read):
            raise InputError(f"{path} is the input. Choose another file for the output.")
        try:
            if path.is_file() or path.is_dir():
                path.open("ab").close()
            if path.is_file() or not path.exists():
                tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            raise InputError(f"Can't write {path}: {error.strerror}. Choose another place for it.") from error
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("Two outputs name the same file.")


def resumable(
    path: Path, rows: Iterator[Row], settings: str, check: Callable[[Iterator[Row]], Iterable[Record]]
) -> Iterator[Record]:
    """Every row's record, in order. Those that `path` holds are kept, but for failures, which are tried again."""
    routes: set[str] = set()
    path = path.resolve() if path.is_symlink() else path  # the lock goes by the name
    results = _Results(path, settings, routes)
    # The second tries go to a file of their own, so that a kill loses neither them nor the first results.
    retries = _Results(path.with_name(f"{path.name}.retry"), settings, routes)
    with _locked(path):
        results.unshare()
        if not path.exists():
            retries.path.unlink(missing_ok=True)
        failed = (row for row, record in results.held(rows) if _has_failed(record))
        deque(retries.held(failed), 0)
        deque(map(retries.append, check(failed)), 0)
        if retries.path.exists():
            results.replace_failures(retries)
        yield from results.records()
        yield from map(results.append, check(rows))


def _has_failed(record: Record) -> bool:
    return record["status"] == Status.ERROR or "bad_label" in record or record.get("judge_status") == "failed"


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    lock = FileLock(f"{path}.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another audit is writing {path}.") from None
    try:
        yield
    finally:
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


class _Results:
    def __init__(self, path: Path, settings: str, routes: set[str]) -> None:
        self.path, self._settings, self._routes = path, settings, routes

    def held(self, rows: Iterator[Row]) -> Iterator[tuple[Row, Record]]:
        """Each saved record with its row, which is taken from `rows`. A last line that a kill cut off is dropped."""
        whole = 0
        for number, line in enumerate(self._lines(), 1):
            if not line.endswith(b"\n") and (line.startswith(_START) or _START.startswith(line)):
                os.truncate(self.path, whole)
                return
            yield self._matched(line, next(rows, None), f"Line {number} of {self.path}")
            whole += len(line)

    def records(self) -> Iterator[Record]:
        for record in map(json.loads, self._lines()):
            del record["settings"]
            yield record

    def append(self, record: Record) -> Record:
        self._require_one_route(record)
        with naming(self.path), self.path.open("ab") as results:
            results.write(json.dumps({"settings": self._settings, **record}).encode() + b"\n")
        return record

    def replace_failures(self, retries: _Results) -> None:
        again = retries._lines()
        merged = (next(again) if _has_failed(json.loads(line)) else line for line in self._lines())
        replace_file(self.path, merged)
        deque(again, 0)  # closes the file
        retries.path.unlink()

    def unshare(self) -> None:
        """A hard link has a lock of its own, so an audit under that name would append to the same file."""
        if self.path.exists() and self.path.stat().st_nlink > 1:
            replace_file(self.path, self._lines())

    def _lines(self) -> Iterator[bytes]:
        if self.path.exists():
            with self.path.open("rb") as results:
                yield from results

    def _matched(self, line: bytes, row: Row | None, place: str) -> tuple[Row, Record]:
        try:
            record = json.loads(line)
            same_settings, digest = record["settings"] == self._settings, record["digest"]
            bad, gate = record["bad_row"] or "bad_label" in record, record.get("gate")
            outdated = record["version"] == 1 or (gate and record["gate_digest"] != gate_digest(gate))
            self._require_one_route(record)
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
            raise InputError(f"{place} is not an audit's result. Choose another output file.") from None
        if outdated:
            raise InputError(
                f"The gate has changed since {self.path} was written, so that audit can't be resumed. "
                "Choose another output file. `rag-attrib report` still opens this one."
            )
        if not same_settings or row is None or (digest != row.digest and not bad):  # a bad row may have been mended
            what = "another input" if same_settings else "other settings"
            raise InputError(f"{place} was made from {what}. Choose another output file, or delete this one.")
        return row, record

    def _require_one_route(self, record: Record) -> None:
        """A probe picks CAMAB's route, so the settings alone don't fix it."""
        if (how := record["attribution"]) and how["method"] == "camab":
            self._routes.add(how["path"])
            if len(self._routes) > 1:
                raise SetupError(
                    f"The server's route has changed since {self.path} was begun, so its results would mix "
                    f"{' and '.join(sorted(self._routes))}. Choose another output file."
                )
