"""Guards that need no model, for tests of what is done with a judgement."""

import re
from dataclasses import replace

from rag_attrib import Citation, Claim, Guard
from rag_attrib.core.attribution import Attribution, ClaimScores, SentenceScore
from rag_attrib.core.verdict import Fault, Label
from rag_attrib.scorers.base import Scorer
from rag_attrib.text.outline import asks, introduces
from rag_attrib.text.words import content_words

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


class OverlapScorer(NoScorer):
    """A sentence's score for a claim is the number of words that the two share."""

    def score(self, request):
        blank, context = super().score(request), request.context
        said = [{word.key for word in content_words(request.answer.text(n))} for n in range(len(blank.claims))]
        rows = [tuple(float(len(keys & own)) for own in context.sentence_keys) for keys in said]
        sentences = [SentenceScore(*s[:3], sum(row[n] for row in rows)) for n, s in enumerate(context.sentences)]
        claims = [replace(claim, scores=row) for claim, row in zip(blank.claims, rows, strict=True)]
        return replace(blank, sentences=tuple(sentences), claims=tuple(claims))


class OverlapGuard(Guard):
    """Judges by the evidence that it is given. A claim is supported if one source, with its heading, has all of its
    numbers and names and most of its other words. It cites the sentence of that source that shares the most.

    Titles, lead-ins, questions, exclamations and what the writer says of itself ("I don't know.") assert nothing,
    unless they hold a number.
    """

    def __init__(self, on_ungrounded="refuse", **options):
        super().__init__(OverlapScorer(), on_ungrounded=on_ungrounded, **options)

    def assess(self, request):
        attribution = self.scorer.score(request) if request.checkable else None
        rows = [claim.scores for claim in attribution.claims] if attribution else [()] * len(request.answer.segments)
        return attribution, [_overlapping(request, number, row) for number, row in enumerate(rows)]


def _overlapping(request, number, scores):
    answer, context, segment = request.answer, request.context, request.answer.segments[number]
    text, (start, end) = answer.text(number), answer.original(segment.start, segment.end)
    words = content_words(text)
    chats = asks(text) or text.endswith("!") or re.search(r"\b(I|me)\b", text)
    frames = chats or segment.kind in ("heading", "header") or introduces(answer.clean, segment)
    if (not words or (frames and all(word.kind != "number" for word in words))) and not request.unanswered:
        return None
    missing, cited = words, None
    for source, members in enumerate(context.by_source if scores else ()):
        known = context.heading_keys[source].union(*(context.sentence_keys[n] for n in members))
        lacks = [word for word in words if word.key not in known]
        if members and len(lacks) < len(missing):
            missing, cited = lacks, Citation(*context.sentences[max(members, key=scores.__getitem__)], 1.0)
    support = 0.0 if any(word.kind != "word" for word in missing) else 1 - len(missing) / max(1, len(words))
    if cited and support > 0.6:
        return Claim(start, end, request.draft[start:end], support, True, (cited,), label=Label.SUPPORTED)
    spans = [answer.original(segment.start + word.start, segment.start + word.end) for word in missing]
    faults = tuple(Fault(left, right, request.draft[left:right]) for left, right in spans)
    return Claim(start, end, request.draft[start:end], 0.0, False, (), faults, cited, label=Label.NOT_STATED)
