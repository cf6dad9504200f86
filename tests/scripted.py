"""A guard whose judgements are known in advance, for tests of what is done with them."""

from rag_attrib import Citation, Claim, Guard
from rag_attrib.core.attribution import Attribution, ClaimScores
from rag_attrib.core.verdict import Label
from rag_attrib.scorers.base import Scorer
from rag_attrib.text.outline import asks, introduces

WRONG = "99"
SOURCES = ["First.", "Second.", "Third."]


class NoScorer(Scorer):
    method, model_name, incremental = "arc-jsd", "none", True

    def score(self, request):
        spans = [request.answer.original(start, end) for start, end, _ in request.answer.segments]
        return Attribution((), tuple(ClaimScores(*span, (), ()) for span in spans), self.method, "none", "", True, 0, 0)


class ScriptedGuard(Guard):
    """A segment with 99 in it is unsupported. Titles, lead-ins, questions and exclamations assert nothing.
    The rest cite the last source if they have "two" in them, and the first if not."""

    def __init__(self, on_ungrounded="trim", **options):
        super().__init__(NoScorer(), on_ungrounded=on_ungrounded, **options)

    def assess(self, request):
        return self.scorer.score(request), [_claim(request, n) for n in range(len(request.answer.segments))]

    def shows(self, answer, sources=SOURCES):
        verdict = self.check(answer=answer, sources=sources)
        assert verdict.status != "error", verdict.reason
        return verdict.text


def _claim(request, number):
    answer, segment, text = request.answer, request.answer.segments[number], request.answer.text(number)
    start, end = answer.original(segment.start, segment.end)
    if WRONG in text:
        return Claim(start, end, request.draft[start:end], 0.0, False, label=Label.NOT_STATED)
    if segment.kind in ("heading", "header") or introduces(answer.clean, segment) or asks(text) or text.endswith("!"):
        return None
    citation = Citation(len(request.sources) - 1 if "two" in text else 0, 0, 0, "", 1.0)
    return Claim(start, end, request.draft[start:end], 1.0, True, (citation,), label=Label.SUPPORTED)
