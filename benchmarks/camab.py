"""CAMAB beside ContextCite, KernelSHAP and random, on hotpotqa cut to four paragraphs: python -m benchmarks.camab DATA

Every method queries the same local model through one cache.
"""

import warnings
from functools import partial

import numpy as np
import torch

from rag_attrib import Camab
from rag_attrib.context import Context
from rag_attrib.models import loading
from rag_attrib.models.meter import Meter
from rag_attrib.scorers.queries import Queries
from rag_attrib.sources import Sources

from .data import gold_sentences, load, request
from .metrics import mean, ranking, table
from .outputs import arguments, cached
from .peers import context_cite_fit, kernel_shap

BUDGETS, DROPPED = (20, 40, 60), (1, 3, 5)


class CachedRoute:
    name = "local"

    def __init__(self, scorer: Camab) -> None:
        self.model, self.route = scorer.model_name, scorer.route()

    def check_fits(self, *_) -> None:
        pass

    def score(self, prompt: str, answer: str, meter: Meter):
        return cached([self.model, "logprobs", prompt, answer], lambda: self.route.score(prompt, answer, meter))


def four_paragraphs(row: dict) -> dict:
    """The gold paragraphs and the shortest others, in their order."""
    gold = {evidence["source"] for evidence in row["evidence"]}
    kept = sorted(sorted(range(len(row["sources"])), key=lambda n: (n not in gold, len(row["sources"][n]["text"])))[:4])
    evidence = [{**e, "source": kept.index(e["source"])} for e in row["evidence"]]
    return {**row, "sources": [row["sources"][n] for n in kept], "evidence": evidence}


def compare(row: dict, scorer: Camab, route: CachedRoute) -> dict:
    context = Context(Sources(row["sources"]))
    queries = Queries(route, Meter(10**6), context, row["question"], context.parse(row["question"], row["answer"]))
    count, gold = len(context.sentences), gold_sentences(row, context.sentences)

    def logprobs(mask):
        return queries.ask(frozenset(np.flatnonzero(mask).tolist())).values

    def camab(budget):
        scorer.budget = budget
        return [sentence.score for sentence in scorer.attribute(**request(row)).sentences]

    methods = {
        "CAMAB": camab,
        "ContextCite": partial(context_cite_fit, logprobs, count),
        "KernelSHAP": partial(kernel_shap, logprobs, count),
    }
    scores = {(name, budget): method(budget) for name, method in methods.items() for budget in BUDGETS}
    scores["random", 0] = np.random.default_rng(int(row["group"], 16)).random(count)
    results = {}
    for key, values in scores.items():
        kept = {k: ~np.isin(np.arange(count), np.argsort(values, kind="stable")[-k:]) for k in DROPPED}
        drops = {f"drop@{k}": np.mean(logprobs(np.ones(count))) - np.mean(logprobs(mask)) for k, mask in kept.items()}
        results[key] = {
            **drops,
            **ranking(gold, values),
            "prompt": queries.prompt(frozenset(np.flatnonzero(kept[3]).tolist())),
        }
    return {**row, "results": results, "prompt": queries.prompt(frozenset(range(count)))}


def bert_scores(rows: list[dict], name: str) -> None:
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

    scorer, lines = bert_score.BERTScorer(model_type="FacebookAI/roberta-base", num_layers=10), []
    for key in [key for key in rows[0]["results"] if key[1] in (0, 40)]:
        for row in rows:
            row["bert"] = float(scorer.score([answer(row["results"][key]["prompt"])], [answer(row["prompt"])])[2])
        lines.append([key[0], mean(rows, lambda row: row["bert"])])
    table(f"BERTScore F1 at 40 queries, {len(rows)} rows", ["", "F1"], lines)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=30)
    parser.add_argument("--bert-rows", type=int, default=8)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn|shap")
    scorer = Camab(options.model)
    route = CachedRoute(scorer)
    scorer.route = lambda: route
    rows = [
        four_paragraphs(row) for row in load(options.data, "hotpotqa") if row["answer"].lower() not in ("yes", "no")
    ]
    # Each row takes over 200 passes, so these are the shortest that still have ten sentences.
    rows = [row for row in rows if len(Context(Sources(row["sources"])).sentences) >= 10]
    rows = sorted(rows, key=lambda row: sum(len(source["text"]) for source in row["sources"]))[: options.rows]
    rows = [compare(row, scorer, route) for row in rows]
    metrics = [*(f"drop@{k}" for k in DROPPED), "P@1", "AUROC", "AP"]
    lines = [
        [*key, *(mean(rows, lambda row, k=key, m=m: row["results"][k][m]) for m in metrics)]
        for key in rows[0]["results"]
    ]
    table(f"{len(rows)} rows", ["method", "queries", *metrics], lines)
    if options.bert_rows:
        bert_scores(rows[: options.bert_rows], options.model)
