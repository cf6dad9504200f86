"""CAMAB beside ContextCite, KernelSHAP and random, on hotpotqa cut to four paragraphs: python -m benchmarks.camab DATA

Every method queries the same local model through one cache. The bandit's constants were chosen on the second half of
the set, so the rows here come from the first.
"""

import warnings
from functools import partial

import numpy as np
import torch
from rich.progress import track

from rag_attrib import Camab
from rag_attrib.models.local import loading

from .data import gold_sentences, read, request
from .metrics import bm25, mean, ranking, table
from .outputs import CachedRoute, arguments, cached, queries_of
from .peers import context_cite_fit, kernel_shap

BUDGETS, DROPPED = (20, 40, 60), (1, 3, 5)


def four_paragraphs(row: dict) -> dict:
    """The gold paragraphs and the first others, in their order."""
    gold = {evidence["source"] for evidence in row["evidence"]}
    kept = sorted(sorted(range(len(row["sources"])), key=lambda n: n not in gold)[:4])
    evidence = [{**e, "source": kept.index(e["source"])} for e in row["evidence"]]
    return {**row, "sources": [row["sources"][n] for n in kept], "evidence": evidence}


def compare(row: dict, scorer: Camab, route: CachedRoute) -> dict:
    queries = queries_of(row, route)
    count, gold = len(queries.context.sentences), gold_sentences(row, queries.context.sentences)
    everything, chance = frozenset(range(count)), np.random.default_rng(int(row["group"], 16)).random(count)

    def logprobs(mask):
        return queries.values(frozenset(np.flatnonzero(mask).tolist()))

    def camab(budget):
        scorer.budget = budget
        return [sentence.score for sentence in scorer.attribute(**request(row)).sentences]

    methods = {
        "CAMAB": camab,
        "ContextCite": partial(context_cite_fit, logprobs, count),
        "KernelSHAP": partial(kernel_shap, logprobs, count),
    }
    scores = {(name, budget): method(budget) for name, method in methods.items() for budget in BUDGETS}
    results = {}
    for key, values in (scores | {("BM25", 0): bm25(row), ("random", 0): chance}).items():
        order = np.lexsort((chance, values))[::-1].tolist()  # the peers' sparse fits leave ties
        kept = {k: everything - set(order[:k]) for k in DROPPED}
        drops = {f"drop@{k}": np.mean(queries.values(everything) - queries.values(kept[k])) for k in DROPPED}
        results[key] = {**drops, **ranking(gold, values), "prompt": queries.prompt(kept[3])}
    return {**row, "results": results, "prompt": queries.prompt(everything), "sentences": count}


def add_bert_scores(rows: list[dict], name: str) -> None:
    """The model's own answer against the one it gives without the top three sentences. Lower is better."""
    import bert_score

    model, tokenizer = loading.load(name, None, None, False), loading.load_tokenizer(name, False)

    @torch.inference_mode()
    def generate(prompt):
        ids = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
        )
        return tokenizer.decode(
            model.generate(**ids.to(model.device), max_new_tokens=20)[0, ids.input_ids.shape[1] :],
            skip_special_tokens=True,
        )

    def answer(prompt):
        return cached([name, "generate", prompt], partial(generate, prompt))

    scorer = bert_score.BERTScorer(model_type="FacebookAI/roberta-base", num_layers=10)
    for row in rows:
        others = [answer(result["prompt"]) for result in row["results"].values()]
        scores = scorer.score(others, [answer(row["prompt"])] * len(others))[2].tolist()
        for result, score in zip(row["results"].values(), scores, strict=True):
            result["BERTScore"] = score


def tables(rows: list[dict], metrics: list[str]) -> None:
    def cells(key, less=None):
        return [
            mean(rows, lambda r, m=m: r["results"][key][m] - (r["results"][less][m] if less else 0)) for m in metrics
        ]

    lines = [[*key, *cells(key)] for key in rows[0]["results"]]
    lines += [
        [f"CAMAB at 40, less {p} at 60", "", *cells(("CAMAB", 40), (p, 60))] for p in ("ContextCite", "KernelSHAP")
    ]
    title = f"{len(rows)} rows, of {np.mean([row['sentences'] for row in rows]):.0f} sentences on average"
    table(title, ["method", "queries", *metrics], lines)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=40)
    parser.add_argument("--bert-rows", type=int, default=20)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn|shap")
    scorer = Camab(options.model)
    route = CachedRoute(scorer)
    scorer.route = lambda: route
    rows = [row for row in read(options.data, "hotpotqa")[:150] if row["answer"].lower() not in ("yes", "no")]
    rows = [compare(four_paragraphs(row), scorer, route) for row in track(rows[: options.rows], transient=True)]
    tables(rows, [*(f"drop@{k}" for k in DROPPED), "P@1", "AUROC", "AP"])
    if options.bert_rows:
        add_bert_scores(rows[: options.bert_rows], options.model)
        tables(rows[: options.bert_rows], ["BERTScore"])
