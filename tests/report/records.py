"""Records as the guard's own policies write them, from judgements that are given in advance."""

from typing import NamedTuple

from rag_attrib import Citation, Claim
from rag_attrib.core.verdict import Fault, Label
from tests.facts import ALSO_GOOD, BAD, GOOD, QUESTION, SECRET, SOURCES
from tests.scripted import ScriptedGuard


class Said(NamedTuple):
    """A sentence of the answer, and the words of the sources that it rests on."""

    text: str
    support: float
    quotes: tuple[str, ...]
    fault: str = ""
    by: str = "gate"
    supported: bool | None = None


OPENED = Said(GOOD, 0.9, ("It opened to traffic in 1932 after the council spent six years on it.",))
DESIGNED = Said(ALSO_GOOD, 0.7, ("The engineer Ilse Marrow designed the steel arch.",))
CRASHED = Said(BAD, 0.3, ("The market hall was rebuilt after a flood.",), SECRET)


class Told(ScriptedGuard):
    def __init__(self, said, policy="refuse", **options):
        super().__init__(policy, **options)
        self.said = {one.text: one for one in said}

    def assess(self, request):
        attribution = self.scorer.score(request)
        claims = [self._claim(request, scores.start, scores.end) for scores in attribution.claims]
        return attribution if request.sources else None, claims

    def _claim(self, request, start, end):
        if not (said := self.said.get(request.draft[start:end])):
            return None
        cited = tuple(
            Citation(index, at, at + len(quote), quote, 1.0)
            for quote in said.quotes
            for index, source in enumerate(request.sources)
            if (at := source.text.find(quote)) >= 0
        )
        common = start, end, said.text, said.support
        if cited and (said.support >= self.threshold if said.supported is None else said.supported):
            return Claim(*common, True, cited, label=Label.SUPPORTED, decided_by=said.by)
        at = start + said.text.index(said.fault)
        faults = (Fault(at, at + len(said.fault), said.fault),) if said.fault else ()
        return Claim(*common, False, (), faults, next(iter(cited), None), label=Label.NOT_STATED, decided_by=said.by)


def verdict(*said, sources=SOURCES, question=QUESTION, **options):
    return Told(said, **options).check(question=question, answer=" ".join(one.text for one in said), sources=sources)


def record(*said, **options):
    return verdict(*said, **options).to_dict()


def audit(records):
    """With what the command adds to each."""
    return [{"key": f"k{n}", "id": f"answer-{n}", "line": n, **one} for n, one in enumerate(records, 1)]


def spread(count):
    """An audit whose nth answer has the question "Question n?" and the support (n - ½) / count."""
    one = record(OPENED)
    records = []
    for n in range(1, count + 1):
        support = (n - 0.5) / count
        claim = {**one["claims"][0], "support": support, "supported": support >= 0.5, "shown": None}
        status = {"status": "grounded" if support >= 0.5 else "ungrounded", "passed": support >= 0.5}
        records.append({**one, **status, "question": f"Question {n}?", "support": support, "claims": [claim]})
    return audit(records)
