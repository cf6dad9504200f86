"""How large and how quick the evidence report is, on made-up answers of a usual size. It runs no model.

python -m benchmarks.page [ANSWERS]
"""

import os
import random
import shutil
import string
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from rag_attrib.report import write_page

SOURCES, SENTENCES, CLAIMS, WORDS = 5, 8, 4, 18
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]

# An input's new value, or else a key, and the wait for the frame that shows its result.
ACT = """async ([id, value]) => {
  const input = document.getElementById(id);
  if (input) Object.assign(input, { value }).dispatchEvent(new Event("input"));
  else document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key: value, bubbles: true }));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
}"""
STEPS = {
    "slider": [("threshold", str(step / 20)) for step in range(20)],
    "first search": [("search", "a")],
    "search": [("search", text) for n in range(10) for text in (f"chat-{n}", f"ab {n}")] + [("search", "")],
    "label and move on": [("", "r"), *[("", "s")] * 19],
}


@contextmanager
def chromium(width, height):
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield browser.new_page(viewport={"width": width, "height": height})


def spans(sentences):
    start = 0
    for sentence in sentences:
        yield {"start": start, "end": start + len(sentence)}
        start += len(sentence) + 1


def records(count, rng):
    """Each answer draws its sources from a corpus with half as many chunks as there are answers."""
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(5000)]

    def sentences(number):
        return [" ".join(rng.choices(words, k=WORDS)).capitalize() + "." for _ in range(number)]

    corpus = [sentences(SENTENCES) for _ in range(max(SOURCES, count // 2))]
    for line in range(1, count + 1):
        fields = record(sentences(CLAIMS), rng.sample(corpus, SOURCES), rng)
        yield {"key": f"{line:012x}", "id": f"chat-{line}", "line": line, "question": sentences(1)[0], **fields}


def record(said, chunks, rng):
    places = [{"source": index, **span} for index, chunk in enumerate(chunks) for span in spans(chunk)]
    supports = [rng.betavariate(2.5, 0.4) for _ in said]
    passed, claims, scored = min(supports) >= 0.5, [], []
    for span, support in zip(spans(said), supports, strict=True):
        evidence, good = rng.sample(places, 2), support >= 0.5
        found = {"citations": evidence if good else [], "nearest": None if good else evidence[0], "faults": []}
        claims.append({**span, **found, "support": support, "supported": good, "shown": [0, 0] if passed else None})
        tokens = [{"start": at, "end": at + 4, "jsd": 0.69 * rng.random() ** 3} for at in range(*span.values(), 4)]
        scored.append({**span, "scores": [rng.random() ** 8 for _ in places], "tokens": tokens})
    how = {"method": "arc-jsd", "model": "HuggingFaceTB/SmolLM2-135M-Instruct", "path": "masked", "exact": False}
    return {
        "status": "grounded" if passed else "ungrounded",
        "passed": passed,
        "threshold": 0.5,
        "reason": None,
        "answer": " ".join(said),
        "text": " [1] ".join(said) if passed else "I can't answer that from the available sources.",
        "claims": claims,
        "references": [{"number": 1, "source": 0}] if passed else [],
        "sources": [{"text": " ".join(chunk), "title": chunk[0][:30]} for chunk in chunks],
        "attribution": {**how, "notes": [], "sentences": places, "claims": scored},
    }


def main(count=10_000):
    """Times are by the clock, and in CPU time of the page's thread, which other work on the machine doesn't stretch."""
    with tempfile.TemporaryDirectory() as folder, chromium(1280, 800) as page:
        path = Path(folder) / "report.html"
        write_page(path, records(count, random.Random(0)))
        print(f"{count} answers: {path.stat().st_size / 1e6:.1f} MB")
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable")

        def clocks():
            metrics = {one["name"]: one["value"] for one in tools.send("Performance.getMetrics")["metrics"]}
            return np.array([time.perf_counter(), metrics["ThreadTime"]])

        def measure(name, act, steps):
            times = []
            for step in steps:
                start = clocks() * (1, name != "load")  # a new document starts its thread's clock again
                act(step)
                times.append(1000 * (clocks() - start))
            clock, cpu = np.median(times, axis=0)
            print(f"{name}: {clock:.0f} ms, {cpu:.0f} ms of CPU (median of {len(times)})")

        measure("load", page.goto, [path.as_uri()] * 3)
        for name, steps in STEPS.items():
            measure(name, partial(page.evaluate, ACT), steps)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
