"""What a check costs, beside one pass of the fastest peer: python -m benchmarks.speed DATA

The peer is LettuceDetect's shape: ModernBERT-base with a token head, over the sources, the question and the answer.
Methods take turns on each row, and ratios are medians over rows. Run it on an idle machine.
"""

import re
import resource
import subprocess
import sys
import time
from collections import defaultdict
from functools import partial
from itertools import count
from statistics import median

import torch
from langchain_core.documents import Document
from llama_index.core import MockEmbedding, Settings, SummaryIndex
from llama_index.core.schema import TextNode
from transformers import AutoModelForTokenClassification, AutoTokenizer

from rag_attrib import AnswerStream, ArcJsd, Guard
from rag_attrib.langchain import guard_chain
from rag_attrib.llamaindex import guard_query_engine
from rag_attrib.models.local.packing import pack
from rag_attrib.runtime import model_thread
from tests.langchain import parts as lc
from tests.llamaindex import parts as li
from tests.serve.servers import in_thread

from .data import by_group, load, request
from .metrics import table
from .outputs import arguments

PEER = "answerdotai/ModernBERT-base"
TALK = ["You're welcome!", "Glad that helped. Is there anything else that you need?", "Hello! How can I help today?"]
_STARTING = """
from rag_attrib import Guard
Guard().check(answer="The bridge opened in 1932.", sources=["The Karvel Bridge opened to traffic in 1932."])
"""
_copies = count()


