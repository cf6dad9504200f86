"""The flags that several commands share, and the exit codes."""

from __future__ import annotations

import argparse
import codecs
import os
from enum import IntEnum
from typing import get_args

from ..audit.records import Summary
from ..audit.rows import NAMES, Layout
from ..cite.markers import DEFAULT_MARK, DEFAULT_TRIM_NOTICE
from ..errors import SetupError
from ..gate.support import GateName
from ..guard.guard import Guard
from ..models.api.judge import LlmJudge
from ..models.api.probe import ROUTES
from ..models.local.handle import DEFAULT_MODEL
from ..scorers.arc_jsd import ArcJsd
from ..scorers.base import Scorer
from ..scorers.camab import Camab


class Exit(IntEnum):
    OK = 0
    BELOW_BAR = 1
    USAGE = 2
    INCOMPLETE = 3
    INTERRUPTED = 130


def share(text: str) -> float:
    if not 0 <= (value := float(text)) <= 1:
        raise argparse.ArgumentTypeError(f"must be from 0 to 1, not {text}")
    return value


def encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name} is unknown. Examples are utf-8, cp1252 and shift_jis") from None


def policy(name: str) -> str:
    if name in ("repair", "shadow"):
        same = "refuse" if name == "repair" else "flag"
        raise argparse.ArgumentTypeError(f"a log has no live LLM to {name}. For the same verdicts, use {same}")
    return name


def add_layout(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the log")
    where = f"where a row has its {', '.join(NAMES)}, as in answer=outputs.text; may be repeated"
    group.add_argument("--field", action="append", default=[], metavar="NAME=PLACE", help=where)
    group.add_argument("--source-separator", metavar="TEXT", help="what joins sources in one cell; '' keeps it whole")
    group.add_argument("--encoding", type=encoding, help="default: told from the file")


def make_layout(options: argparse.Namespace) -> Layout:
    fields = {name.strip(): place.strip() for name, _, place in (text.partition("=") for text in options.field)}
    return Layout(fields, options.source_separator, options.encoding)


def add_model(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--model", help=f"a hub name or a folder (default: {DEFAULT_MODEL})")
    parser.add_argument("--device", help="cpu, cuda or mps (default: cuda if there is a card, else cpu)")
    parser.add_argument("--trust-remote-code", action="store_true", help="let the model run its own code")


def add_scorer(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("scorer")
    add_model(group)
    group.add_argument("--exact", action="store_true", help="leave out every sentence in turn, as the paper does")
    group.add_argument("--method", choices=("arc-jsd", "camab"), help="default: camab with --base-url, else arc-jsd")
    group.add_argument("--base-url", help="score through this OpenAI-compatible server; the key is OPENAI_API_KEY")
    group.add_argument("--route", choices=list(ROUTES), help="how to get log-probs (default: probe the server)")
    group.add_argument("--budget", type=int, default=40, help="CAMAB's queries for an answer (default: 40)")
    group.add_argument("--max-calls", type=int, default=2000, help="CAMAB's requests for an answer (default: 2000)")
    group.add_argument("--seed", type=int, default=0)


def add_gate(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--gate", choices=get_args(GateName), default="calibrated")
    parser.add_argument(
        "--reasoning", action=argparse.BooleanOptionalAction, help="whether answers start inside a reasoning block"
    )
    add_verifier(parser)


def add_verifier(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--verifier", metavar="FOLDER", help="the verifier's base models, for use offline")


def add_guard(parser: argparse.ArgumentParser, of_log: bool = True) -> None:
    add_scorer(parser)
    group = parser.add_argument_group("gate")
    add_gate(group)
    group.add_argument("--threshold", type=share, help="the least support that a claim needs")
    group.add_argument("--calibration", metavar="FILE", help="a file from `rag-attrib calibrate`")
    group.add_argument("--on-ungrounded", type=policy, choices=("refuse", "trim", "mark", "flag"), default="refuse")
    group.add_argument("--mark", default=DEFAULT_MARK, metavar="TEXT", help="what follows a marked claim")
    group.add_argument(
        "--trim-notice", default=DEFAULT_TRIM_NOTICE, metavar="TEXT", help="ends a trimmed answer, if not ''"
    )
    group.add_argument("--deadline", type=float, metavar="SECONDS", help="give up on an answer after this long")
    if of_log:
        group.add_argument("--fail-under", type=share, metavar="SHARE", help="exit with 1 if a smaller share passes")


def make_scorer(options: argparse.Namespace) -> Scorer:
    local = {"device": options.device, "trust_remote_code": options.trust_remote_code}
    if options.base_url and (not options.model or options.method == "arc-jsd"):
        raise SetupError("--base-url needs --model, the name that the server gives its model, and uses CAMAB.")
    if not options.base_url and options.method != "camab":
        return ArcJsd(options.model or DEFAULT_MODEL, exact=options.exact, **local)
    if options.exact:
        raise SetupError("--exact is for ARC-JSD on a local model.")
    client = None
    if options.base_url:
        from openai import OpenAI

        client = OpenAI(base_url=options.base_url, api_key=os.environ.get("OPENAI_API_KEY") or "none")
    chosen = {name: getattr(options, name) for name in ("route", "budget", "max_calls", "seed")}
    return Camab(options.model or DEFAULT_MODEL, client=client, **chosen, **local)


def make_guard(options: argparse.Namespace, judge: LlmJudge | None = None) -> Guard:
    names: tuple[str, ...] = ("threshold", "calibration", "gate", "verifier", "reasoning", "deadline")
    names += ("on_ungrounded", "mark", "trim_notice")
    return Guard(make_scorer(options), judge=judge, **{name: getattr(options, name) for name in names})


def exit_code(summary: Summary, fail_under: float | None) -> Exit:
    if summary.statuses["error"]:
        return Exit.INCOMPLETE
    return Exit.BELOW_BAR if fail_under is not None and summary.pass_rate < fail_under else Exit.OK
