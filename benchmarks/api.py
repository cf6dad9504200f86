"""The routes through a real llama-server: python -m benchmarks.api DATA

It runs CAMAB on tydiqa_en, then compares three ways of scoring on a chat-only API with exact scores.
"""

from itertools import accumulate

import numpy as np
from openai import OpenAI
from scipy.stats import spearmanr

from rag_attrib import Camab
from rag_attrib.context import Context
from rag_attrib.gate.calibration import shipped
from rag_attrib.gate.heads import support
from rag_attrib.models.api.chat import ABSENT, Chat
from rag_attrib.models.api.route import GeneratingRoute, word_spans
from rag_attrib.models.logprobs import Logprobs
from rag_attrib.models.meter import Meter
from rag_attrib.scorers.queries import Queries
from rag_attrib.sources import Sources
from tests.api.servers import NAME, llama_server, write_gguf

from .data import CACHE, gold_sentences, load
from .fit import with_cases
from .made import made_rows
from .metrics import mean, table
from .outputs import arguments, attach, cached


def _listed(text: str, listed: dict[str, float]) -> float:
    return max(
        (v for token, v in listed.items() if token.strip() and text.lstrip().startswith(token.lstrip())), default=ABSENT
    )


class Follow(GeneratingRoute):
    """Compare top-k lists for as long as the model's own reply follows the answer."""

    def _score(self, prompt, answer, meter):
        steps, total = self.generate(prompt, "", 2 * len(word_spans(answer)), meter), 0.0
        for so_far, (_, listed) in zip(accumulate((token for token, _ in steps), initial=""), steps, strict=False):
            if answer.startswith(so_far) and so_far != answer:
                total += _listed(answer[len(so_far) :], listed)
        return Logprobs([(0, len(answer))], [total], [0.0], exact=False)


class Quote(GeneratingRoute):
    """Ask for the next word of a quoted prefix, one call a word."""

    def _score(self, prompt, answer, meter):
        spans = word_spans(answer)
        asks = [f'{prompt}\nThe answer begins: "{answer[:start]}". Reply with the rest of it.' for start, _ in spans]
        steps = [self.generate(ask, "", 1, meter) or [("", {})] for ask in asks]
        values = [_listed(answer[start:], step[0][1]) for (start, _), step in zip(spans, steps, strict=True)]
        return Logprobs(spans, values, [0.0] * len(spans), exact=False)


def leave_one_out(row: dict, route) -> dict:
    context, meter = Context(Sources(row["sources"])), Meter(10**6)
    queries = Queries(route, meter, context, row["question"], context.parse(row["question"], row["answer"]))
    everything = frozenset(context.original)
    drops = [queries.rewards(everything)[0] - queries.rewards(everything - {n})[0] for n in context.original]
    right = max(drops) > min(drops) and gold_sentences(row, context.sentences)[int(np.argmax(drops))]
    return {"drops": drops, "right": right, "calls": meter.calls / len(queries.results)}


def candidates(rows: list[dict], forced) -> None:
    routes = {
        "exact": forced,
        "regenerate": Chat(forced.server),
        "follow": Follow(forced.server),
        "quote": Quote(forced.server),
    }
    runs = {
        name: [cached(["loo", name, r["id"]], lambda r=r, route=route: leave_one_out(r, route)) for r in rows]
        for name, route in routes.items()
    }
    lines = []
    for name, own in runs.items():
        rho = [
            spearmanr(a["drops"], b["drops"])[0] if np.ptp(a["drops"]) else 0
            for a, b in zip(own, runs["exact"], strict=True)
        ]
        lines.append(
            [
                name,
                *(f"{np.mean(values):.2f}" for values in ([r["right"] for r in own], rho, [r["calls"] for r in own])),
            ]
        )
    table(
        f"Chat-only candidates, leaving one sentence out, {len(rows)} rows",
        ["", "top-1", "Spearman with exact", "calls a query"],
        lines,
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=40)
    parser.add_argument("--candidate-rows", type=int, default=6)
    options = parser.parse_args()
    rows, path = load(options.data, "tydiqa_en", options.rows), CACHE / "smol.gguf"
    CACHE.mkdir(parents=True, exist_ok=True)
    with llama_server(path if path.exists() else write_gguf(path)) as url:
        client = OpenAI(base_url=url, api_key="none")
        lines = []
        for route in ("forced", "chat"):
            scorer = Camab(NAME, client=client, route=route, budget=20, concurrency=1)
            right = with_cases(attach([dict(row) for row in rows], scorer, route))
            scorer.budget = 2
            wrong = with_cases(attach(made_rows(rows), scorer, route))

            def top_is_gold(row):
                sentences = row["attribution"].sentences
                return gold_sentences(row, sentences)[int(np.argmax([sentence.score for sentence in sentences]))]

            for gate in dict.fromkeys(["bound", "chat" if route == "chat" else "bound"]):
                refused = [
                    mean(part, lambda r, g=gate: min(support(shipped(g).heads, c) for c in r["cases"]) < 0.5)
                    for part in (right, wrong)
                ]
                calls = f"{np.mean([row['attribution'].calls for row in right]):.0f}"
                lines.append([route, mean(right, top_is_gold), calls, gate, refused[0], f"{refused[1]} ({len(wrong)})"])
        chance = np.mean([np.mean(gold_sentences(row, row["attribution"].sentences)) for row in right])
        header = ["route", "top-1", "calls", "gate", "right answers refused", "wrong answers refused"]
        table(f"CAMAB with a budget of 20, {len(rows)} rows (random top-1: {chance:.2f})", header, lines)
        several = [row for row in rows if len(Context(Sources(row["sources"])).sentences) > 2]
        candidates(several[: options.candidate_rows], Camab(NAME, client=client, route="forced").route())


if __name__ == "__main__":
    main()
