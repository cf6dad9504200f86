"""`rag-attrib calibrate`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from ..audit.reading import open_input, read_rows
from ..audit.results import refuse_overwrite
from ..errors import InputError, SetupError
from ..gate.calibration import Calibration
from ..guard.calibrate import calibrate
from .display import progress
from .options import Exit, add_gate, add_scorer, make_scorer, share


def register(commands: Any) -> None:
    parser = commands.add_parser("calibrate", help="choose a threshold from your own answers")
    parser.add_argument("file", help="rows as for `check`, with `supported`: true or false on all of them or none")
    parser.add_argument("-o", "--output", type=Path, default=Path("calibration.json"), metavar="FILE")
    rates = parser.add_mutually_exclusive_group()
    rates.add_argument("--false-refusal-rate", type=share, metavar="RATE", help="of supported answers (default: 0.1)")
    rates.add_argument("--miss-rate", type=share, metavar="RATE", help="of unsupported answers")
    add_scorer(parser)
    add_gate(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    with open_input(options.file) as stream:
        refuse_overwrite([options.output], [stream.fileno()])
        rows = list(read_rows(stream))
    if options.output.exists() and options.output.stat().st_size:
        try:
            Calibration.load(options.output)
        except SetupError:
            raise InputError(f"{options.output} exists and is not a calibration. Choose another file.") from None
    for row in rows:
        row.request(labelled=True)  # so that a bad row is named by its line
    with progress("Scoring") as advance:
        calibration = calibrate(
            [row.data for row in rows],
            make_scorer(options),
            false_refusal_rate=options.false_refusal_rate,
            miss_rate=options.miss_rate,
            gate=options.gate,
            verifier=options.verifier,
            reasoning=options.reasoning,
            seed=options.seed,
            on_progress=advance,
        )
    calibration.save(options.output)
    about = calibration.about
    ((name, rate),) = about["guarantee"].items()
    print(f"Threshold {calibration.threshold:.4f}, for a {name.replace('_', ' ')} of at most {rate:.1%}.")
    for label, key, verb in (("supported", "false_refusal", "refused"), ("unsupported", "miss", "let through")):
        if about[label]:
            print(f"Of these {about[label]} {label} answers, {about[f'observed_{key}_rate']:.1%} are {verb}.")
    if about["labels"] != "given":
        print("The rows had no labels, so all counted as supported, and the wrong answers were made by rule.")
    print(f"Wrote {options.output}. Use it with Guard(calibration={str(options.output)!r}) or --calibration.")
    return Exit.OK
