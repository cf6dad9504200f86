"""The `rag-attrib` command."""

from __future__ import annotations

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from ..errors import RagAttribError, ScoringError
from . import calibrate, check, cluster, lens, report, serve
from .options import Exit


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="rag-attrib", description="Check that RAG answers rest on their sources, and cite them."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('rag-attrib')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (check, report, calibrate, lens, serve, cluster):
        command.register(commands)
    options = parser.parse_args(arguments)
    logging.getLogger("rag_attrib").addHandler(logging.NullHandler())  # each cause is printed with its row
    for name in ("audit", "calibration"):
        logging.getLogger(f"rag_attrib.{name}").addHandler(logging.lastResort or logging.NullHandler())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return options.run(options)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.INTERRUPTED
    except (RagAttribError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else error
        print(f"rag-attrib: {cause}", file=sys.stderr)
        return Exit.INCOMPLETE if isinstance(error, ScoringError) else Exit.USAGE
    except KeyboardInterrupt:
        print("rag-attrib: interrupted.", file=sys.stderr)
        return Exit.INTERRUPTED
