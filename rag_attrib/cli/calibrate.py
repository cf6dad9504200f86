"""`rag-attrib calibrate`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from ..audit.calibrate import calibrate
from ..audit.labels import calibrate_results, read_labels
from ..audit.lines import Entry
from ..audit.reading import read_entries, row_of
from ..audit.results import require_writable
from ..audit.saved import is_result, keyed, results_in
from ..errors import InputError
from ..gate.calibration import Calibration
from ..guard.calibrate import Goal
from .display import progress
from .options import Exit, add_gate, add_layout, add_scorer, make_layout, make_scorer, share

_SAMPLES = {
    "made by rule": "The rows had no labels, so all counted as supported, and the wrong answers were made by rule.",
    "random": "This rests on the answers that were labelled in random order. {left_out} other labels were left out.",
    "picked": (
        "The guarantee does not hold: the labelled answers are not known to be a random sample, so the true rates may "
        "be far from these. Label at least {needed} {kind} answers in the report's random order, and calibrate again."
    ),
}


def register(commands: Any) -> None:
    parser = commands.add_parser("calibrate", help="choose a threshold from your own answers")
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="saved results, which are not scored again; or a log, as for `check`"
    )
    parser.add_argument("--labels", metavar="FILE", help="for saved results: the file that the report downloads")
    parser.add_argument("-o", "--output", type=Path, default=Path("calibration.json"), metavar="FILE")
    parser.add_argument("--force", action="store_true", help="write it even if the other error rate is over a half")
    rates = parser.add_mutually_exclusive_group()
    rates.add_argument("--false-refusal-rate", type=share, metavar="RATE", help="of supported answers (default: 0.1)")
    rates.add_argument("--miss-rate", type=share, metavar="RATE", help="of unsupported answers")
    add_layout(parser)
    add_scorer(parser)
    add_gate(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    goal = Goal.of(options.false_refusal_rate, options.miss_rate)
    require_writable([options.output], [*options.files, *filter(None, [options.labels])])
    _refuse_foreign(options.output)
    calibration = _calibration(options, goal)
    about = calibration.about
    print(f"Threshold {calibration.threshold:.4f} for {calibration.method} on {calibration.model}.")
    print(f"Asked for: a {goal.name.replace('_', ' ')} of at most {goal.rate:.1%}.")
    print(*calibration.describe_rates(), sep="\n")
    if remark := _SAMPLES.get(about.get("sample", about["labels"])):
        print(remark.format(**about, needed=goal.needed, kind=goal.kind))
    if calibration.warning:
        print(calibration.warning, file=sys.stderr)
        if not options.force:
            print("Nothing was written. Pass --force to write it anyway.", file=sys.stderr)
            return Exit.BELOW_BAR
    calibration.save(options.output)
    print(f"Wrote {options.output}. Use it with Guard(calibration={str(options.output)!r}) or --calibration.")
    return Exit.OK


def _refuse_foreign(path: Path) -> None:
    if path.exists() and path.stat().st_size and not Calibration.is_file(path):
        raise InputError(f"{path} exists and is not a calibration. Choose another file.")


def _calibration(options: argparse.Namespace, goal: Goal) -> Calibration:
    files = [(path, read_entries(path, make_layout(options))) for path in options.files]
    path, entries = files[0]
    start = []  # standard input can be read only once
    for entry in entries:
        start.append(entry)
        if not entry.error:
            break
    files[0] = path, chain(start, entries)
    if not options.labels and not (start and is_result(start[-1].data)):
        return _from_log((entry for _, entries in files for entry in entries), options)
    records = keyed(record for path, entries in files for record in results_in(entries, path))
    return calibrate_results(records, read_labels(options.labels) if options.labels else {}, goal)


def _from_log(entries: Iterable[Entry], options: argparse.Namespace) -> Calibration:
    rows, layout = [], make_layout(options)
    for row in (row_of(entry, layout) for entry in entries):
        if row.error or not row.request:
            raise InputError(row.error)
        rows.append({"id": row.id, **row.request.arguments(), "supported": row.request.supported})
    names = ("false_refusal_rate", "miss_rate", "gate", "verifier", "reasoning", "seed")
    with progress("Scoring") as advance:
        return calibrate(rows, make_scorer(options), **{n: getattr(options, n) for n in names}, on_progress=advance)
