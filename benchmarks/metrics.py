"""Figures with their sample sizes and bootstrap intervals."""

from collections import defaultdict

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from rag_attrib.core.context import Context
from rag_attrib.core.sources import Sources
from rag_attrib.text.words import content_words

RESAMPLES = 400


def figure(rows: list[dict], measure) -> str:
    """`measure(rows)` with a 95% interval. Groups are resampled whole, since their rows are not independent."""
    if not rows or np.isnan(measure(rows)):
        return "-"
    groups = defaultdict(list)
    for row in rows:
        groups[row["group"]].append(row)
    members, rng, values = list(groups.values()), np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        values.append(
            measure([row for index in rng.integers(len(members), size=len(members)) for row in members[index]])
        )
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return f"{measure(rows):.3f} [{low:.2f}, {high:.2f}]"


def mean(rows: list[dict], value) -> str:
    return figure(
        [{"group": row["group"], "value": value(row)} for row in rows],
        lambda sample: np.mean([r["value"] for r in sample]),
    )


def auroc(rows: list[dict], support) -> str:
    def measure(sample):
        labels = [row["label"] for row in sample]
        return roc_auc_score(labels, [row["value"] for row in sample]) if len(set(labels)) > 1 else np.nan

    return figure([{"group": row["group"], "label": row["supported"], "value": support(row)} for row in rows], measure)


def bm25(row: dict) -> np.ndarray:
    """The baseline's score for each source sentence, with its title: its match with the question and the answer."""
    context = Context(Sources(row["sources"]))
    texts = [
        {word.key for word in words} | context.heading_keys[sentence.source]
        for sentence, words in zip(context.sentences, context.words, strict=True)
    ]
    lengths, scores = np.array([len(text) for text in texts]), np.zeros(len(texts))
    for key in {word.key for word in content_words(f"{row['question']} {row['answer']}")}:
        holds = np.array([key in text for text in texts])
        scores += holds * np.log(1 + (len(texts) - holds.sum() + 0.5) / (holds.sum() + 0.5))
    return scores * 2.2 / (1 + 1.2 * (0.25 + 0.75 * lengths / lengths.mean()))


def ranking(gold, scores) -> dict[str, float]:
    """P@1, AUROC and AP of one row's sentence scores."""
    mixed = 0 < sum(gold) < len(gold)
    return {
        "P@1": float(gold[int(np.argmax(scores))]),
        "AUROC": roc_auc_score(gold, scores) if mixed else np.nan,
        "AP": average_precision_score(gold, scores) if mixed else np.nan,
    }


def table(title: str, header: list[str], lines: list[list]) -> None:
    print(f"\n### {title}\n")
    for cells in (header, ["---"] * len(header), *lines):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
