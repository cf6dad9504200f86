"""CAMAB through real servers, on tydiqa_en: python -m benchmarks.api DATA"""

import numpy as np

from rag_attrib import Camab, Guard
from rag_attrib.core.context import Context
from rag_attrib.core.sources import Sources
from tests.models.api.servers import NAME

from .data import gold_sentences, load, request
from .metrics import bm25, mean, table
from .outputs import arguments
from .served import served

BUDGET = 20
SERVERS = {"forced": "llama-server", "chat": "llama-server", "prefill": "ollama"}


def checked(rows: list[dict], scorer: Camab) -> list[dict]:
    guard = Guard(scorer, gate="jsd", threshold=0)  # so that every answer is cited
    rows = [{**row, "verdict": guard.check(**request(row))} for row in rows]
    if errors := [row["verdict"].reason for row in rows if row["verdict"].status == "error"]:
        raise SystemExit(errors[0])
    return rows


def top_is_gold(row: dict, scores) -> float:
    """A tie shares the credit."""
    gold = gold_sentences(row, Context(Sources(row["sources"])).sentences)
    return np.mean(np.array(gold)[np.isclose(scores, max(scores))])


def cites_gold(row: dict) -> bool:
    return any(gold_sentences(row, [claim.citations[0] for claim in row["verdict"].claims[:1] if claim.citations]))


def route_line(route: str, rows: list[dict]) -> list:
    with served(SERVERS[route]) as client:
        right = checked(rows, Camab(NAME, client=client, route=route, budget=BUDGET, concurrency=1))
    return [
        f"{route}, {SERVERS[route]}",
        mean(right, lambda row: top_is_gold(row, [s.score for s in row["verdict"].attribution.sentences])),
        mean(right, cites_gold),
        f"{np.mean([row['verdict'].attribution.calls for row in right]):.0f}",
    ]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=40)
    parser.add_argument("--routes", nargs="+", choices=SERVERS, default=list(SERVERS))
    options = parser.parse_args()
    rows = load(options.data, "tydiqa_en", options.rows)
    lines = [route_line(route, rows) for route in options.routes]
    for name, scores in {"BM25": bm25, "random": lambda row: 0 * bm25(row)}.items():
        lines.append([name, mean(rows, lambda row, scores=scores: top_is_gold(row, scores(row))), *"--"])
    header = ["route", "top score is gold", "cites gold", "calls"]
    table(f"CAMAB with a budget of {BUDGET}, {len(rows)} rows", header, lines)
