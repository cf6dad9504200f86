"""What the literal check finds on its own, with no model: python -m benchmarks.literals DATA

The evidence is chosen as the guard chooses it, but on words alone.
"""

import argparse
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rag_attrib.cite.ranking import Ranker
from rag_attrib.core.context import Context
from rag_attrib.core.sources import Sources
from rag_attrib.gate.evidence import MOST_TOKENS, excerpt, select, statement
from rag_attrib.gate.literals import Findings, LiteralCheck
from rag_attrib.text.claims import parse_answer

from .data import CHAT, RAGTRUTH, by_group, part_of, read

KINDS = ("invented-link", "invented-number", "wrong-arithmetic", "arithmetic")
_NUMBER = re.compile(r"(?<![0-9])[1-9][0-9]*(?:[.,:][0-9]+)*")


class Claim(NamedTuple):
    text: str
    evidence: str
    earlier: str
    code: bool


class Case(NamedTuple):
    row: dict
    texts: list[str]
    claims: list[Claim]

    def findings(self) -> list[Findings]:
        literals = LiteralCheck(self.texts, self.row["question"])
        return [literals.check(*claim) for claim in self.claims]

    def flagged(self) -> bool:
        return any(found.faults for found in self.findings())


def cases(rows: list[dict]) -> Iterator[Case]:
    for group in by_group(rows):
        context = Context(Sources(group[0]["sources"]))
        texts = [*context.texts, *context.headings]
        for row in group:
            ranker, answer, claims = Ranker(context, row["question"]), parse_answer(row["answer"]), []
            for number, segment in enumerate(answer.segments):
                said = statement(answer, number, "", row["question"])
                ranking = ranker.rank(said, None, segment.kind == "code")
                chosen = select(context, ranking.cited, ranking.needs, most=MOST_TOKENS)
                earlier = answer.clean[: segment.start][-500:]
                said = said._replace(evidence=excerpt(context, chosen).text)
                claims.append(Claim(said.claim, said.evidence, earlier, segment.kind == "code"))
            yield Case(row, texts, claims)


def with_number_changed(case: Case, rng: random.Random) -> tuple[Case, bool] | None:
    """The claim with one digit of a sourced number changed, and whether the sources have the new number too."""
    known = {number for text in case.texts for number in _NUMBER.findall(text)}
    places = [(claim, found) for claim in case.claims for found in _NUMBER.finditer(claim.text) if found[0] in known]
    # A pointer to a step or a passage is no fact.
    places = [(c, f) for c, f in places if not re.search(r"(?i)(step|passage)s?[ \d,&and]*$", c.text[: f.start()])]
    if not places:
        return None
    claim, found = rng.choice(places)
    at = rng.choice([n for n, digit in enumerate(found[0]) if digit.isdigit()])
    new = found[0][:at] + rng.choice([digit for digit in "123456789" if digit != found[0][at]]) + found[0][at + 1 :]
    changed = claim._replace(text=claim.text[: found.start()] + new + claim.text[found.end() :])
    return case._replace(claims=[changed]), new in known


def measure(found: list[Case]) -> dict[str, list[bool]]:
    outcomes, rng = defaultdict(list), random.Random(0)
    for case in found:
        flagged = case.flagged()
        if case.row.get("kind") in KINDS:
            outcomes[f"`{case.row['kind']}` answers flagged"].append(flagged)
        if case.row["supported"]:
            outcomes["supported answers flagged"].append(flagged)
        if case.row["supported"] and not flagged and (changed := with_number_changed(case, rng)):
            wrong, elsewhere = changed
            (findings,) = wrong.findings()
            outcomes["flagged with one number changed"].append(bool(findings.faults))
            if not elsewhere:
                outcomes["... to one that no source has"].append(bool(findings.faults))
                excused = set(findings.derived) - {step for right in case.findings() for step in right.derived}
                outcomes["... which arithmetic excused"].append(bool(excused) and not findings.faults)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of labelled sets")
    options = parser.parse_args()
    folder = options.data
    sets = {
        name: [row for row in read(folder, name) if part_of(row) == "report"]
        for name in ["documents", *RAGTRUTH, *CHAT]
    }
    print("| Set | Measure | Share | Count |\n|---|---|---|---|")
    for name, rows in {**sets, "literal_answers": read(folder, "literal_answers")}.items():
        wanted = [row for row in rows if row["supported"] or row.get("kind") in KINDS]
        for label, hits in measure(list(cases(wanted))).items():
            print(f"| {name} | {label} | {sum(hits) / len(hits):.1%} | {sum(hits)} of {len(hits)} |")


if __name__ == "__main__":
    main()
