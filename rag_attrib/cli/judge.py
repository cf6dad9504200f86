"""The flags that give a command a judge."""

from __future__ import annotations

import argparse
import os

from ..errors import SetupError
from ..models.api.judge import DEFAULT_BAND, LlmJudge
from ..models.api.server import MAX_IN_FLIGHT
from .options import share


def add_judge(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("judge")
    group.add_argument("--judge", metavar="NAME", help="the served LLM that decides the doubtful answers")
    where = "its OpenAI-compatible server; the key is RAG_ATTRIB_JUDGE_KEY, or else OPENAI_API_KEY"
    group.add_argument("--judge-url", metavar="URL", help=where)
    group.add_argument("--judge-claims", choices=("unsure", "all"), default="unsure")
    band = "the supports that count as unsure (default: {} {})".format(*DEFAULT_BAND)
    group.add_argument("--judge-band", type=share, nargs=2, default=DEFAULT_BAND, metavar=("LOW", "HIGH"), help=band)
    group.add_argument("--judge-timeout", type=float, default=30, metavar="SECONDS", help="default: 30")
    return group


def add_audits_judge(parser: argparse.ArgumentParser) -> None:
    at_once = f"in flight at once, up to {MAX_IN_FLIGHT} (default: 8)"
    choices = range(1, MAX_IN_FLIGHT + 1)
    add_judge(parser).add_argument("--judge-requests", type=int, choices=choices, default=8, metavar="N", help=at_once)


def make_judge(options: argparse.Namespace) -> LlmJudge | None:
    if not (options.judge or options.judge_url):
        return None
    if not (options.judge and options.judge_url):
        raise SetupError("A judge needs both --judge, the model's name, and --judge-url, which is sent the text.")
    from openai import OpenAI

    key = os.environ.get("RAG_ATTRIB_JUDGE_KEY") or os.environ.get("OPENAI_API_KEY") or "none"
    chosen = {name: getattr(options, f"judge_{name}") for name in ("claims", "band", "timeout")}
    return LlmJudge(options.judge, client=OpenAI(base_url=options.judge_url, api_key=key), **chosen)


def tried_judge(options: argparse.Namespace) -> LlmJudge | None:
    """One that has given a ruling, so that no audit runs for an hour without it."""
    if judge := make_judge(options):
        judge.warm_up()
    return judge
