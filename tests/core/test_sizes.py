"""What a large input costs."""

import json
from itertools import count

import pytest

from rag_attrib import AnswerStream, Verdict, read_request
from rag_attrib.core.limits import MAX_SOURCES
from rag_attrib.core.request import Request
from rag_attrib.report.rows import page_data
from tests.scripted import OverlapGuard, ScriptedGuard


def checked(sentences, claims):
    """The verdict, and the scorer's own scores. Every claim shares a word with every sentence."""
    lines = [f"Locker {n} has the code {7000 + n}." for n in range(sentences)]
    guard, answer, sources = OverlapGuard(), " ".join(lines[:claims]), [" ".join(lines)]
    return guard.check(answer=answer, sources=sources), guard.scorer.score(Request.parse("", answer, sources))


def test_a_verdict_of_a_usual_size_keeps_every_score():
    verdict, scores = checked(500, 40)
    assert Verdict.from_dict(verdict.to_dict()).attribution == scores


def test_a_large_verdict_grows_with_its_input_and_keeps_the_strongest_scores():
    (small, _), (large, scores) = checked(600, 100), checked(1800, 300)
    assert len(json.dumps(large.to_dict())) < 3 * len(json.dumps(small.to_dict()))
    assert Verdict.from_dict(large.to_dict()) == large and "strongest scores" in large.attribution.notes[0]
    assert large.attribution.sentences == scores.sentences
    kept, whole = large.attribution.claims[7].scores, scores.claims[7].scores
    assert len(kept) == len(whole) and kept[7] == max(whole) and kept[-2:] == tuple(kept)[-2:]
    assert all(score in (0, own) for score, own in zip(kept, whole, strict=True))
    heat = json.loads(page_data([large])["rows"][0]["heat"])[str(large.claims[7].start)]
    assert heat[1][0] == [0, scores.sentences[7].start, scores.sentences[7].end, max(whole)]


WAYS = {
    "check": lambda guard, sources: guard.check(answer="It is.", sources=sources),
    "check_many": lambda guard, sources: guard.check_many([{"answer": "It is.", "sources": sources}])[0],
    "prepare": lambda guard, sources: guard.check(answer="It is.", sources=guard.prepare(sources)),
    "stream": lambda guard, sources: (list((s := AnswerStream(guard, sources=sources)).gate(["It is."])), s.verdict)[1],
    "log": lambda guard, sources: guard.check(**read_request({"answer": "It is.", "sources": sources}).arguments()),
}


@pytest.mark.parametrize("way", WAYS)
def test_too_many_sources_are_refused_without_converting_them_all(way):
    converted = count()

    class Document:
        metadata = None
        page_content = property(lambda _: f"Number {next(converted)}.")

    verdict = WAYS[way](ScriptedGuard("refuse", facts=["It is."]), [Document()] * 100_000)
    assert verdict.status == "error" and "too many sources" in verdict.reason
    assert next(converted) < 3 * MAX_SOURCES
