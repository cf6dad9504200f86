"""What a judge adds to the local gate, and how many answers it is sent. python -m benchmarks.judge DATA

The judge is a large LLM's recorded rulings (see benchmarks/rulings.py), or with --judge a served model. The band is
chosen on the first set: the one that sends the fewest right answers while at least 95% of wrong ones are refused.
"""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from openai import OpenAI
from rich.progress import track

from rag_attrib import ArcJsd, Guard, LlmJudge, Verdict
from rag_attrib.core.sources import Sources
from rag_attrib.models.api.judge import DEFAULT_BAND

from .metrics import table
from .outputs import CachedScorer, arguments, cached, cached_verifier
from .rulings import SETS, key_of, parsed, recorded, reply_to, rows_of

GOAL = 0.95
COLOURS = ["#0b62b8", "#c2571a", "#2b8a3e"]
Band = tuple[float, float]


def cached_guard(model: str, **options) -> Guard:
    guard = Guard(CachedScorer(ArcJsd(model)), **options)
    guard.verifier = cached_verifier()
    return guard


class Recorded:
    """A model that replies with the recorded rulings on `row`, the one that is being checked."""

    def __init__(self, rulings: dict[str, list]) -> None:
        self.rulings, self.row = rulings, {}

    def invoke(self, prompt: str) -> str:
        return reply_to(parsed(self.row), self.rulings[key_of(self.row)])


class CachedClient(OpenAI):
    def post(self, path, *, body, **options):
        send = super().post
        return cached(["judge", body], lambda: send(path, body=body, **options))


class Outcome(NamedTuple):
    right: bool  # the label
    refused: bool
    sent: bool
    failed: bool = False
    tokens: int = 0


class Replay:
    """One set's rows through a real guard, with any judge."""

    def __init__(self, rows: list[dict], guard: Guard, judge: Callable[..., LlmJudge], reader: Recorded | None) -> None:
        self.rows, self._guard, self._judge, self._reader = rows, guard, judge, reader
        shared: dict[str, Sources] = {}  # what the local models found stays with these, for the next run
        self._sources = [shared.setdefault(json.dumps(row["sources"]), Sources(row["sources"])) for row in rows]
        self.local, self.every = self.verdicts(None), self.verdicts({"claims": "all"})

    def verdicts(self, options: dict | None) -> list[Verdict]:
        self._guard.judge, found = None if options is None else self._judge(**options), []
        for row, sources in track(list(zip(self.rows, self._sources, strict=True)), "Checking", transient=True):
            if self._reader:
                self._reader.row = row
            found.append(verdict := self._guard.check(question=row["question"], answer=row["answer"], sources=sources))
            if verdict.status == "error" or (self._reader and verdict.judge_status == "failed"):
                raise SystemExit(f"{row['id']}: {verdict.reason} {verdict.notes}")
        return found

    def outcomes(self, verdicts: list[Verdict]) -> list[Outcome]:
        return [
            Outcome(row["supported"], not v.passed, bool(v.judge_status), v.judge_status == "failed", v.judge_tokens)
            for row, v in zip(self.rows, verdicts, strict=True)
        ]

    def within(self, band: Band) -> list[Outcome]:
        """Without another run: the prompt is the same in every band, so an answer has one of two verdicts."""
        self._guard.judge = self._judge(band=band)
        pairs = zip(self.local, self.every, strict=True)
        return self.outcomes([every if any(map(self._guard.doubts, local.claims)) else local for local, every in pairs])

    def alone(self) -> list[Outcome]:
        """The recorded rulings with no gate before them, so that not even a link is final."""
        assert self._reader
        labels = [{ruling[2] for ruling in self._reader.rulings[key_of(row)]} for row in self.rows]
        refused = [bool(found - {"supported", "no_claim"}) for found in labels]
        return [Outcome(row["supported"], no, True) for row, no in zip(self.rows, refused, strict=True)]

    def curve(self) -> dict[Band, list[Outcome]]:
        tops = {min(1.0, math.ceil(verdict.support * 1000) / 1000) for verdict in self.local}
        tops = {max(top, self._guard.threshold) for top in (0, *tops)}
        return {(0.0, top): self.within((0.0, top)) for top in sorted(tops)}


def share(outcomes: list[Outcome], what: str, right: bool | None = None) -> float:
    values = [getattr(outcome, what) for outcome in outcomes if right in (None, outcome.right)]
    return sum(values) / max(1, len(values))


def choose(curve: dict[Band, list[Outcome]]) -> Band:
    """The narrowest band that reaches the goal, or else that refuses the most wrong answers."""
    return max(curve, key=lambda band: (min(GOAL, share(curve[band], "refused", False)), -band[1]))


