"""`rag-attrib serve`."""

from __future__ import annotations

import argparse
import logging
from typing import Any

from .judge import add_judge, make_judge
from .options import Exit, add_guard, make_guard


def register(commands: Any) -> None:
    parser = commands.add_parser("serve", help="share one guard over HTTP")
    parser.add_argument("--host", default="127.0.0.1", help="any but loopback needs a key in RAG_ATTRIB_API_KEY")
    parser.add_argument("--port", type=int, default=8000)
    unset = {"type": int, "metavar": "N", "default": argparse.SUPPRESS}
    parser.add_argument("--queue-size", help="requests that may wait or run (default: 64)", **unset)
    parser.add_argument("--kept-characters", help="of sources whose reading is kept (default: 100000)", **unset)
    add_guard(parser, of_log=False)
    add_judge(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from ..serve import serve

    _log_each_check()
    limits = {name: value for name, value in vars(options).items() if name in ("queue_size", "kept_characters")}
    serve(make_guard(options, make_judge(options)), host=options.host, port=options.port, **limits)
    return Exit.OK


def _log_each_check() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("rag_attrib").setLevel(logging.INFO)
