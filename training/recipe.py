"""Which examples each of the verifier's models sees, and in which order."""

import random
from collections.abc import Container, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

from benchmarks.data import by_group, part_of, read
from rag_attrib.models.verifier.verifier import in_latin_script

from . import abstentions, public, real_documents, twins
from .examples import Unit, worked

Round = dict[str, int]  # how many units it takes from each pool

_PROSE = {
    **{"aimed": 1200, "general": 400, "made": 100, "ragtruth_qa_train": 340, "ragtruth_data2txt": 70},
    **{"ragtruth_summary": 50, "summedits": 50, "squad2": 60, "hotpotqa": 30},
}
_CLAIMS = {"sharc": 8, "condaqa": 6, "paws": 8, "infotabs": 5, "tabfact": 4, "fool_me_twice": 4, "factcg": 3}
_MIXED = {
    **{"documents": 270, "answers": 76, "aimed": 14, "errors": 10, "records": 6, "made": 10, "abstentions": 5},
    **{"ragtruth_qa_train": 44, "ragtruth_summary": 18, "ragtruth_data2txt": 6, "summedits": 7, "squad2": 6},
    **{f"claims/{name}": count for name, count in _CLAIMS.items()},
}
_HARD = {
    **{"hard": 240, "documents": 110, "answers": 26, "aimed": 8, "made": 6, "abstentions": 6, "squad2": 4},
    **{"ragtruth_qa_train": 24, "ragtruth_summary": 8, "claims/sharc": 6, "claims/paws": 4, "claims/infotabs": 2},
}
_LOOSE = {
    **{"hard": 130, "ragtruth_qa_train": 110, "ragtruth_summary": 14, "answers": 24, "abstentions": 12, "aimed": 8},
    **{"claims/factcg": 8, "claims/sharc": 8, "claims/paws": 4, "claims/infotabs": 4, "squad2": 6},
}
_LONG = _LOOSE | {"long": 280, "hard": 70, "ragtruth_qa_train": 60, "answers": 14, "abstentions": 6}
_APPLIED = {
    **{"applied": 260, "layouts": 136, "long": 66, "ragtruth_qa_train": 40, "ragtruth_summary": 6, "abstentions": 8},
    **{"aimed": 8, "made": 6, "squad2": 4, "answers": 4, "claims/sharc": 4, "claims/paws": 2},
}
_FORMS = {
    **{"code": 176, "framing": 66, "rules": 56, "messy": 52, "ragtruth_qa_train": 30, "documents": 14, "applied": 8},
    **{"long": 12, "hard": 8, "abstentions": 5, "aimed": 4, "made": 4, "squad2": 3, "ragtruth_summary": 2},
}
# The rates warm up and fall to nothing in each stage. To train on, add a stage and start from the shipped adapter.
STAGES: dict[str, list[list[Round]]] = {
    "small": [
        [
            _PROSE,
            _PROSE,
            {
                "errors": 820,
                "aimed": 60,
                "ragtruth_qa_train": 240,
                "ragtruth_data2txt": 40,
                "summedits": 40,
                "squad2": 50,
            },
        ],
        [
            {"aimed": 800, "errors": 200, "general": 200, "made": 50, "ragtruth_qa_train": 250, "ragtruth_summary": 60},
            {"records": 560, "aimed": 560, "errors": 240, "ragtruth_qa_train": 600, "ragtruth_data2txt": 460}
            | {"ragtruth_summary": 220, "summedits": 80, "squad2": 50, "hotpotqa": 30},
        ],
        [
            {"abstentions": 90, "unanswerable": 60, "abstaining": 50, "aimed": 250, "records": 60}
            | {"ragtruth_data2txt": 40, "ragtruth_summary": 50},
            # Those abstentions are short, and alone they teach that a short reply to an answerable question is wrong.
            {"squad2": 170, "hotpotqa": 30, "unanswerable": 20, "abstentions": 20, "aimed": 60},
        ],
        [_MIXED | {"documents": 340, "answers": 100, "ragtruth_qa_train": 24, "ragtruth_summary": 8}] * 2,
    ],
    "large": [
        [_MIXED, _MIXED, _MIXED, {"documents": 150, "answers": 50, "ragtruth_qa_train": 14}],
        [_MIXED | {"documents": 330, "answers": 90, "ragtruth_summary": 8}, _HARD, _HARD, _HARD],
        [_LOOSE, _LONG, _LONG, _LONG, _LONG],
        [_APPLIED] * 5,
        [_FORMS] * 3,
    ],
}
_GENERAL = ("consumer", "work", "other_languages")
_DOCUMENTS = {"documents": "[0-9]*", "hard": "hard_*", "long": "long_*", "applied": "applied_*"}
_OWN_POOLS = ("errors", "records", "answers", "layouts", "code", "framing", "rules", "messy")
_PUBLIC_UNITS = {"summedits": public.edit_units, "squad2": public.short_units, "hotpotqa": public.short_units}
_SHUFFLED_TOGETHER = 270


def rounds(data: Path, model: str, stage: int, learned: Container[str] = ()) -> Iterator[list[Unit]]:
    """Pools are only read as far as they are needed. A unit is left out if all its claims are `learned`."""

    @cache
    def pool(name: str) -> Iterator[Unit]:
        rng = random.Random(f"{model} {stage} {name}")
        units = (unit for unit in _units(name, data, rng) if any(e.statement.claim not in learned for e in unit))
        if model == "large":
            units = (unit for unit in units if in_latin_script(unit[0].statement))
        while some := list(islice(units, _SHUFFLED_TOGETHER)):
            yield from rng.sample(some, len(some))

    for number, taken in enumerate(STAGES[model][stage]):
        units = [unit for name, count in taken.items() for unit in islice(pool(name), count)]
        random.Random(number).shuffle(units)
        yield units


def _units(name: str, data: Path, rng: random.Random) -> Iterator[Unit]:
    if name in _DOCUMENTS:
        return real_documents.units(data, _shuffled(list(real_documents.written_answers(_DOCUMENTS[name])), rng), rng)
    if name.startswith("claims/"):
        return public.claim_units(_shuffled(read(data, name), rng), rng)
    if name == "unanswerable":
        return abstentions.squad_units(_training_rows(data, "squad2", rng), rng)
    if name in _PUBLIC_UNITS or name.startswith("ragtruth"):
        return _PUBLIC_UNITS.get(name, public.span_units)(_training_rows(data, name, rng), rng)
    blocks = _shuffled(twins.read_blocks(), rng)
    if name == "abstentions":
        return abstentions.twin_units(blocks, rng)
    if name == "abstaining":  # the twins' own, which name their topic, once more
        return twins.units([replace(b, lines=[line for line in b.lines if line.tag[0] == "A"]) for b in blocks], rng)
    if name == "made":
        return twins.made_units([block for block in blocks if _pool_of(block) in ("aimed", "general")], rng)
    units = twins.units([block for block in blocks if _pool_of(block) == name], rng)
    sums = name in _OWN_POOLS and name != "code"  # as in the guard
    return (tuple(map(worked, unit)) for unit in units) if sums else units


def _training_rows(data: Path, name: str, rng: random.Random) -> list[dict]:
    groups = by_group([row for row in read(data, name) if part_of(row) == "train"])
    return [row for group in _shuffled(groups, rng) for row in group]


def _shuffled(items: list, rng: random.Random) -> list:
    return rng.sample(items, len(items))


def _pool_of(block: twins.Block) -> str:
    kind = block.name.partition("_")[0]
    return kind if kind in _OWN_POOLS else "general" if block.name.startswith(_GENERAL) else "aimed"