def line(name: str, outcomes: list[Outcome]) -> list:
    cells, sent = [name], [outcome for outcome in outcomes if outcome.sent]
    for right in (True, False):
        refused = [outcome.refused for outcome in outcomes if outcome.right == right]
        cells.append(f"{sum(refused)} of {len(refused)} ({share(outcomes, 'refused', right):.1%})")
    cells += [f"{share(outcomes, 'sent', True):.0%}", f"{share(outcomes, 'sent'):.0%}"]
    return [*cells, sum(outcome.failed for outcome in sent), round(share(sent, "tokens")) or "-"]


def plot(curves: dict[str, dict[Band, list[Outcome]]], dots: dict[str, list[Outcome]], band: Band) -> str:
    lowest = int(min(share(o, "refused", False) for curve in curves.values() for o in curve.values()) * 10 - 1e-9) * 10

    def y(percent: float) -> str:
        return f"{20 + 260 * (100 - percent) / (100 - lowest):.0f}"

    def place(outcomes: list[Outcome]) -> tuple[str, str]:
        return f"{60 + 440 * share(outcomes, 'sent', True):.0f}", y(100 * share(outcomes, "refused", False))

    parts = ['<rect width="520" height="330" fill="white"/>']
    for level in range(lowest, 101, 5):
        style = 'stroke="#555" stroke-dasharray="4"' if level / 100 == GOAL else 'stroke="#ddd"'
        parts += [f'<path d="M60 {y(level)}H500" {style}/>', f'<text x="40" y="{y(level)}" dy="4">{level}%</text>']
    parts += [f'<text x="{60 + 4.4 * percent:.0f}" y="298">{percent}%</text>' for percent in range(0, 101, 20)]
    for number, ((name, curve), colour) in enumerate(zip(curves.items(), COLOURS, strict=False)):
        points = " ".join(dict.fromkeys(",".join(place(outcomes)) for outcomes in curve.values()))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append('<circle cx="{}" cy="{}" r="4" fill="{}"/>'.format(*place(dots[name]), colour))
        parts.append(f'<text x="450" y="{238 + 16 * number}" fill="{colour}">{name}</text>')
    parts.append(
        f'<text x="280" y="320">Right answers sent to the judge. Dots: the band {band[0]:g} to {band[1]}</text>'
    )
    parts.append('<text transform="translate(12 150) rotate(-90)">Wrong answers refused</text>')
    frame = 'xmlns="http://www.w3.org/2000/svg" width="520" height="330" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg {frame} text-anchor="middle">', *parts, "</svg>\n"])


def report(replays: dict[str, Replay], picture: Path | None) -> Band:
    """With a `picture`, the band is chosen and drawn. Without one, the default band is measured."""
    curves = {name: replay.curve() for name, replay in replays.items()} if picture else {}
    band, dots = choose(next(iter(curves.values()))) if picture else DEFAULT_BAND, {}
    header = ["", "Right refused", "Wrong refused", "Right sent", "All sent", "Failed requests", "Tokens a request"]
    for name, replay in replays.items():
        dots[name] = replay.outcomes(replay.verdicts({"band": band}))
        lines = {
            "No judge": replay.outcomes(replay.local),
            "Only refusals are sent": replay.within((0, 0)),
            f"The band {band}": dots[name],
            'claims="all"': replay.outcomes(replay.every),
            **({"The judge alone": replay.alone()} if picture else {}),
        }
        table(f"{name} ({len(replay.rows)} answers)", header, [line(*pair) for pair in lines.items()])
    if band != DEFAULT_BAND:
        print(f"\nDEFAULT_BAND in rag_attrib/models/api/judge.py is {DEFAULT_BAND}. Set it to {band}.")
    if picture:
        picture.write_text(plot(curves, dots, band), "utf-8")
    return band


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--rows", type=int, help="at most this many of each set")
    parser.add_argument("--plot", type=Path, default=Path(__file__).parents[1] / "docs" / "judge.svg")
    parser.add_argument("--judge", nargs=2, metavar=("NAME", "URL"), help="a served model; the key is OPENAI_API_KEY")
    options = parser.parse_args()
    reader = None if options.judge else Recorded(recorded())
    sets = {name: rows_of(options.data, name)[: options.rows] for name in options.sets}
    if reader and (missing := sum(key_of(row) not in reader.rulings for rows in sets.values() for row in rows)):
        raise SystemExit(f"{missing} answers have no recorded rulings. See python -m benchmarks.rulings --help.")
    served = options.judge and CachedClient(base_url=options.judge[1], api_key=os.environ.get("OPENAI_API_KEY", "none"))

    def judge(**chosen) -> LlmJudge:
        return LlmJudge(reader or options.judge[0], client=served, timeout=1800, **chosen)

    guard = cached_guard(options.model)
    report({name: Replay(rows, guard, judge, reader) for name, rows in sets.items()}, reader and options.plot)
