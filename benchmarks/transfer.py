"""The API gate on the log-probs of models that it was not fitted on: python -m benchmarks.transfer DATA

The gate reads the answer with all sources and with none, so a local model gives what an exact route would.
"""

from rag_attrib import ArcJsd
from rag_attrib.gate.calibration import shipped

from .data import fold, load
from .fit import as_bound, with_cases
from .made import made_rows
from .metrics import auroc, table
from .outputs import arguments, attach
from .quality import BASELINES, judge, of

SIZES = ("135M", "360M", "1.7B")
KINDS = {"another question's sources": "swapped", "one digit changed": "number"}

if __name__ == "__main__":
    real = load(arguments(__doc__).parse_args().data, "ragtruth_qa")
    unseen = [row for row in real + made_rows(real) if fold(row) == 0 and row["kind"] in ("real", *KINDS.values())]
    lines = []
    for size in SIZES:
        scorer = ArcJsd(f"HuggingFaceTB/SmolLM2-{size}-Instruct", shortlist=0)
        rows = with_cases([as_bound(row) for row in attach(unseen, scorer)])
        judge(rows, "support", shipped("bound").heads)
        parts = [of(rows, "ragtruth_qa", supported=True), *(of(rows, "ragtruth_qa", kind) for kind in KINDS.values())]
        refused = [f"{sum(row['support'] < 0.5 for row in part)} of {len(part)}" for part in parts]
        lines.append([size, auroc(of(rows, "ragtruth_qa"), lambda row: row["support"]), *refused])
    lines.append(["word overlap", auroc(of(rows, "ragtruth_qa"), BASELINES["word overlap"]), *"---"])
    header = ["SmolLM2", "AUROC", "supported answers refused", *KINDS]
    table(f"{len(of(rows, 'ragtruth_qa'))} answers of ragtruth_qa's unseen fold", header, lines)
