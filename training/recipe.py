"""Which examples the verifier sees, and in which order."""

import random
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from benchmarks.data import part_of, read

from . import public, twins
from .examples import Unit

# How many units each round takes from each pool. No unit is seen twice. A round that is added leaves the earlier ones
# as they were, so training can go on from a checkpoint.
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
]
_GENERAL = ("consumer", "work", "other_languages")
_PUBLIC_UNITS = {"summedits": public.edit_units, "squad2": public.short_units, "hotpotqa": public.short_units}


def rounds(data: Path, size: Callable[[str], int]) -> Iterator[list[Unit]]:
    @cache
    def pool(name: str) -> Iterator[Unit]:
        rng = random.Random(name)
        units = list(_units(name, data, size, rng))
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
    if name == "made":
        return twins.made_units([block for block in twins.read_blocks() if _pool_of(block) != "errors"], rng)
    units = twins.units([block for block in twins.read_blocks() if _pool_of(block) == name], rng)
    return map(twins.worked, units) if name == "errors" else units


def _pool_of(block: twins.Block) -> str:
    return "general" if block.name.startswith(_GENERAL) else "errors" if block.name.startswith("errors") else "aimed"
