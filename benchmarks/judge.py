"""How many answers must a judge read, if it is always right? python -m benchmarks.judge DATA

The judge is played by the labels: it fails a claim that overlaps a marked fault, and passes any other. So these are
upper bounds, and no figure for any LLM.
"""

from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.progress import track

from rag_attrib import ArcJsd, Claim, Guard
from rag_attrib.core.request import Request
from rag_attrib.core.sources import Sources
from rag_attrib.gate.support import DEFAULT_THRESHOLD
from rag_attrib.guard.judging import doubtful
from rag_attrib.models.api.judge import DEFAULT_BAND

from .data import REPORTED, load
from .metrics import mean, table
from .outputs import CachedScorer, CachedVerifier, arguments

GOAL = 0.95
SETS = {"chat_en": "#0b62b8", "chat_other": "#c2571a", "ragtruth_qa": "#2b8a3e"}  # the band is chosen on the first
BANDS = [(round(DEFAULT_THRESHOLD - step / 100, 2), round(DEFAULT_THRESHOLD + step / 100, 2)) for step in range(51)]


class Point(NamedTuple):
    band: tuple[float, float]
    sent: float
    accuracy: float


def cached_guard(model: str, **options) -> Guard:
    guard = Guard(CachedScorer(ArcJsd(model)), **options)
    guard.verifier = CachedVerifier()
    return guard


def assessed(rows: list[dict], guard: Guard) -> list[dict]:
    found = []
    for given, members in groupby(track(rows, rows[0]["set"], transient=True), key=lambda row: row["sources"]):
        sources = Sources(given)
        for row in members:
            request = Request.parse(row["question"], row["answer"], sources)
            found.append({**row, "parsed": request.answer, "claims": guard.assess(request)[1]})
    return found


def asked(row: dict, band: tuple[float, float]) -> list[int]:
    return doubtful(row["parsed"], row["claims"], band, DEFAULT_THRESHOLD, "refuse")


def at_fault(row: dict, claim: Claim) -> bool:
    marked = any(span["start"] < claim.end and claim.start < span["end"] for span in row["unsupported_spans"])
    return not row["supported"] and (marked or len(row["claims"]) == 1)


def right(row: dict, band: tuple[float, float]) -> bool:
    sent = asked(row, band)
    passes = [not at_fault(row, c) if number in sent else c.supported for number, c in enumerate(row["claims"]) if c]
    return all(passes) == row["supported"]


def point(rows: list[dict], band: tuple[float, float]) -> Point:
    return Point(band, np.mean([bool(asked(row, band)) for row in rows]), np.mean([right(row, band) for row in rows]))


def plot(curves: dict[str, list[Point]], chosen: tuple[float, float]) -> str:
    lowest = int(min(p.accuracy for curve in curves.values() for p in curve) * 10 - 1e-9) * 10

    def x(share: float) -> str:
        return f"{60 + 440 * share:.0f}"

    def y(accuracy: float) -> str:
        return f"{20 + 260 * (100 - 100 * accuracy) / (100 - lowest):.0f}"

    parts = ['<rect width="520" height="330" fill="white"/>']
    for level in range(lowest, 101, 5):
        style = 'stroke="#555" stroke-dasharray="4"' if level / 100 == GOAL else 'stroke="#ddd"'
        parts.append(f'<path d="M60 {y(level / 100)}H500" {style}/>')
        parts.append(f'<text x="40" y="{y(level / 100)}" dy="4">{level / 100:.2f}</text>')
    parts += [f'<text x="{x(share / 100)}" y="298">{share}%</text>' for share in range(0, 101, 20)]
    for place, (name, curve) in enumerate(curves.items()):
        points, dot = " ".join(f"{x(p.sent)},{y(p.accuracy)}" for p in curve), curve[BANDS.index(chosen)]
        parts.append(f'<polyline points="{points}" fill="none" stroke="{SETS[name]}" stroke-width="2"/>')
        parts.append(f'<circle cx="{x(dot.sent)}" cy="{y(dot.accuracy)}" r="4" fill="{SETS[name]}"/>')
        parts.append(f'<text x="450" y="{238 + 16 * place}" fill="{SETS[name]}">{name}</text>')
    parts.append(f'<text x="280" y="320">Answers sent to the judge. Dots: the band {chosen[0]} to {chosen[1]}</text>')
    parts.append('<text transform="translate(14 150) rotate(-90)">Accuracy, if the judge is always right</text>')
    frame = 'xmlns="http://www.w3.org/2000/svg" width="520" height="330" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg {frame} text-anchor="middle">', *parts, "</svg>\n"])


def report(sets: dict[str, list[dict]], picture: Path) -> None:
    curves = {name: [point(rows, band) for band in BANDS] for name, rows in sets.items()}
    first = next(iter(curves.values()))
    best = next((p for p in first if p.accuracy >= GOAL), None) or max(first, key=lambda p: p.accuracy)
    header = ["band", *(f"{name} ({len(rows)}): {what}" for name, rows in sets.items() for what in ("sent", "right"))]
    lines = [
        [band, *(f"{value:.2f}" for curve in curves.values() for value in curve[at][1:])]
        for at, band in enumerate(BANDS)
        if at % 5 == 0
    ]
    table("Answers sent to an always-right judge, and the accuracy then", header, lines)
    measures = lambda row: bool(asked(row, best.band)), lambda row: right(row, best.band)
    title = f"The smallest band that reaches {GOAL}" if best.accuracy >= GOAL else f"No band reaches {GOAL}. The best"
    table(title, header, [[best.band, *(mean(rows, measure) for rows in sets.values() for measure in measures)]])
    if best.band != DEFAULT_BAND:
        print(f"\nDEFAULT_BAND in rag_attrib/models/api/judge.py is {DEFAULT_BAND}. Set it to {best.band}.")
    picture.write_text(plot(curves, best.band), "utf-8")


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--rows", type=int, help="at most this many of each set")
    parser.add_argument("--plot", type=Path, default=Path(__file__).parents[1] / "docs" / "judge.svg")
    options = parser.parse_args()
    guard = cached_guard(options.model)
    loaded = {name: load(options.data, name, REPORTED[name])[: options.rows] for name in options.sets}
    report({name: assessed(rows, guard) for name, rows in loaded.items()}, options.plot)
