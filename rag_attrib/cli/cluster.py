"""`rag-attrib cluster`."""

from __future__ import annotations

import argparse
import sys
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from ..errors import SetupError
from ..gate.calibration import Calibration
from .display import progress
from .options import add_guard, add_layout, exit_code, make_guard, make_layout


def register(commands: Any) -> None:
    parser = commands.add_parser("cluster", help="audit many files on a Ray cluster")
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="run again to resume")
    parser.add_argument("--address", default="auto", help="the cluster (default: the one running on this machine)")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--cpus", type=int, default=1, help="for each worker")
    parser.add_argument("--gpus", type=float, default=0, help="for each worker (default: none is used)")
    add_layout(parser)
    add_guard(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..audit.cluster import audit_on_ray, ray

    if not options.gpus and (options.device or "").startswith("cuda"):
        raise SetupError("--device cuda needs --gpus, so that Ray gives each worker a card or a share of one.")
    if options.calibration:  # the workers may not have the file
        options.calibration = Calibration.load(options.calibration)
    try:
        ray.init(address=options.address, ignore_reinit_error=True, log_to_driver=False)
    except ConnectionError as error:
        raise SetupError(
            f"No Ray cluster answers at {options.address!r}. Start one with `ray start --head`."
        ) from error
    done = count(1)
    with progress("Checking") as advance:
        summary = audit_on_ray(
            options.files,
            options.output,
            partial(make_guard, options),
            workers=options.workers,
            cpus=options.cpus,
            gpus=options.gpus,
            layout=make_layout(options),
            on_record=lambda _: advance(next(done)),
        )
    print(summary, file=sys.stderr)
    return exit_code(summary, options.fail_under)
