"""Examples from labelled answers: people's labels on real LLM text, with long and messy sources.

The evidence is chosen as the guard chooses it, but on words alone: the scorer would take longer than the training.
"""

import random
from collections.abc import Iterator
from difflib import SequenceMatcher

from benchmarks.data import by_group, gold_sentences
from rag_attrib.cite.ranking import Ranker
from rag_attrib.core.context import Context
from rag_attrib.core.sources import Sources
from rag_attrib.gate.evidence import excerpt, select, statement, tokens
from rag_attrib.text.claims import Answer, parse_answer

from .examples import CONTRADICTED, FAILS, NOT_STATED, PASSES, SUPPORTED, Example, Unit, worked

_LONGEST_CLAIM = 300
_ROOM = 224  # tokens of evidence
_READINGS = {"supported": SUPPORTED, "contradicted": CONTRADICTED, "not_stated": NOT_STATED, "unsupported": FAILS}


class Reader:
    """The examples of answers that share a question and sources."""

    def __init__(self, row: dict) -> None:
        self.question, self.context = row["question"], Context(Sources(row["sources"]))
        self.ranker = Ranker(self.context, self.question)

    def example(
        self,
        answer: Answer,
        number: int,
        readings,
        faults=(),
        needed=(),
        room=_ROOM,
        span=(0, None),
        without=(),
    ) -> Example:
        """The `needed` sentences are always among the evidence, and those in `without` never."""
        said = statement(answer, number, "", self.question)
        claim, code = said.claim[slice(*span)], answer.segments[number].kind == "code"
        ranking = self.ranker.rank(said._replace(claim=claim), None, code)
        chosen = {*needed, *select(self.context, [*needed, *ranking.cited], ranking.needs, room)}.difference(without)
        said = said._replace(claim=claim, evidence=excerpt(self.context, sorted(chosen), claim).text)
        return worked(Example(said, readings, faults))

    def labelled(self, row: dict) -> Iterator[Example]:
        """Each sentence that holds an unsupported span, or each sentence of a supported answer."""
        answer = parse_answer(row["answer"])
        spans = [answer.cleaned(span["start"], span["end"]) for span in row["unsupported_spans"]]
        for number, (start, end, _) in enumerate(answer.segments):
            faults = tuple((max(a, start) - start, min(b, end) - start) for a, b in spans if a < end and start < b)
            # A short lead-in or heading inside a long wrong span is not itself wrong.
            wrong = faults and (end - start > 40 or faults != ((0, end - start),) or len(answer.segments) == 1)
            if (wrong or row["supported"]) and end - start <= _LONGEST_CLAIM:
                yield self.example(answer, number, FAILS if faults else PASSES, faults)


def span_units(rows: list[dict], rng: random.Random) -> Iterator[Unit]:
    """RAGTruth. Right claims outnumber wrong ones, since a long answer has many chances to fail."""
    for group in by_group(rows):
        reader = Reader(group[0])
        examples = [example for row in group for example in reader.labelled(row)]
        rng.shuffle(examples)
        right, wrong = ([e for e in examples if e.passes is side] for side in (True, False))
        paired, most = (2, 4) if group[0]["question"] else (8, 22)  # the sets without questions have few groups
        yield from zip(right[:paired], wrong, strict=False)
        yield from ((example,) for example in right[paired:most])


def edit_units(rows: list[dict], rng: random.Random) -> Iterator[Unit]:
    """SummEdits: a wrong summary beside the right one nearest to it, where they differ in one sentence."""
    for group in by_group(rows):
        reader, rights = Reader(group[0]), [row["answer"] for row in group if row["supported"]]
        for row in [row for row in group if not row["supported"] and rights]:
            nearest = max(rights, key=lambda text: SequenceMatcher(None, text.split(), row["answer"].split()).ratio())
            right, wrong = parse_answer(nearest), parse_answer(row["answer"])
            if len(right.segments) != len(wrong.segments):
                continue
            differing = [n for n in range(len(right.segments)) if right.text(n) != wrong.text(n)]
            if len(differing) == 1:
                varied = parse_answer(rng.choice(rights))  # or the unedited summary would be learned by heart
                right = varied if len(varied.segments) == len(right.segments) else right
                yield reader.example(right, differing[0], SUPPORTED), reader.example(wrong, differing[0], FAILS)


def short_units(rows: list[dict], rng: random.Random) -> Iterator[Unit]:
    """SQuAD 2.0 and HotpotQA. The latter has no wrong answers, so half of its rows get another source's title."""
    for row in rows:
        reader, answer = Reader(row), parse_answer(row["answer"])
        if not answer.segments:
            continue
        gold = [at for at, hit in enumerate(gold_sentences(row, reader.context.sentences)) if hit]
        unit = [reader.example(answer, 0, SUPPORTED if row["supported"] else FAILS, needed=gold)]
        unused = [s["title"] for n, s in enumerate(row["sources"]) if n not in {e["source"] for e in row["evidence"]}]
        unused = [title for title in unused if row["answer"].casefold() not in title.casefold()]
        if row["supported"] and unused and rng.random() < 0.5:
            unit.append(reader.example(parse_answer(rng.choice(unused)), 0, FAILS, needed=gold))
        yield tuple(unit)


def claim_units(groups: list[dict], rng: random.Random) -> Iterator[Unit]:
    """The sets of single claims: a right one and a wrong one about the same question. Sources must fit whole."""
    for group in groups:
        question = rng.choice(group["claims"])["question"]
        claims = [c for c in rng.sample(group["claims"], len(group["claims"])) if c["question"] == question]
        sides = {claim["label"] != "supported": claim for claim in claims}
        if sum(tokens(source["text"]) for source in group["sources"]) <= _ROOM:
            reader, said = Reader({**group, "question": question}), [sides[side] for side in sorted(sides)]
            parsed = [(parse_answer(claim["answer"]), _READINGS[claim["label"]]) for claim in said]
            if reader.context.sentences and all(len(answer.segments) == 1 for answer, _ in parsed):
                everything = range(len(reader.context.sentences))
                yield tuple(reader.example(answer, 0, readings, needed=everything) for answer, readings in parsed)
