"""Which examples the verifier sees, and in which order."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

from benchmarks.data import part_of, read

from . import abstentions, public, twins
from .examples import Unit

# How many units each round takes from each pool. A round that is added leaves the earlier ones as they were,
# so training can go on from a checkpoint.
_PUBLIC = {
    "ragtruth_qa_train": 340,
    "ragtruth_data2txt": 70,
    "ragtruth_summary": 50,
    "summedits": 50,
    "squad2": 60,
    "hotpotqa": 30,
}
ROUNDS = [
    {"aimed": 1200, "general": 400, "made": 100, **_PUBLIC},
    {"aimed": 1200, "general": 400, "made": 100, **_PUBLIC},
    {"errors": 820, "aimed": 60, "ragtruth_qa_train": 240, "ragtruth_data2txt": 40, "summedits": 40, "squad2": 50},
    {"aimed": 800, "errors": 200, "general": 200, "made": 50, "ragtruth_qa_train": 250, "ragtruth_summary": 60},
    {
        "records": 560,
        "aimed": 560,
        "errors": 240,
        "ragtruth_qa_train": 600,
        "ragtruth_data2txt": 460,
        "ragtruth_summary": 220,
        "summedits": 80,
        "squad2": 50,
        "hotpotqa": 30,
    },
    {
        "abstentions": 90,
        "unanswerable": 60,
        "abstaining": 50,
        "aimed": 250,
        "records": 60,
        "ragtruth_data2txt": 40,
        "ragtruth_summary": 50,
    },
    # Those abstentions are short, and alone they teach that a short reply to an answerable question is wrong.
    {"squad2 again": 170, "hotpotqa again": 30, "unanswerable": 20, "abstentions": 20, "aimed": 60},
]
_GENERAL = ("consumer", "work", "other_languages")
_OWN_POOLS = ("errors", "records")
_PUBLIC_UNITS = {"summedits": public.edit_units, "squad2": public.short_units, "hotpotqa": public.short_units}


def rounds(data: Path, size: Callable[[str], int]) -> Iterator[list[Unit]]:
    @cache
    def pool(name: str) -> Iterator[Unit]:
        rng = random.Random(name)
        units = list(_units(name.removesuffix(" again"), data, size, rng))
        rng.shuffle(units)
        return iter(units)

    for number, counts in enumerate(ROUNDS):
        units = [unit for name, count in counts.items() for unit in islice(pool(name), count)]
        random.Random(number).shuffle(units)
        yield units


def _units(name: str, data: Path, size: Callable[[str], int], rng: random.Random) -> Iterator[Unit]:
    if name in _PUBLIC:
        rows = [row for row in read(data, name) if part_of(row) == "train"]
        return _PUBLIC_UNITS.get(name, public.span_units)(rows, size, rng)
    if name == "unanswerable":
        return abstentions.squad_units([row for row in read(data, "squad2") if part_of(row) == "train"], size, rng)
    if name == "abstentions":
        return abstentions.twin_units(twins.read_blocks(), rng)
    if name == "abstaining":  # the twins' own, which name their topic, once more
        blocks = [replace(b, lines=[line for line in b.lines if line.tag[0] == "A"]) for b in twins.read_blocks()]
        return twins.units(blocks, rng)
    if name == "made":
        return twins.made_units(
            [block for block in twins.read_blocks() if _pool_of(block) in ("aimed", "general")], rng
        )
    units = twins.units([block for block in twins.read_blocks() if _pool_of(block) == name], rng)
    return map(twins.worked, units) if name in _OWN_POOLS else units


def _pool_of(block: twins.Block) -> str:
    kind = block.name.partition("_")[0]
    return kind if kind in _OWN_POOLS else "general" if block.name.startswith(_GENERAL) else "aimed"
