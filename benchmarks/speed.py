"""What a check costs, beside a plain pass, the paper's loop and ContextCite: python -m benchmarks.speed DATA

Methods take turns on each row, and ratios are medians over rows. The causal model is in float32 on every side. Run it
on an idle machine.
"""

import re
import time
from functools import partial
from statistics import median

import torch

from rag_attrib import AnswerStream, ArcJsd, Guard
from rag_attrib.core.context import Context
from rag_attrib.core.sources import Sources
from rag_attrib.models.local import loading
from rag_attrib.models.local.divergence import jsd, probabilities
from rag_attrib.models.prompt import OPENING, SOURCE_END, closing
from rag_attrib.runtime import model_thread

from .data import load, read, request
from .metrics import table
from .outputs import arguments
from .peers import context_cite_scores


def seconds(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def on_model_thread(work):
    """A second thread would bring a second OpenMP team, which slows every method."""
    return model_thread.submit(work).result()


class Stock:
    """Unchanged transformers. It too makes logits for the answer alone."""

    def __init__(self, name: str) -> None:
        self.model, self.tokenizer = loading.load(name, None, torch.float32, False), loading.load_tokenizer(name, False)

    def plain(self, row: dict) -> None:
        on_model_thread(lambda: self._logits(row))

    @torch.inference_mode()
    def _logits(self, row: dict, without=None) -> torch.Tensor:
        texts = [source["text"] for source in row["sources"]]
        if without:
            texts[without.source] = texts[without.source][: without.start] + texts[without.source][without.end :]
        sources = "".join(f"{s['title']}\n{text}{SOURCE_END}" for s, text in zip(row["sources"], texts, strict=True))
        turn = [{"role": "user", "content": OPENING + sources + closing(row["question"])}]
        prompt = self.tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
        answer = self.tokenizer(row["answer"]).input_ids
        ids = torch.tensor([self.tokenizer(prompt).input_ids + answer], device=self.model.device)
        return self.model(ids, use_cache=False, logits_to_keep=len(answer) + 1).logits[0].cpu()

    def paper_loop(self, row: dict) -> list[float]:
        full = probabilities(self._logits(row))
        return [
            float(jsd(full, probabilities(self._logits(row, s))).sum())
            for s in Context(Sources(row["sources"])).sentences
        ]

    def context_cite(self, row: dict) -> None:
        sentences = [sentence.text for sentence in Context(Sources(row["sources"])).sentences]
        context_cite_scores(self.model, self.tokenizer, sentences, row["question"], row["answer"])


def wait_after_last_word(guard: Guard, row: dict, words_a_second: float) -> float:
    """The sources are known when the LLM starts, and it writes at a steady rate."""
    stream, started = AnswerStream(guard, question=row["question"], sources=row["sources"]), time.perf_counter()
    for number, word in enumerate(re.findall(r"\s*\S+|\s+", row["answer"]), 1):
        time.sleep(max(0, started + number / words_a_second - time.perf_counter()))
        stream.feed(word)
    stream.close()
    assert stream.verdict.status != "error"
    return time.perf_counter() - started - number / words_a_second


def check(guard: Guard, row: dict) -> float:
    started = time.perf_counter()
    assert guard.check(**request(row)).status != "error"
    return time.perf_counter() - started


def with_ratio(times: list[float], bases: list[float]) -> list[str]:
    return [f"{median(times):.2f}", f"{median(a / b for a, b in zip(times, bases, strict=True)):.2f}"]


def costs(guard: Guard, stock: Stock, sets: dict[str, list[dict]]) -> None:
    lines = []
    for name, rows in sets.items():
        plain, whole = zip(*[(seconds(partial(stock.plain, row)), check(guard, row)) for row in rows], strict=True)
        lines.append([name, len(rows), f"{median(plain):.2f}", *with_ratio(whole, plain)])
    table("A whole check", ["", "n", "plain pass, s", "check, s", "in passes"], lines)


def waits(guard: Guard, sets: dict[str, list[dict]], rates: list[float]) -> None:
    lines = []
    for name, rows in sets.items():
        runs = [(check(guard, row), *(wait_after_last_word(guard, row, rate) for rate in rates)) for row in rows]
        whole, *waited = zip(*runs, strict=True)
        lines += [[name, len(rows), rate, *with_ratio(own, whole)] for rate, own in zip(rates, waited, strict=True)]
    table("The wait after the last word", ["", "n", "words a second", "wait, s", "of a whole check"], lines)


def four_paragraphs(row: dict) -> dict:
    """Those with the evidence, and the first of the others. Both other methods cost more the longer the sources."""
    needed = {evidence["source"] for evidence in row["evidence"]}
    kept = sorted(sorted(range(len(row["sources"])), key=lambda number: number not in needed)[:4])
    return {**row, "sources": [row["sources"][number] for number in kept]}


def peers(guard: Guard, stock: Stock, rows: list[dict]) -> None:
    lines, rows = [], list(map(four_paragraphs, rows))
    for name, method in (("the paper's loop", stock.paper_loop), ("ContextCite", stock.context_cite)):
        runs = [(seconds(partial(on_model_thread, partial(method, row))), check(guard, row)) for row in rows]
        lines.append([name, len(rows), *with_ratio(*zip(*runs, strict=True))])
    table("Attribution alone, on hotpotqa cut to four paragraphs", ["", "n", "s", "times a whole check"], lines)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=9)
    parser.add_argument("--rates", type=float, nargs="+", default=[40, 20], help="words a second")
    parser.add_argument("--tables", nargs="+", default=["costs", "waits", "peers"])
    options = parser.parse_args()
    guard, stock = Guard(ArcJsd(options.model, dtype="float32")), on_model_thread(lambda: Stock(options.model))
    hotpot = read(options.data, "hotpotqa")
    long = list({r["group"]: r for r in load(options.data, "ragtruth_qa") if len(r["answer"]) > 500}.values())
    streamed = {"chat_en": load(options.data, "chat_en")[::4], "ragtruth_qa, long answers": long}
    streamed = {name: rows[: options.rows] for name, rows in streamed.items()}
    check(guard, hotpot[-1])
    stock.plain(hotpot[-1])
    if "costs" in options.tables:
        costs(guard, stock, {"hotpotqa": hotpot[: options.rows], **streamed})
    if "waits" in options.tables:
        waits(guard, streamed, options.rates)
    if "peers" in options.tables:
        peers(guard, stock, hotpot[:5])


if __name__ == "__main__":
    main()
