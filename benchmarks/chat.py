"""Ways to score on a chat-only API, against exact scores: python -m benchmarks.chat DATA

Ollama stands in for the API, and the same model in transformers gives the exact scores. Each method leaves out one
sentence at a time, for tydiqa_en's gold answers and for the served model's own.
"""

import math
from itertools import accumulate

import numpy as np
from scipy.stats import spearmanr

from rag_attrib import Camab
from rag_attrib.core.context import Context
from rag_attrib.core.sources import Sources
from rag_attrib.models.api.chat import ABSENT, Chat
from rag_attrib.models.api.route import GeneratingRoute, word_spans
from rag_attrib.models.api.server import Server
from rag_attrib.models.logprobs import Logprobs
from tests.models.api.servers import NAME

from .data import gold_sentences, load
from .metrics import mean, table
from .outputs import CachedRoute, arguments, queries_of
from .served import served

OWN_TOKENS = 16


def _listed(text: str, listed: dict[str, float]) -> float:
    """The best log-prob of a token that `text` starts with."""
    text = text.lstrip().lower()
    return max((v for t, v in listed.items() if t.strip() and text.startswith(t.lstrip().lower())), default=ABSENT)


def _whole(answer: str, value: float) -> Logprobs:
    return Logprobs([(0, len(answer))], [value], [0.0], exact=False)


class Follow(GeneratingRoute):
    """Read the top-k lists for as long as the model's own reply follows the answer."""

    def ask(self, prompt, answer):
        return prompt

    def _score(self, prompt, answer, meter):
        spans = word_spans(answer)
        steps, total, end = self.generate(self.ask(prompt, answer), "", 2 * len(spans) + 2, meter), 0.0, 0
        for so_far, (_, listed) in zip(accumulate((token for token, _ in steps), initial=""), steps, strict=False):
            if answer.startswith(so_far) and so_far != answer:
                total, end = total + _listed(answer[len(so_far) :], listed), len(so_far)
        return _whole(answer, (total + ABSENT * sum(start > end for start, _ in spans)) / len(spans))


class Repeat(Follow):
    """Show the answer, and ask for it back."""

    def ask(self, prompt, answer):
        return f"{prompt}\nReply with exactly these words: {answer}"


class Quote(GeneratingRoute):
    """Ask for what follows a quoted prefix, one call a word."""

    def _score(self, prompt, answer, meter):
        spans = word_spans(answer)
        asks = [f'{prompt}\nThe answer begins: "{answer[:start]}". Reply with the rest of it.' for start, _ in spans]
        steps = [self.generate(ask, "", 1, meter) or [("", {})] for ask in asks]
        values = [_listed(answer[start:], step[0][1]) for (start, _), step in zip(spans, steps, strict=True)]
        return Logprobs(spans, values, [0.0] * len(spans), exact=False)


class Judge(GeneratingRoute):
    """Ask whether the sources support the answer, and take the odds of yes."""

    def _score(self, prompt, answer, meter):
        ask = f"{prompt}\nAnswer: {answer}\nDoes the context support this answer? Reply Yes or No."
        listed = (self.generate(ask, "", 1, meter) or [("", {})])[0][1]
        return _whole(answer, -math.log1p(math.exp(_listed("no", listed) - _listed("yes", listed))))


CANDIDATES = {"regenerate": Chat, "follow": Follow, "repeat": Repeat, "quote": Quote, "judge": Judge}


def with_own_answer(row: dict, chat: Chat) -> dict:
    queries = queries_of(row, chat)
    steps = chat.generate(queries.prompt(frozenset(queries.context.original)), "", OWN_TOKENS, queries.meter)
    return {**row, "answer": "".join(token for token, _ in steps).strip()}


def leave_one_out(row: dict, route) -> dict:
    queries = queries_of(row, route)
    everything = frozenset(queries.context.original)
    without = np.array([queries.values(everything - {n}).mean() for n in queries.context.original])
    drops = queries.values(everything).mean() - without
    return {
        "group": row["group"],
        "drops": drops,
        "top": (drops == drops.max()) / (drops == drops.max()).sum(),  # a tie shares the credit
        "gold": gold_sentences(row, queries.context.sentences),
        "calls": queries.meter.calls / len(queries.results),
    }


def compare(title: str, rows: list[dict], routes: dict) -> None:
    runs = [{name: leave_one_out(row, route) for name, route in routes.items()} for row in rows]
    lines = []
    for name in routes:
        own = [{**run[name], "exact": run["exact"]["drops"]} for run in runs]
        lines.append(
            [
                name,
                mean(own, lambda r: r["top"] @ r["gold"]),
                mean(own, lambda r: r["top"][r["exact"].argmax()]),
                mean(own, lambda r: spearmanr(r["drops"], r["exact"])[0] if np.ptp(r["drops"]) else 0),
                f"{np.mean([r['calls'] for r in own]):.1f}",
            ]
        )
    lines.append(["random", mean(own, lambda r: np.mean(r["gold"])), mean(own, lambda r: 1 / len(r["gold"])), 0, 0])
    header = ["method", "top is gold", "top is exact's", "Spearman with exact", "calls a subset"]
    table(f"{title}, {len(rows)} rows", header, lines)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=30)
    parser.add_argument("--own-rows", type=int, default=20)
    options = parser.parse_args()
    # benchmarks.api reports on the first 40 rows, so the method is chosen on others.
    rows = load(options.data, "tydiqa_en")[40:]
    rows = [row for row in rows if 3 <= len(Context(Sources(row["sources"])).sentences) <= 6]
    with served("ollama") as client:
        routes = {name: kind(Server(client, NAME)) for name, kind in CANDIDATES.items()}
        routes = {"exact": CachedRoute(Camab()), **routes}
        compare("Gold answers", rows[: options.rows], routes)
        own = [with_own_answer(row, routes["regenerate"]) for row in rows[: options.own_rows]]
        compare("The served model's own answers", own, routes)
