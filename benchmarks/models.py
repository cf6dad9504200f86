"""Quality against latency for other models and number formats: python -m benchmarks.models DATA

Each row uses the gate on JSD alone, which was fitted on the default model, since only that one has fitted probes.
"""

import time
from statistics import median

import numpy as np

from rag_attrib import ArcJsd
from rag_attrib.gate.calibration import shipped
from rag_attrib.gate.heads import support

from .data import load, request
from .fit import with_cases
from .metrics import auroc, mean, table
from .outputs import arguments, attach

SCORERS = [("135M", None), ("135M", "float32"), ("360M", None), ("1.7B", None)]

if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=24)
    options, lines, first = parser.parse_args(), [], None
    for size, dtype in SCORERS:
        scorer = ArcJsd(f"HuggingFaceTB/SmolLM2-{size}-Instruct", dtype=dtype, shortlist=0)
        rows = with_cases(attach(load(options.data, "ragtruth_qa", options.rows), scorer, dtype or "default"))
        claims = [
            {"group": row["id"], "supported": not example.wrong, "case": case}
            for row in rows
            for case, example in zip(row["cases"], row["examples"]["claim"], strict=True)
        ]
        for row in rows:
            row["passed"] = {
                g: all(support(shipped(g).heads, c) >= 0.5 for c in row["cases"])
                for g in ("full", "default")[: 1 + (size == "135M")]
            }
        lines.append(
            [
                size,
                dtype or "default",
                auroc(claims, lambda c: c["case"].values[0].mean()),
                auroc(claims, lambda c: support(shipped("full").heads, c["case"])),
            ]
        )
        lines[-1].append(mean([row for row in rows if row["supported"]], lambda row: not row["passed"]["full"]))
        if size == "135M":
            verdicts = [row["passed"]["default"] for row in rows]
            first = first or verdicts
            print(f"{dtype or 'default'} dtype: {np.mean(np.equal(first, verdicts)):.3f} of verdicts are unchanged")
        scorer.shortlist, times = None, []
        for row in rows[:13:6]:
            started = time.perf_counter()
            scorer.attribute(**request(row))
            times.append(time.perf_counter() - started)
        lines[-1].append(f"{median(times[1:]):.1f}")
    header = [
        "model",
        "dtype",
        "claim AUROC, mean JSD",
        "claim AUROC, JSD gate",
        "supported answers refused",
        "seconds a check",
    ]
    table(f"{len(rows)} ragtruth_qa answers, {len(claims)} claims", header, lines)
