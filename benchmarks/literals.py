"""What the literal check refuses on its own, with no model: python -m benchmarks.literals DATA

The evidence is chosen as the guard chooses it, but on words alone. With --verifier, that reads each claim whose changed
number the literals let through.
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
from rag_attrib.core.entailment import Statement
from rag_attrib.core.sources import Sources
from rag_attrib.gate.evidence import EVIDENCE_TOKENS, passage, select, statement, with_working
from rag_attrib.gate.literals import Findings, LiteralCheck
from rag_attrib.gate.support import DEFAULT_THRESHOLD, fitted, margin
from rag_attrib.text.claims import parse_answer

from .data import CHAT, RAGTRUTH, by_group, part_of, read
from .outputs import CachedVerifier

KINDS = ("invented-link", "invented-number", "wrong-arithmetic", "arithmetic")
_NUMBER = re.compile(r"(?<![0-9])[1-9][0-9]*(?:[.,:][0-9]+)*")


class Claim(NamedTuple):
    text: str
    evidence: str
    earlier: str
    code: bool
    said: Statement


class Case(NamedTuple):
    row: dict
    texts: list[str]
    claims: list[Claim]

    def findings(self) -> list[Findings]:
        literals = LiteralCheck(self.texts, self.row["question"])
        return [literals.check(*claim[:4]) for claim in self.claims]

    def refused(self) -> bool:
        return any(found.faults for found in self.findings())


def cases(rows: list[dict]) -> Iterator[Case]:
    for group in by_group(rows):
        context = Context(Sources(group[0]["sources"]))
        texts = [*context.texts, *context.headings]
        for row in group:
            ranker, answer, claims = Ranker(context, row["question"]), parse_answer(row["answer"]), []
            for number, segment in enumerate(answer.segments):
                ranking = ranker.rank(answer.text(number), None)
                chosen = select(context, ranking.cited, ranking.order, lambda text: len(text) // 4, EVIDENCE_TOKENS)
                earlier = answer.clean[: segment.start][-500:]
                said = statement(answer, number, passage(context, chosen), row["question"])
                claims.append(Claim(said.claim, said.evidence, earlier, segment.kind == "code", said))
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


def passes(verifier, case: Case, claim: Claim) -> bool:
    """The shipped gate on a claim as if it stood first, with no JSD."""
    evidence = with_working(claim.evidence, LiteralCheck(case.texts, case.row["question"]).check(*claim[:4]))
    reading = verifier.read(claim.said._replace(evidence=evidence, claim=claim.text))
    return fitted("calibrated").support({"entailment": margin(reading), "jsd": 0, "place": 0}) >= DEFAULT_THRESHOLD


def measure(found: list[Case], verifier) -> dict[str, list[bool]]:
    outcomes, rng = defaultdict(list), random.Random(0)
    for case in found:
        refused = case.refused()
        if case.row.get("kind") in KINDS:
            outcomes[f"`{case.row['kind']}` answers refused"].append(refused)
        if case.row["supported"]:
            outcomes["supported answers refused"].append(refused)
        if case.row["supported"] and not refused and (changed := with_number_changed(case, rng)):
            wrong, elsewhere = changed
            (findings,) = wrong.findings()
            outcomes["refused with one number changed"].append(bool(findings.faults))
            claim = wrong.claims[0]
            if verifier and (findings.faults or passes(verifier, case, claim._replace(text=claim.said.claim))):
                outcomes["... with the verifier"].append(bool(findings.faults) or not passes(verifier, case, claim))
            if not elsewhere:
                outcomes["... to one that no source has"].append(bool(findings.faults))
                excused = set(findings.derived) - {step for right in case.findings() for step in right.derived}
                outcomes["... which arithmetic excused"].append(bool(excused) and not findings.faults)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of labelled sets")
    parser.add_argument("--verifier", action="store_true")
    options = parser.parse_args()
    folder, verifier = options.data, CachedVerifier() if options.verifier else None
    sets = {name: [row for row in read(folder, name) if part_of(row) == "report"] for name in RAGTRUTH + CHAT}
    print("| Set | Measure | Share | Count |\n|---|---|---|---|")
    for name, rows in {**sets, "literal_answers": read(folder, "literal_answers")}.items():
        wanted = [row for row in rows if row["supported"] or row.get("kind") in KINDS]
        for label, hits in measure(list(cases(wanted)), verifier).items():
            print(f"| {name} | {label} | {sum(hits) / len(hits):.1%} | {sum(hits)} of {len(hits)} |")


if __name__ == "__main__":
    main()
