"""`rag-attrib report`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

from ..audit.records import Record, Summary
from ..audit.results import require_writable
from ..audit.saved import read_results
from ..report import refuse_foreign_page, write_page
from .options import Exit


def register(commands: Any) -> None:
    parser = commands.add_parser("report", help="make the evidence report from saved results, without scoring")
    parser.add_argument("results", nargs="+", metavar="RESULTS", help="from `check -o`, `cluster` or a VerdictLog")
    parser.add_argument(
        "-o", "--output", "--html", type=Path, default=Path("report.html"), metavar="PAGE", help="default: %(default)s"
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    require_writable([options.output], options.results)
    refuse_foreign_page(options.output)
    summary = Summary()

    def counted(record: Record) -> Record:
        summary.add(record)
        return record

    write_page(options.output, map(counted, read_results(options.results)))
    print(f"{summary}\nWrote {options.output}.", file=sys.stderr)
    return Exit.OK
