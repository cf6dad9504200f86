"""The flags that give an audit a judge."""

from __future__ import annotations

import argparse
import os

from ..errors import SetupError
from ..models.api.judge import DEFAULT_BAND, LlmJudge
from ..models.api.server import MAX_IN_FLIGHT
from .options import share


def add_judge(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("judge")
    group.add_argument("--judge", metavar="NAME", help="the served LLM that decides the doubtful answers")
    where = "its OpenAI-compatible server; the key is RAG_ATTRIB_JUDGE_KEY, or else OPENAI_API_KEY"
    group.add_argument("--judge-url", metavar="URL", help=where)
    group.add_argument("--judge-claims", choices=("unsure", "all"), default="unsure")
    band = "the supports that count as unsure (default: {} {})".format(*DEFAULT_BAND)
    group.add_argument("--judge-band", type=share, nargs=2, default=DEFAULT_BAND, metavar=("LOW", "HIGH"), help=band)
    group.add_argument("--judge-timeout", type=float, default=30, metavar="SECONDS", help="default: 30")
    group.add_argument("--judge-requests", type=int, default=8, metavar="N", help="in flight at once (default: 8)")


def make_judge(options: argparse.Namespace) -> LlmJudge | None:
    """One that has given a ruling, so that no audit runs for an hour without it."""
    if not (options.judge or options.judge_url):
        return None
    if not (options.judge and options.judge_url):
        raise SetupError("A judge needs both --judge, the model's name, and --judge-url, which is sent the rows' text.")
    if not 1 <= options.judge_requests <= MAX_IN_FLIGHT:
        raise SetupError(f"--judge-requests must be from 1 to {MAX_IN_FLIGHT}.")
    from openai import OpenAI

    key = os.environ.get("RAG_ATTRIB_JUDGE_KEY") or os.environ.get("OPENAI_API_KEY") or "none"
    chosen = {name: getattr(options, f"judge_{name}") for name in ("claims", "band", "timeout")}
    judge = LlmJudge(options.judge, client=OpenAI(base_url=options.judge_url, api_key=key), **chosen)
    judge.warm_up()
    return judge