def seconds(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def check(guard: Guard, row: dict) -> float:
    started = time.perf_counter()
    assert guard.check(**request(row)).status != "error"
    return time.perf_counter() - started


def unseen(row: dict) -> dict:
    """With sources that the scorer has not kept from an earlier check."""
    first, *rest = row["sources"]
    return {**row, "sources": [{**first, "text": f"{first['text']}\n\n{next(_copies)}"}, *rest]}


class Peer:
    """It loads and runs on the models' thread, since a second OpenMP team would slow every method."""

    def __init__(self, int8: bool) -> None:
        model_thread.submit(partial(self._load, int8)).result()

    def _load(self, int8: bool) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(PEER)
        self.model = AutoModelForTokenClassification.from_pretrained(PEER, dtype=torch.float32)
        if int8:
            pack(self.model, int8=True)

    def __call__(self, row: dict) -> float:
        return seconds(lambda: model_thread.submit(partial(self._read, row)).result())

    @torch.inference_mode()
    def _read(self, row: dict) -> None:
        prompt = "\n".join([row["question"], *(source["text"] for source in row["sources"])])
        self.model(**self.tokenizer(prompt, row["answer"], return_tensors="pt"))


class Pace:
    """A scripted LLM's log, which holds it to so many words a second. It starts as soon as the sources are known."""

    def __init__(self, rate: float) -> None:
        self.rate, self.last = rate, 0.0

    def append(self, entry: object) -> None:
        if isinstance(entry, str):
            self.last = (self.last or time.perf_counter()) + 1 / self.rate
            time.sleep(max(0, self.last - time.perf_counter()))


def stream(guard: Guard, row: dict, pace: Pace) -> str:
    words = (pace.append(word) or word for word in re.findall(r"\s*\S+", row["answer"]))
    return "".join(AnswerStream(guard, question=row["question"], sources=row["sources"]).gate(words))


def chain(guard: Guard, row: dict, pace: Pace) -> str:
    retriever = lc.retriever([Document(s["text"], metadata={"title": s["title"]}) for s in row["sources"]])
    app = guard_chain(lc.lcel(lc.Scripted(reply=row["answer"], log=pace), retriever), guard)
    return "".join(app.stream(row["question"]))


def engine(guard: Guard, row: dict, pace: Pace) -> str:
    index = SummaryIndex([TextNode(text=s["text"], metadata={"title": s["title"]}) for s in row["sources"]])
    app = index.as_query_engine(llm=li.Scripted(reply=row["answer"], log=pace), streaming=True)
    return "".join(guard_query_engine(app, guard).query(row["question"]).response_gen)


def wait(app, guard: Guard, rate: float, row: dict) -> float:
    app(guard, unseen(row), pace := Pace(rate))
    return time.perf_counter() - pace.last


def beside_the_peer(guard: Guard, rows: list[dict], rate: float, few: int) -> None:
    """A second check of the same sources, the adapters and the server take only the first `few` rows."""
    peers, times = {"the peer": Peer(False), "the peer in 8 bits": Peer(True)}, defaultdict(list)
    for peer in peers.values():
        peer(rows[-1])
    with in_thread(guard) as url:
        methods = {
            **peers,
            "check of small talk": lambda row: check(guard, {**unseen(row), "answer": TALK[len(times["check"]) % 3]}),
            "wait, AnswerStream": partial(wait, stream, guard, rate),
            "check": lambda row: check(guard, row),
        }
        others = {
            "check, with the same sources again": lambda row: check(guard, row),
            "wait, LangChain chain": partial(wait, chain, guard, rate),
            "wait, LlamaIndex engine": partial(wait, engine, guard, rate),
            "wait, stream through the server": partial(wait, stream, Guard(server=url), rate),
        }
        for number, row in enumerate(rows):
            for name, method in (methods | others if number < few else methods).items():
                times[name].append(method(row))
    lines = [
        [name, len(own), f"{median(own):.2f}", *(_ratio(own, times[peer]) for peer in peers)]
        for name, own in times.items()
    ]
    table(f"Waits are after the last word, at {rate:g} a second", ["", "n", "s", *(f"of {p}" for p in peers)], lines)


def _ratio(times: list[float], bases: list[float]) -> str:
    return f"{median(a / b for a, b in zip(times, bases, strict=False)):.2f}"


def growth(guard: Guard, rows: list[dict], few: int) -> None:
    """More sources are other rows'. A longer answer says itself again, and each copy of a claim is read anew."""
    times, before = defaultdict(list), peak_gigabytes()
    for number, row in enumerate(rows[:few]):
        more = [source for other in rows[number:][:10] for source in other["sources"]]
        longer = "\n\n".join(re.sub(r"(?<=\w) (?=\w)", " " * (copy + 1), row["answer"]) for copy in range(10))
        for name, changed in (("", {}), ("sources", {"sources": more}), ("answer", {"answer": longer})):
            times[name].append(check(guard, unseen({**row, **changed})))
    lines = [[name, few, f"{median(own):.1f}", _ratio(own, times[""])] for name, own in times.items() if name]
    table("At ten times the size", ["", "n", "s", "times as long"], lines)
    print(f"The peak of memory was {before:.1f} GB before these, and {peak_gigabytes():.1f} GB after.")


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # on Linux


def starting(few: int) -> None:
    took = median(seconds(partial(subprocess.check_call, [sys.executable, "-c", _STARTING])) for _ in range(few))
    table("A process that checks one short claim", ["n", "s"], [[few, f"{took:.1f}"]])


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=30)
    parser.add_argument("--few", type=int, default=6, help="rows for the adapters, and a third as many for the rest")
    parser.add_argument("--rate", type=float, default=40, help="words a second")
    parser.add_argument("--tables", nargs="+", default=["peer", "growth", "starting"])
    options = parser.parse_args()
    Settings.llm, Settings.embed_model = li.Scripted(reply=""), MockEmbedding(embed_dim=4)
    right = [row for row in load(options.data, "documents") if row["supported"]]
    chosen = [group[0] for group in by_group(right)][: options.rows]
    if "starting" in options.tables:
        starting(options.few // 3)
    (default := Guard(ArcJsd(options.model))).warm_up()
    if "growth" in options.tables:  # before the peer takes its memory
        growth(default, chosen, options.few // 3)
    if "peer" in options.tables:
        beside_the_peer(default, chosen, options.rate, options.few)
