"""`rag-attrib check`."""

from __future__ import annotations

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from rich.console import Console

from ..audit.overlap import check_overlapped
from ..audit.reading import STANDARD_INPUT, Row, read_rows
from ..audit.records import Record, Summary
from ..audit.results import require_writable, resumable, settings_of
from ..audit.rows import LoggedRequest
from ..audit.saved import keyed
from ..core.sources import Sources
from ..core.verdict import Verdict
from ..errors import InputError
from ..report import refuse_foreign_page, write_page
from .display import progress, show_verdict
from .judge import add_audits_judge, tried_judge
from .options import Exit, add_guard, add_layout, exit_code, make_guard, make_layout

_FIELDS = {"question", "answer", "sources"}


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        help="check one answer, or audit a log",
        epilog="Exit codes: 0 done; 1 below --fail-under; 2 wrong usage or set-up; 3 some rows could not be checked.",
    )
    parser.add_argument(
        "file", nargs="?", help="JSON Lines, JSON, CSV, TSV or Parquet, also gzipped; - for standard input"
    )
    one = parser.add_argument_group("one answer")
    one.add_argument("--question", default="")
    one.add_argument("--answer")
    one.add_argument("--source", action="append", default=[], metavar="TEXT", help="may be repeated")
    one.add_argument("--source-file", action="append", default=[], type=Path, metavar="FILE", help="a UTF-8 text file")
    out = parser.add_argument_group("output")
    out.add_argument("--json", action="store_true", help="print one verdict a line")
    out.add_argument("-o", "--output", type=Path, metavar="FILE", help="write JSON Lines here; run again to resume")
    out.add_argument("--html", type=Path, metavar="PAGE", help="write the evidence report")
    add_layout(parser)
    add_guard(parser)
    add_audits_judge(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    _require_one_input(options)
    rows, summary, kept, found = _rows(options), Summary(), [], set[str]()
    judged: Counter[str | None] = Counter()
    prints = options.json or not (options.output or options.html)
    for record in _records(rows, options, not (prints and sys.stdout.isatty())):
        summary.add(record)
        judged.update({record.get("judge_status"): 1, "tokens": record.get("judge_tokens", 0)})
        _show(record, options, prints)
        found |= _fields_in(record)
        if options.html:
            kept.append(record)
    if not summary.rows:
        raise InputError("The input has no rows.")
    if options.html:
        write_page(options.html, keyed(kept))
    if options.answer is None:
        for name in sorted(_FIELDS - found) if summary.rows > summary.bad_rows else ():
            print(f"No row had its {name}. If the log has them, pass --field {name}=NAME.", file=sys.stderr)
        print(summary, file=sys.stderr)
    if options.judge:
        failed = f" It failed on {judged['failed']}, which have the local verdict." if judged["failed"] else ""
        print(f"The judge ruled on {judged['ruled']}, and used {judged['tokens']:,} tokens.{failed}", file=sys.stderr)
    return Exit.INCOMPLETE if judged["failed"] else exit_code(summary, options.fail_under)


def _fields_in(record: Record) -> set[str]:
    """A system prompt alone is no sign that the log's sources were found."""
    values = {**record, "sources": [source for source in record["sources"] if not source.get("standing")]}
    return {name for name in _FIELDS if values[name]}


def _records(rows: Iterator[Row], options: argparse.Namespace, with_progress: bool) -> Iterator[Record]:
    guard, done = make_guard(options, tried_judge(options)), count(1)
    settings = settings_of(guard) + (f" {options.judge} {options.judge_claims}" if guard.judge else "")
    with progress("Checking", with_progress) as advance:

        def check(pending: Iterator[Row]) -> Iterator[Record]:
            for record in check_overlapped(guard, pending, options.judge_requests):
                advance(next(done))
                yield record

        yield from resumable(options.output, rows, settings, check) if options.output else check(rows)


def _require_one_input(options: argparse.Namespace) -> None:
    in_flags = options.answer is not None
    if options.file and (in_flags or options.question or options.source or options.source_file):
        raise InputError("Give a file, or one answer in flags, but not both.")
    if not in_flags and not options.file and (options.source or options.source_file or sys.stdin.isatty()):
        raise InputError("Give a file, or one answer with --answer and --source.")


def _rows(options: argparse.Namespace) -> Iterator[Row]:
    """The rows to check, once it is known that the outputs can be written."""
    log = [options.file or STANDARD_INPUT] if options.answer is None else []
    require_writable([options.output, options.html], [*log, *options.source_file, *filter(None, [options.calibration])])
    refuse_foreign_page(options.html)
    return read_rows(log[0], make_layout(options)) if log else iter([_from_flags(options)])


def _show(record: Record, options: argparse.Namespace, prints: bool) -> None:
    if record["status"] == "error" and (options.json or not prints):
        print(("" if record["bad_row"] else f"Line {record['line']}: ") + record["reason"], file=sys.stderr)
    if "bad_label" in record:
        print(record["bad_label"], file=sys.stderr)
    if options.json:
        print(json.dumps(record), flush=True)
    elif prints:
        label = f"line {record['line']}" if record["id"] is None else str(record["id"])
        show_verdict(Console(), Verdict.from_dict(record), label if options.answer is None else "")


def _from_flags(options: argparse.Namespace) -> Row:
    sources: list[Any] = list(options.source)
    for path in options.source_file:
        try:
            sources.append({"text": path.read_text(encoding="utf-8-sig"), "metadata": {"file_name": path.name}})
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text.") from None
    return Row(1, LoggedRequest(options.question, options.answer, Sources(sources)))
