"""The ARC-JSD paper's findings about heads and MLPs, on a small model: python -m benchmarks.lens DATA

Gates are chosen on the inspected rows, and answer accuracy is measured on as many other rows.
"""

import random
from functools import partial

import numpy as np
import torch

from rag_attrib.lens import Component, Lens, choose_gates, gate_components
from rag_attrib.lens.inspection import spearman
from rag_attrib.models.prompt import OPENING, SOURCE_END, closing

from .data import load, request
from .metrics import mean, table
from .outputs import arguments, cached


@torch.inference_mode()
def answer(lens: Lens, row: dict, gates: dict) -> str:
    prompt = OPENING + "".join(source["text"] + SOURCE_END for source in row["sources"]) + closing(row["question"])
    ids = lens.tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
    )
    with gate_components(lens.model, gates):
        output = lens.model.generate(**ids.to(lens.model.device), max_new_tokens=24, do_sample=False)
    return lens.tokenizer.decode(output[0, ids.input_ids.shape[1] :], skip_special_tokens=True)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=30)
    options = parser.parse_args()
    lens = Lens(options.model)
    short = [row for row in load(options.data, "tydiqa_en") if len(row["answer"]) <= 25]
    rows, others = short[: options.rows], short[options.rows : 2 * options.rows]
    for row in rows:
        row["lens"] = cached([options.model, "lens", request(row)], partial(lens.inspect, **request(row)))
        test = partial(lens.masking_test, **request(row), heads=row["lens"].top_heads(), seed=int(row["group"], 16))
        row["masking"] = cached([options.model, "masking", request(row)], test)
    results = [row["lens"] for row in rows]
    layers, heads = np.shape(results[0].heads)
    thirds = np.bincount([3 * layer // layers for result in results for layer, _ in result.top_heads()], minlength=3)
    table(
        f"Where each row's top 10 heads lie, {len(rows)} rows",
        ["lower third", "middle", "upper"],
        [(thirds / thirds.sum()).round(2)],
    )
    table(
        "Output JSD with 10 heads masked",
        ["top", "random", "top is larger"],
        [
            [
                mean(rows, lambda row: row["masking"].top),
                mean(rows, lambda row: row["masking"].random),
                mean(rows, lambda row: row["masking"].top > row["masking"].random),
            ]
        ],
    )

    def pooled(name):
        return np.mean([getattr(result, name) for result in results], axis=0)

    table(
        "Spearman of gain against JSD, over layers",
        ["", "mean of rows", "of the rows' means"],
        [
            [
                "attention",
                mean(rows, lambda r: r["lens"].correlation["attention"] or 0),
                f"{spearman(pooled('attention_gain'), pooled('heads').mean(1)):.2f}",
            ],
            [
                "MLPs",
                mean(rows, lambda r: r["lens"].correlation["mlp"] or 0),
                f"{spearman(pooled('mlp_gain'), pooled('mlps')):.2f}",
            ],
        ],
    )
    chosen = choose_gates(results)
    everything = [Component(layer, head) for layer in range(layers) for head in (*range(heads), None)]
    gatings = {
        "none": {},
        "component": chosen,
        "random": dict(zip(random.Random(0).sample(everything, len(chosen)), chosen.values(), strict=True)),
    }

    def correct(gates, row):
        return (
            row["answer"].lower()
            in cached([options.model, "gated", repr(gates), request(row)], partial(answer, lens, row, gates)).lower()
        )

    table(
        f"The reply contains the gold answer, {len(others)} other rows",
        list(gatings),
        [[mean(others, partial(correct, g)) for g in gatings.values()]],
    )
    print(f"\nGated: {chosen}")
