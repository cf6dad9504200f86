"""What `Guard(server=...)` changes and costs. python -m benchmarks.server {same DATA, costs}

`same` compares its verdicts with a local guard's, on cached outputs of the real models. `costs` measures the app's
memory, the hop and the throughput. There a pause on the models' thread stands for the models, unless --real is given.
"""

import argparse
import multiprocessing
import shutil
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rag_attrib import Guard
from tests.facts import BRIDGE, MARKET, numbered
from tests.models.api.servers import free_port
from tests.serve.servers import TimedGuard, in_process, in_thread

CLIENTS, IN_FLIGHT = 4, 20


def same(data: Path, name: str, count: int) -> None:
    from rag_attrib.models.local.handle import DEFAULT_MODEL

    from .data import read, request
    from .judge import cached_guard

    rows = [request(row) for row in read(data, name)[:count]]
    with in_thread(cached_guard(DEFAULT_MODEL)) as url:
        for policy in ("refuse", "trim"):
            local, remote = cached_guard(DEFAULT_MODEL, on_ungrounded=policy), Guard(server=url, on_ungrounded=policy)
            pairs = [(local.check(**row), remote.check(**row)) for row in rows]
            equal = sum(ours.to_dict() == theirs.to_dict() and ours.status != "error" for ours, theirs in pairs)
            print(f"{policy}: {equal} of {len(pairs)} verdicts are equal in every field.")


def row(number: int) -> dict:
    """About 2,500 characters of sources that no other row has, and three claims."""
    lockers = [numbered(50 * number + n) for n in range(50)]
    sources = [" ".join(text for text, _ in lockers[n::2]) + f" {BRIDGE} {MARKET}" for n in range(2)]
    return {"question": lockers[0][1], "answer": " ".join(text for text, _ in lockers[:3]), "sources": sources}


def chains_memory(url: str) -> tuple[float, list[str]]:
    from langchain_core.language_models import FakeListChatModel

    from rag_attrib.langchain import guard_chain

    guard = Guard(server=url)
    for given in map(row, range(10)):
        chain = guard_chain(FakeListChatModel(responses=[given["answer"]]), guard, sources=given["sources"])
        assert "[1]" in "".join(chunk.text for chunk in chain.stream(given["question"]))
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(peak.split()[1]) / 1024, [name for name in ("torch", "transformers") if name in sys.modules]


def timed(guard: Guard, number: int) -> tuple[float, float, bool]:
    """When it began and ended, and whether the verdict is of this row."""
    given, began = row(number), time.monotonic()
    verdict = guard.check(**given)
    ended, cited = time.monotonic(), [c for claim in verdict.claims for c in (*claim.citations, claim.nearest) if c]
    exact = cited and all(given["sources"][c.source][c.start : c.end] == c.quote for c in cited)
    return began, ended, bool(exact) and " ".join(claim.text for claim in verdict.claims) == given["answer"]


def under_load(guard: Guard, threads: int, numbers: range, together=None) -> list[tuple[float, float, bool]]:
    guard.warm_up()
    if together:
        together.wait()
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(partial(timed, guard), numbers))


def rate(checks: list[tuple[float, float, bool]]) -> float:
    return len(checks) / (max(check[1] for check in checks) - min(check[0] for check in checks))


def costs(seconds: float, real: bool, count: int) -> None:
    url, fresh = f"http://127.0.0.1:{(port := free_port())}", multiprocessing.get_context("spawn")
    local, remote = Guard() if real else TimedGuard(seconds), Guard(server=url)
    with (
        in_process(port, seconds, shutil.which("rag-attrib") if real else None),
        ProcessPoolExecutor(CLIENTS, fresh) as apps,
        fresh.Manager() as shared,
    ):
        peak, heavy = apps.submit(chains_memory, url).result()
        print(f"An app with a guarded chain peaks at {peak:.0f} MB. Of torch and transformers, it imports {heavy}.")
        for guard in (local, remote):
            guard.warm_up()
        pairs = [[timed(guard, number) for guard in (local, remote)] for number in range(100, 100 + count)]
        alone = statistics.median(near[1] - near[0] for near, _ in pairs)
        hop = statistics.median((far[1] - far[0]) - (near[1] - near[0]) for near, far in pairs)
        print(f"The hop adds {hop * 1000:.1f} ms to a check of {alone * 1000:.0f} ms (medians of {count} pairs).")
        numbers, together = range(1000, 1000 + 2 * count), shared.Barrier(CLIENTS)
        near = under_load(local, IN_FLIGHT, numbers)
        jobs = [
            apps.submit(under_load, remote, IN_FLIGHT // CLIENTS, numbers[n::CLIENTS], together) for n in range(CLIENTS)
        ]
        far = [check for job in jobs for check in job.result()]
    print(f"{CLIENTS} apps get {rate(far):.2f} checks a second, {rate(far) / rate(near):.2f} of one local guard's.")
    print(f"{sum(check[2] for check in far)} of {len(far)} verdicts are of their caller's own row.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    comparing, costing = commands.add_parser("same"), commands.add_parser("costs")
    comparing.add_argument("data", type=Path)
    comparing.add_argument("--set", default="documents")
    comparing.add_argument("--rows", type=int, default=60)
    costing.add_argument("--seconds", type=float, default=0.25, help="the pause")
    costing.add_argument("--real", action="store_true")
    costing.add_argument("--rows", type=int, default=40)
    options = parser.parse_args()
    if options.command == "same":
        same(options.data, options.set, options.rows)
    else:
        costs(options.seconds, options.real, options.rows)
