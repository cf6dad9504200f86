"""The one shipped gate behind other scorers, on chat_en: python -m benchmarks.scorers DATA"""

import numpy as np

from rag_attrib import ArcJsd, Camab
from rag_attrib.gate.support import DEFAULT_THRESHOLD, fitted
from tests.models.api.servers import NAME

from .data import load
from .judged import signalled, support
from .metrics import table
from .outputs import CachedScorer, arguments, cached_verifier
from .served import served

OTHER_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def passed(rows: list[dict], scorer, label: str = "as shipped") -> np.ndarray:
    claims = signalled(rows, CachedScorer(scorer, label), cached_verifier())
    return np.array([support(fitted("calibrated"), own) >= DEFAULT_THRESHOLD for own in claims])


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=60)
    parser.add_argument("--budget", type=int, default=4, help="CAMAB's")
    options = parser.parse_args()
    rows = load(options.data, "chat_en", options.rows)
    verdicts = {model: passed(rows, ArcJsd(model)) for model in (options.model, OTHER_MODEL)}
    with served("llama-server") as client:
        label = f"CAMAB through llama-server, budget {options.budget}"
        verdicts[label] = passed(rows, Camab(NAME, client=client, budget=options.budget), label)
    labels = np.array([row["supported"] for row in rows])
    lines = [[n, f"{np.mean(v == labels):.2f}", np.sum(v == verdicts[options.model])] for n, v in verdicts.items()]
    table(f"{len(rows)} rows of chat_en", ["scorer", "accuracy", "same verdict as the default"], lines)
