"""Rows made by rule from supported ones: swapped sources, changed numbers and names, negation, short answers."""

import random
from collections import defaultdict

from rag_attrib.core.context import Context
from rag_attrib.core.sources import Sources
from rag_attrib.gate.corrupt import change_name, change_number, change_spelled_number, names_in, negate, swap_name

from .data import fold


def _wrong(row: dict, kind: str, corruption) -> list[dict]:
    if corruption is None:
        return []
    answer, start, end = corruption
    spans = [{"start": start, "end": end}]
    return [{**row, "kind": kind, "answer": answer, "supported": False, "unsupported_spans": spans, "evidence": []}]


def _foreign(row: dict, rows: list[dict], rng: random.Random) -> dict | None:
    """Another group's row. It comes from the same fold, so no text crosses folds."""
    others = [other for other in rows if other["group"] != row["group"] and fold(other) == fold(row)]
    return rng.choice(others) if others else None


def made_rows(rows: list[dict]) -> list[dict]:
    name = rows[0]["set"]
    supported = [row for row in rows if row["supported"]]
    rng = random.Random(name)
    if name in ("ragtruth_qa", "ragtruth_summary"):
        return _from_long_answers(supported, rng, whole=name == "ragtruth_qa")
    return [] if name in ("ragtruth_data2txt", "musique") else _from_short_answers(supported, rng)


def _from_long_answers(rows: list[dict], rng: random.Random, whole: bool) -> list[dict]:
    names = names_in([row["answer"] for row in rows])
    groups, made = defaultdict(list), []
    for row in rows:
        groups[row["group"]].append(row)
    for members in groups.values():
        context = Context(Sources(members[0]["sources"]))
        answers = [context.parse(row["question"], row["answer"]) for row in members]
        if whole:
            for row, answer in zip(members, answers, strict=True):
                made += _wrong(row, "number", change_number(answer, context, rng))
            for other in filter(None, (_foreign(members[0], rows, rng) for _ in range(2))):
                moved = {**other, "group": members[0]["group"], "sources": members[0]["sources"]}
                made += _wrong(moved, "swapped", (other["answer"], 0, len(other["answer"])))
            shortest = min(members, key=lambda row: len(row["answer"]))
            made.append({**shortest, "kind": "doubled", "sources": shortest["sources"] * 2})
        claims = [a.clean[c.start : c.end] for a in answers for c in a.claims if 30 < c.end - c.start < 160]
        for claim in rng.sample(claims, min(2, len(claims))):
            row = {**members[0], "answer": claim, "kind": "claim"}
            answer = context.parse(row["question"], claim)
            made += [row, *_wrong(row, "claim-negated", negate(answer, rng))]
            made += _wrong(row, "claim-name", change_name(answer, context, rng, names))
            made += _wrong(row, "claim-number", change_number(answer, context, rng))
        made += _harder(members[0], claims, context, random.Random(members[0]["group"]))
    return made


def _harder(row: dict, claims: list[str], context: Context, rng: random.Random) -> list[dict]:
    """Faults that bring in no unknown word, or whose word is an ordinary one."""
    made = []
    for kind, change in (
        ("x-spelled", lambda answer: change_spelled_number(answer, rng)),
        ("x-swapped-name", lambda answer: swap_name(answer, context, rng)),
    ):
        for claim in rng.sample(claims, len(claims)):
            if wrong := _wrong(row, kind, change(context.parse(row["question"], claim))):
                made += wrong
                break
    return made


def _from_short_answers(rows: list[dict], rng: random.Random) -> list[dict]:
    made = []
    for row in rows:
        context, other = Context(Sources(row["sources"])), _foreign(row, rows, rng)
        changed = _wrong(row, "short-number", change_number(context.parse("", row["answer"]), context, rng))
        if changed:
            made += changed
        elif other and rng.random() < 0.5 and not any(other["answer"] in text for text in context.texts):
            made += _wrong(row, "short-foreign", (other["answer"], 0, len(other["answer"])))
    return made
