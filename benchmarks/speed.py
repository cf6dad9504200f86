"""What a check costs, beside a plain pass, the paper's loop and ContextCite: python -m benchmarks.speed DATA

Methods take turns on each row, and ratios are medians over rows. Run it on an idle machine.
"""

import gc
import re
import resource
import time
from pathlib import Path
from statistics import median

import torch

from rag_attrib import ArcJsd, Guard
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


def resident(field: str) -> float:
    """In GB. Without /proc, it is the peak of the whole run."""
    if not Path("/proc/self/status").exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6


def peak_of(work) -> tuple[float, float]:
    if Path("/proc/self/clear_refs").exists():
        Path("/proc/self/clear_refs").write_text("5")
    return seconds(work), resident("VmHWM")


class Stock:
    """Unchanged transformers, with the default check's dtype. It too makes logits for the answer alone."""

    def __init__(self, name: str) -> None:
        self.model, self.tokenizer = loading.load(name, None, None, False), loading.load_tokenizer(name, False)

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


def prepared_wait(guard: Guard, row: dict) -> float:
    sources = guard.prepare(row["sources"])
    for _ in range(3):
        model_thread.submit(lambda: None).result()
    return seconds(lambda: guard.check(**{**request(row), "sources": sources}))


def tenfold(row: dict, others: list[dict]) -> dict:
    """The row among other rows' sources, ten times its own in characters."""

    def size(sources):
        return sum(len(source["text"]) for source in sources)

    sources = list(row["sources"])
    for source in {s["text"]: s for other in others for s in other["sources"]}.values():
        if size(sources) < 10 * size(row["sources"]) and source not in sources:
            sources.append(source)
    return {**row, "sources": sources}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=9)
    parser.add_argument("--slow-rows", type=int, default=1, help="for the methods that take a minute or more a row")
    parser.add_argument("--checks", type=int, default=1000, help="for the test of flat memory")
    parser.add_argument("--first-table", action="store_true", help="stop after the cost of a check")
    options = parser.parse_args()
    guard, stock = Guard(ArcJsd(options.model)), on_model_thread(lambda: Stock(options.model))
    hotpot = read(options.data, "hotpotqa")[:150]
    long = list({r["group"]: r for r in load(options.data, "ragtruth_qa") if len(r["answer"]) > 500}.values())
    sets = {"hotpotqa": hotpot, "ragtruth_qa, long answers": long, "chat_en": load(options.data, "chat_en")[::4]}

    def check(row):
        assert guard.check(**request(row)).status != "error"

    check(hotpot[-1])
    stock.plain(hotpot[-1])
    lines = []
    for name, rows in sets.items():
        own = rows[: options.rows]
        times = [
            (seconds(lambda r=r: stock.plain(r)), *peak_of(lambda r=r: check(r)), prepared_wait(guard, r)) for r in own
        ]
        plain, whole, peak, wait = zip(*times, strict=True)
        passes = [f"{median(a / b for a, b in zip(column, plain, strict=True)):.2f}" for column in (whole, wait)]
        lines.append(
            [
                name,
                len(own),
                f"{median(plain):.2f}",
                f"{median(whole):.2f}",
                passes[0],
                f"{median(wait):.2f}",
                passes[1],
                f"{max(peak):.1f}",
            ]
        )
    table(
        f"A check ({stock.model.dtype})",
        ["", "n", "plain pass, s", "check, s", "passes", "prepared, s", "passes", "peak GB"],
        lines,
    )

    if options.first_table:
        return

    lines = []
    for name, rows in list(sets.items())[:2]:
        runs = [
            (seconds(lambda r=r: check(r)), *peak_of(lambda r=r, rows=rows: check(tenfold(r, rows)))) for r in rows[:3]
        ]
        lines.append(
            [name, len(runs), f"{median(big / usual for usual, big, _ in runs):.1f}", f"{max(r[2] for r in runs):.1f}"]
        )
    table("Ten times the sources", ["", "n", "times the usual check", "peak GB"], lines)

    exact, lines = Guard(ArcJsd(options.model, exact=True)), []
    exact.warm_up()
    slow = {
        "the paper's loop": lambda r: on_model_thread(lambda: stock.paper_loop(r)),
        "ContextCite": lambda r: on_model_thread(lambda: stock.context_cite(r)),
        "exact=True": lambda r: exact.check(**request(r)),
    }
    for method in slow:
        runs = [
            (seconds(lambda r=r: check(r)), seconds(lambda r=r, m=method: slow[m](r)), seconds(lambda r=r: check(r)))
            for r in hotpot[: options.slow_rows]
        ]
        ratio = median(2 * other / (before + after) for before, other, after in runs)
        lines.append(["hotpotqa", method, len(runs), f"{median(run[1] for run in runs):.0f}", f"{ratio:.0f}"])
    table("Other methods", ["", "method", "n", "seconds", "times the default check"], lines)

    levels = []
    for n in range(options.checks):
        guard.check(answer=f"Its code is {n}.", sources=[f"Locker {n % 97} has the code {n}."])
        if (n + 1) % max(1, options.checks // 5) == 0:
            gc.collect()
            levels.append(f"{resident('VmRSS'):.2f}")
    print(f"\nGB in use after each fifth of {options.checks} checks: {', '.join(levels)}")


if __name__ == "__main__":
    main()
